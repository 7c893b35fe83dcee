"""The ops of corners.yaml and examples/serving.yaml, written apart as plain loops."""

from itertools import pairwise

import torch
import torch.nn.functional as F


def spans(offsets):
    return [slice(*pair) for pair in pairwise(offsets.tolist())]


def per_segment(function, x, offsets, *others):
    """`others` have a value for each segment."""
    parts = [function(x[own], *rest) for own, *rest in zip(spans(offsets), *others)]
    return torch.stack(parts) if parts else x.sum(0, keepdim=True)[:0]


def per_element(function, x, offsets, *others):
    found = torch.where(torch.tensor(False), x, 0)
    for own, *rest in zip(spans(offsets), *others):
        if own.stop > own.start:
            found[own] = function(x[own], *rest).to(found.dtype)
    return found


def put_rows(cache, slot, rows):
    for at, row in zip(slot.tolist(), rows):
        if at >= 0:
            cache[at] = row


def paged(cache, slot, rows):
    for at, row in zip(slot.tolist(), rows):
        if at >= 0:
            cache[divmod(at, cache.shape[1])] = row


def rms(x, weight, eps):
    return x * (x.square().mean(-1, keepdim=True) + eps).rsqrt() * weight


def rotated(x, angles):
    (a, b), (cos, sin) = x.chunk(2, -1), angles[:, None].chunk(2, -1)
    return torch.cat([a * cos - b * sin, b * cos + a * sin], -1)


def reshape_and_cache(key, value, key_cache, value_cache, slot):
    paged(key_cache, slot, key)
    paged(value_cache, slot, value)


def cache_in_fp8(key, cache, slot, scale):
    paged(cache.transpose(1, 2), slot, (key / scale).to(cache.dtype))


def concat_and_cache_latent(latent, rope, cache, slot):
    paged(cache, slot, torch.cat([latent, rope], 1))


def norm_rotate_and_cache(key, weight, angles, positions, cache, slot, eps=1e-6):
    put_rows(cache, slot, rotated(rms(key, weight, eps), angles[positions]))


def copy_blocks(cache, source, target):
    put_rows(cache, target, cache[source])


def append_to_pages(key, offsets, lengths, pages, cache):
    for own, length, table in zip(spans(offsets), lengths.tolist(), pages):
        for at, row in enumerate(key[own], length):
            cache[table[at // cache.shape[1]], at % cache.shape[1]] = row


def conv_state_update(x, state, weight, slot, bias):
    past = state[slot] * (slot >= 0)[:, None, None]
    window = torch.cat([past, x[..., None]], 2)
    put_rows(state, slot, window[..., 1:].detach())
    return F.silu((window * weight).sum(2) + bias)


def rotary_embedding(positions, query, head_size, cache):
    heads = query.unflatten(1, (-1, head_size))[..., : cache.shape[1]]
    heads.copy_(rotated(heads, cache[positions]))


def split_and_norm(qkv, q_weight, k_weight, heads, groups, eps=1e-6):
    q, k, v = qkv.unflatten(1, (-1, len(q_weight))).split([heads, groups, groups], 1)
    return rms(q, q_weight, eps), rms(k, k_weight, eps), v


def next_token_logp(logits, ids):
    return logits[:, :-1].log_softmax(2).gather(2, ids[..., None].long())[..., 0]


def concat_keys(plain, rope):
    return torch.cat([plain, rope[:, None].expand(-1, plain.shape[1], -1)], 2)


def apply_token_bitmask(logits, bitmask):
    bits = (bitmask[..., None] >> torch.arange(32)).flatten(1) & 1
    logits.masked_fill_(bits[:, : logits.shape[1]] == 0, -torch.inf)


def repetition_penalty(logits, seen, penalty):
    for row, tokens, factor in zip(logits, seen.tolist(), penalty):
        for token in set(tokens) - {-1}:
            row[token] = row[token] / factor if row[token] > 0 else row[token] * factor


def token_counts(weights, ids, vocabulary):
    return (weights[..., None] * (ids[..., None] == torch.arange(vocabulary))).sum(1)


def moe_permute(x, rows, permuted):
    put_rows(permuted, rows.flatten(), x.repeat_interleave(rows.shape[1], 0))


def moe_unpermute(permuted, rows, gates):
    return (permuted[rows] * (gates * (rows >= 0))[..., None]).sum(1)


def embedding_bag(weight, ids, offsets, per_sample):
    return per_segment(lambda x: x.sum(0), weight[ids] * per_sample[:, None], offsets)


def rowwise_adagrad(weight, moment, ids, grad, lr, eps=1e-8):
    moment[ids] += grad.square().mean(1)
    weight[ids] -= lr * grad / (moment[ids].sqrt() + eps)[:, None]


def scatter_max(source, index, size):
    own = (index == torch.arange(size)[:, None])[..., None]
    largest, which = torch.where(own, source, -torch.inf).max(1)
    return largest, torch.where(own.any(1), which, len(source))


def segment_csr(source, pointers, reduce):
    def reduced(x):
        if not len(x) or reduce == "sum":
            return x.sum(0)
        return x.mean(0) if reduce == "mean" else x.max(0)[0]

    return per_segment(reduced, source, pointers)


def jagged_softmax(values, offsets):
    return per_element(lambda x: x.softmax(0), values, offsets)


def jagged_to_padded(values, offsets, length, padding):
    def padded(x):
        return F.pad(x[:length], (0, 0, 0, length - len(x[:length])), value=padding)

    found = per_segment(padded, values, offsets)
    return found.reshape(len(offsets) - 1, length, values.shape[1])


def jagged_dense_add(values, offsets, padded):
    def added(x, own):
        return x + F.pad(own, (0, 0, 0, len(x)))[: len(x)]

    return per_element(added, values, offsets, padded)


def padded_to_jagged(padded, offsets, total):
    return jagged_dense_add(padded.new_zeros(total, padded.shape[2]), offsets, padded)


def jagged_index_select(values, offsets, picks, new_offsets, total):
    return torch.cat([values[spans(offsets)[pick]] for pick in picks.tolist()])


def attention_pool(query, keys, values, offsets):
    def pooled(both, own):
        keys, values = both.tensor_split([len(own)], 1)
        return (keys @ own / len(own) ** 0.5).softmax(0) @ values

    return per_segment(pooled, torch.cat([keys, values], 1), offsets, query)


def varlen_causal_conv(x, offsets, weight):
    def convolved(x):
        own = F.conv1d(F.pad(x.T, (3, 0)), weight.T[:, None], groups=x.shape[1])
        return F.silu(own.T)

    return per_element(convolved, x, offsets)


def stepped(step, first, x):
    states = [first]
    for t, own in enumerate(x):
        states.append(step(states[-1], own, t))
    return torch.stack(states)


def episode_returns(reward, offsets, discount):
    def returns(x):
        return stepped(lambda h, r, _: r + discount * h, x[0] * 0, x.flip(0))[1:].flip(
            0
        )

    return per_element(returns, reward, offsets)


def last_token(hidden, offsets):
    return per_segment(lambda x: x[-1:].sum(0), hidden, offsets)


def window(x, start, length):
    return x[..., start : start + length] ** 2 * x[..., :length].cumsum(-1)


def gated_parts(x, w):
    a, b, rest = x.softmax(1).chunk(3, 1)
    return torch.cat([rest * w, a * b, a - w], 1)


def joined_softmax(a, b, sink):
    return torch.cat([a, b.flatten(1), sink.expand(len(a), 1)], 1).softmax(1)


def small_lstm(x, w):
    def step(h, own, _):
        gate, new = (own + torch.cat([h, h * h], 1) * w).chunk(2, 1)
        return h.lerp(new.tanh(), gate.sigmoid())

    first = x.new_zeros(len(x), len(w) // 2)
    return stepped(step, first, x.unbind(1))[1:].transpose(0, 1)


def add_rows(table, ids, rows):
    table.index_add_(0, ids, rows)


def set_elements(table, ids, values):
    put_rows(table, ids.flatten(), values.flatten())


def count_bytes(counts, wide, ids):
    counts.scatter_add_(1, ids.long(), torch.ones_like(ids, dtype=torch.uint8))
    wide.scatter_add_(1, ids.long(), torch.arange(ids.shape[1]).int().expand_as(ids))


def push(ring, length, x):
    at = torch.arange(len(ring)), length % ring.shape[1]
    old, ring[at] = ring[at], x.detach()
    length += 1
    return old


def in_turn(t, ids, keep):
    doubled = t.mul_(2).clone()
    t[ids] = 7
    t[:, :2] += 1
    t[~keep] = -doubled[~keep]


def halve_negative(x):
    x[x < 0] /= 2


def lowest(x, ids, size):
    own = ids[..., None] == torch.arange(size)
    return torch.where(own, x.exp()[..., None], torch.inf).min(1)[0]


def statistics(x, offsets):
    functions = (
        torch.mean,
        lambda x: (x - x.mean()).square().sum() / max(len(x) - 1, 0),
        lambda x: F.pad(x, (0, 1), value=torch.inf).min(0)[0],
        torch.prod,
        lambda x: x.logsumexp(0),
    )
    return tuple(per_segment(function, x, offsets) for function in functions)


def best(x, offsets):
    return per_segment(lambda x: x.argmax(0), x.T, offsets).T


def graph_norm(x, offsets, scale, weight):
    total = per_element(lambda x: x, x, offsets).sum(0)

    def normed(x, scale):
        centred = x - x.mean()
        return (
            centred * (centred.square().mean(0) + 0.1).rsqrt() * scale * weight + total
        )

    return per_element(normed, x, offsets, scale)


def running(x, offsets, first):
    def decayed(x, first):
        return stepped(lambda h, x, _: x.sigmoid() * h + x, first, x)[1:]

    return (
        per_element(lambda x: F.pad(x[:-1], (0, 0, 1, 0)).cumsum(0), x, offsets),
        per_element(lambda x: x.flip(0).cummax(0)[0].flip(0), x, offsets),
        per_element(decayed, x, offsets, first),
        per_element(lambda x: x.cumsum(0), (x > 0).long(), offsets),
    )


def stepping(x, offsets, first, rate):
    def states(x, first, rate):
        return stepped(lambda h, x, t: (h * rate + x / (t + 1)).tanh(), first, x)

    return (
        per_element(lambda *own: states(*own)[1:], x, offsets, first, rate),
        per_segment(lambda *own: states(*own)[-1], x, offsets, first, rate),
    )


def ranked(x, offsets, probes):
    def places(x, probes):
        return torch.searchsorted(x.sort()[0], probes.contiguous())

    return (
        per_element(lambda x: x.sort(stable=True)[0], x, offsets),
        per_element(lambda x: x.argsort(stable=True), x.detach(), offsets).long(),
        per_segment(places, x, offsets, probes),
    )


def top_two(x, offsets):
    ids = per_segment(lambda x: x.argsort(descending=True, stable=True)[:2], x, offsets)
    return x[ids + offsets[:-1, None]], ids


def nested(x, words, sentences, bias):
    totals = per_segment(torch.sum, x, words)
    return per_segment(lambda x, b: (x * b).logsumexp(0), totals, sentences, bias)


def histograms(x, bins, offsets, count):
    spread = x[:, None] * (bins[:, None] == torch.arange(count))
    return per_segment(lambda x: x.sum(0), spread, offsets)


def mark_starts(x, offsets, marks):
    for own, mark in zip(spans(offsets), marks):
        x[own] -= x[own].mean(0)
        x[own][:1] = mark
