"""The ops of loops.yaml and examples/sequences.yaml, written apart in plain torch."""

import torch
import torch.nn.functional as F
from loop_support import stacked


def selective_scan(u, delta, A, B, C, D=None, z=None):
    step, ys = F.softplus(delta), []
    h = u.new_zeros(*u.shape[:2], A.shape[1])
    for t in range(u.shape[2]):
        own = step[..., t, None]
        h = (own * A).exp() * h + own * B[:, None, :, t] * u[..., t, None]
        ys.append((h * C[:, None, :, t]).sum(2))
    y = stacked(ys, h.sum(2), 2) + (0 if D is None else u * D[:, None])
    return y if z is None else y * F.silu(z), h


def wkv(k, v, decay, first):
    """As a weighted mean, with no running maximum."""
    lag = torch.arange(k.shape[1])[:, None] - torch.arange(k.shape[1])
    logit = torch.where(
        (lag == 0)[..., None], first, -(lag[..., None] - 1) * decay.exp()
    )
    logit = (logit + k[:, None]).masked_fill((lag < 0)[..., None], -torch.inf)
    return (logit.softmax(2) * v[:, None]).sum(2)


def gated_delta(q, k, v, g, beta, initial=None):
    s = q.new_zeros(len(q), *q.shape[2:], v.shape[3]) if initial is None else initial
    ys = []
    for t in range(q.shape[1]):
        s = s * g[:, t, :, None, None].exp()
        error = (v[:, t] - torch.einsum("bhkv,bhk->bhv", s, k[:, t])) * beta[
            :, t, :, None
        ]
        s = s + k[:, t, :, :, None] * error[:, :, None]
        ys.append(torch.einsum("bhkv,bhk->bhv", s, q[:, t]))
    return stacked(ys, s.sum(2), 1), s


def sinkhorn(scores, rounds):
    p = scores.softmax(-1)
    for _ in range(rounds):
        p = p / p.sum(-2, keepdim=True)
        p = p / p.sum(-1, keepdim=True)
    return p


def spike(x, tau, slope):
    v, fired = x.sum(0) * 0, []
    for current in x:
        v = v + (current - v) / tau
        soft = (slope * (v - 1)).sigmoid()
        fired.append((v > 1) + (soft - soft.detach()))
        v = v.masked_fill(v > 1, 0)
    return stacked(fired, v, 0), v


def advantages(reward, value, done, decay, clip):
    later = gain = torch.zeros_like(reward.sum(0) + value.sum(0) + done.sum(0))
    gains = []
    for t in reversed(range(len(reward))):
        error = reward[t] + later * ~done[t] - value[t]
        gain = (error.clamp(-1, 1) if clip else error) + decay * gain * ~done[t]
        later = value[t]
        gains.append(gain)
    return stacked(gains[::-1], gain, 0), done.sum(0)


def debiased(x, beta):
    total, weight, means = x.sum(2) * 0, beta * 0, []
    for current in x.unbind(2):
        total, weight = beta * total + current, beta * weight + 1
        means.append(total / weight)
    mean = stacked(means, total, 2)
    return mean, weight, mean.square().sum()


def elman(x, w, first):
    h, ys = first, []
    for current in x.unbind(1):
        h = (current + h @ w).tanh()
        ys.append(h)
    return stacked(ys, first, 1)


def viterbi(emit, move):
    best, origins, path = emit.sum(1) * 0, [], []
    for current in emit.unbind(1):
        top, origin = (best[..., None] + move).max(1)
        best = current + top
        origins.append(origin)
    score, state = best.max(1)
    for origin in reversed(origins):
        path.append(state)
        state = origin.gather(1, state[:, None])[:, 0]
    return score, stacked(path[::-1], state, 1)


def shuffled(x, source, lag):
    h, ys = x.sum(1) * 0, []
    for t in range(x.shape[1]):
        earlier = x[torch.arange(len(x)), (t - lag).clamp(min=0)] * (t >= lag)[:, None]
        h = (h.gather(1, source) / 2 + F.pad(h, (1, 0))[:, :-1] / 4 + earlier).sin()
        ys.append(h)
    return stacked(ys, h, 1)


def both_ways(a, u, b, end):
    u, b, steps = u[:, :, None], b[:, None], range(u.shape[2])
    h = a.expand(len(u), -1, -1)
    g, ahead, behind = 0 * h, [], []
    for t in steps:
        h, g = a * h + (u * b)[..., t], a * g + (u + b)[..., -1 - t]
        ahead, behind = [*ahead, h], [g, *behind]
    ahead, behind = stacked(ahead, h, 3), stacked(behind, h, 3)
    picked = torch.arange(len(steps)) == end[:, None, None, None]
    return (ahead * behind).sum(2), (ahead * picked).sum(3)


def implicit(x, rounds):
    state, ys = x.new_tensor([0, 1]).expand(len(x), 2), []
    for current in x.unbind(1):
        p, q = (state + current).unbind(1)
        p = (p.cos() + q / 4).cos() + q / 4
        for n in range(rounds):
            q = q / 2 + p / (n + 1)
        state = torch.stack([q / 2, p], 1)
        ys.append(state)
    return stacked(ys, state, 1)


def resumed(x, first, second, shared):
    a, b, c, d = first, 0 * first if second is None else second, shared, shared
    for own in reversed(x[..., None].unbind(1)):
        a, b = b.sin() + own, a / 2 + c.sum(-1, keepdim=True) / 16
        c, d = (d + a).tanh(), c
    return a, b, c, d, a
