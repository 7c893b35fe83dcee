# Optimiser steps, in place.

- func: optimisers::sgd_momentum(Tensor(a!) p, Tensor g, Tensor(b!) m, float lr=0.01, float beta=0.9) -> ()
  tensors:
    p: float[*S]
    g: float[*S]
    m: float[*S]
  compute: |
    m[...] = beta * m + g
    p[...] = p - lr * m
  reference: p.sub_(m.mul_(beta).add_(g), alpha=lr)

- func: optimisers::adam(Tensor(a!) p, Tensor g, Tensor(b!) m, Tensor(c!) v, float lr=0.001, float eps=1e-08) -> ()
  tensors:
    p: float[*S]
    g: float[*S]
    m: float[*S]
    v: float[*S]
  compute: |
    m[...] = lerp(m, g, 0.1)
    v[...] = 0.999 * v + 0.001 * g * g
    p[...] = p - lr * m / (sqrt(v) + eps)
  reference: >-
    p.addcdiv_(m.lerp_(g, 0.1), v.mul_(0.999).addcmul_(g, g, value=0.001).sqrt().add_(eps),
    value=-lr)
  samples:
    v: uniform(0.1, 1)

- func: optimisers::lion(Tensor(a!) p, Tensor g, Tensor(b!) m, float lr=0.0001) -> ()
  tensors:
    p: float[*S]
    g: float[*S]
    m: float[*S]
  compute: |
    p[...] = p - lr * sign(lerp(m, g, 0.1))
    m[...] = lerp(m, g, 0.01)
  reference: (p.sub_(m.lerp(g, 0.1).sign_(), alpha=lr), m.lerp_(g, 0.01))

- func: optimisers::rmsprop(Tensor(a!) p, Tensor g, Tensor(b!) v, float lr=0.01, float eps=1e-08) -> ()
  tensors:
    p: float[*S]
    g: float[*S]
    v: float[*S]
  compute: |
    v[...] = 0.99 * v + 0.01 * g * g
    p[...] = p - lr * g / (sqrt(v) + eps)
  reference: p.addcdiv_(g, v.mul_(0.99).addcmul_(g, g, value=0.01).sqrt().add_(eps), value=-lr)
  samples:
    v: uniform(0.1, 1)

- func: optimisers::moving_average(Tensor(a!) average, Tensor p, float decay=0.999) -> ()
  tensors:
    average: float[*S]
    p: float[*S]
  compute: average[...] = lerp(p, average, decay)
  reference: average.lerp_(p, 1 - decay)

- func: optimisers::lars(Tensor(a!) p, Tensor g, float lr=0.001) -> ()
  tensors:
    p: float[*S]
    g: float[*S]
  compute: p[...] = p - lr * norm(p) / (norm(g) + 1e-9) * g
  reference: p.sub_(g * (lr * p.norm() / (g.norm() + 1e-9)))
