"""Valid arguments for each op. `d` is the width of a row."""

import torch
from serving_support import cut
from torch import rand, randint, randn, randperm

# Two elements lie before the first segment, and three after the last.
LENGTHS, TOTAL = (3, 0, 0, 37, 1, 2, 0, 70, 5), 123
COUNT = len(LENGTHS)


def offsets():
    return cut(*LENGTHS, start=2)


def slots(count, capacity):
    return torch.where(torch.arange(count) % 4 == 1, -1, randperm(capacity)[:count])


def picked(d):
    picks = torch.tensor([3, 1, 8, 3])
    lengths = [LENGTHS[pick] for pick in picks]
    return randn(TOTAL, d), offsets(), picks, cut(*lengths), sum(lengths)


# fmt: off
CALLS = {
    "reshape_and_cache": lambda d: (randn(9, 3, d), randn(9, 3, d), randn(5, 4, 3, d), randn(5, 4, 3, d), slots(9, 20)),
    "cache_in_fp8": lambda d: (randint(-8, 9, (9, 3, d)).float(), randn(5, 3, 4, d).to(torch.float8_e4m3fn), slots(9, 20), torch.tensor(0.5)),
    "concat_and_cache_latent": lambda d: (randn(9, d), randn(9, 8), randn(5, 4, d + 8), slots(9, 20)),
    "norm_rotate_and_cache": lambda d: (randn(9, 3, 2 * d), randn(2 * d), randn(7, 2 * d), randint(7, (9,)), randn(20, 3, 2 * d), slots(9, 20)),
    "copy_blocks": lambda d: (randn(8, 3, d), torch.tensor([0, 1, 2, 2]), torch.tensor([1, 2, 3, 7])),
    "append_to_pages": lambda d: (randn(TOTAL, 2, d), offsets(), randint(9, (COUNT,)), randperm(COUNT * 5).view(-1, 5), randn(COUNT * 5, 16, 2, d)),
    "conv_state_update": lambda d: (randn(6, d), randn(9, d, 3), randn(d, 4), slots(6, 9), randn(d)),
    "rotary_embedding": lambda d: (randint(7, (5,)), randn(5, 3 * (2 * d + 8)), 2 * d + 8, randn(7, 2 * d)),
    "split_and_norm": lambda d: (randn(19, 8 * d), randn(d), randn(d), 4, 2),
    "next_token_logp": lambda d: (randn(3, 5, d), randint(d, (3, 4))),
    "concat_keys": lambda d: (randn(5, 3, d), randn(5, 8)),
    "apply_token_bitmask": lambda d: (randn(3, 3 * d), randint(-(2**31), 2**31, (3, (3 * d + 31) // 32)).int()),
    "repetition_penalty": lambda d: (randn(3, 50), randint(-1, 50, (3, d)), rand(3) + 1),
    "token_counts": lambda d: (randn(3, d), randint(-2, 7, (3, d)), 7),
    "moe_permute": lambda d: (randn(7, d), slots(14, 16).view(7, 2), randn(16, d)),
    "moe_unpermute": lambda d: (randn(16, d), slots(14, 16).view(7, 2), rand(7, 2)),
    "embedding_bag": lambda d: (randn(11, d), randint(11, (TOTAL,)), offsets(), randn(TOTAL)),
    "rowwise_adagrad": lambda d: (randn(11, d), rand(11), randperm(11)[:6], randn(6, d), 0.1),
    "scatter_max": lambda d: (randint(9, (13, d)).float(), randint(5, (13,)), 6),
    "segment_csr": lambda d: (randn(TOTAL, d), offsets(), ("sum", "mean", "max")[d % 3]),
    "jagged_softmax": lambda d: (randn(TOTAL, d), offsets()),
    "jagged_to_padded": lambda d: (randn(TOTAL, d), offsets(), 6, -1.0),
    "padded_to_jagged": lambda d: (randn(COUNT, 6, d), offsets(), TOTAL),
    "jagged_dense_add": lambda d: (randn(TOTAL, d), offsets(), randn(COUNT, 6, d)),
    "jagged_index_select": picked,
    "attention_pool": lambda d: (randn(COUNT, 8), randn(TOTAL, 8), randn(TOTAL, d), offsets()),
    "varlen_causal_conv": lambda d: (randn(TOTAL, d), offsets(), randn(4, d)),
    "episode_returns": lambda d: (randn(TOTAL), offsets(), 0.9),
    "last_token": lambda d: (randn(TOTAL, d), offsets()),
    "window": lambda d: (randn(2, 3, d + 5), 3, d),
    "gated_parts": lambda d: (randn(5, 3 * d), randn(d)),
    "joined_softmax": lambda d: (randn(5, d), randn(5, 2, 3), randn(())),
    "small_lstm": lambda d: (randn(2, 5, 2 * d), rand(2 * d) - 0.5),
    "add_rows": lambda d: (randint(4, (5, d)).float(), randint(5, (12,)), randint(4, (12, d)).float()),
    "set_elements": lambda d: (randn(4 * d), slots(3 * d, 4 * d).view(3, d), randn(3, d)),
    "count_bytes": lambda d: (torch.full((3, 5), 250, dtype=torch.uint8), torch.ones(3, 5).int(), randint(5, (3, d))),
    "push": lambda d: (randn(4, 3, d), randint(9, (4,)), randn(4, d)),
    "in_turn": lambda d: (randn(6, d), torch.tensor([1, 4, 1]), torch.arange(6) % 3 != 1),
    "halve_negative": lambda d: (randn(3, 2, d),),
    "lowest": lambda d: (randint(5, (3, d)).float(), randint(-1, 4, (3, d)), 5),
    "statistics": lambda d: (rand(TOTAL + 1) + 0.5, cut(3, 37, 2, 70, 5, start=2)),
    "best": lambda d: (randint(9, (d, TOTAL)).float(), cut(3, 37, 1, 70, start=2)),
    "graph_norm": lambda d: (randn(TOTAL, d), offsets(), randn(COUNT), randn(d)),
    "running": lambda d: (randn(TOTAL, d), offsets(), randn(COUNT, d)),
    "stepping": lambda d: (randn(TOTAL, d), offsets(), randn(COUNT, d), rand(COUNT)),
    "ranked": lambda d: (randint(20, (TOTAL,)).float(), offsets(), randint(-1, 21, (COUNT, d)).float()),
    "top_two": lambda d: (randint(20, (TOTAL,)).float(), cut(3, 37, 2, 70, start=2)),
    "nested": lambda d: (randn(TOTAL), offsets(), cut(2, 1, 4, start=1), randn(3)),
    "histograms": lambda d: (randn(TOTAL), randint(d, (TOTAL,)), offsets(), d),
    "mark_starts": lambda d: (randn(TOTAL, d), offsets(), randn(COUNT)),
}
# fmt: on
