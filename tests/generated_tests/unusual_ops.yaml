# Ops that are awkward to test. The generated tests must pass on each, with no `samples` to help.

- func: unusual::ramp(int steps, float slope=0.5) -> Tensor
  tensors:
    result: float[N=steps]
  compute: arange(N) * slope

- func: unusual::all_optional(Tensor? a=None, Tensor? b=None, float? gain=None) -> Tensor
  compute: (default(a, 1) + default(b, 2)) * default(gain, 3)

- func: unusual::logs(Tensor x, Tensor y, *, str how="sum") -> (Tensor total, Tensor positive)
  tensors:
    x: float[N, D]
    y: float[N, D]
  checks:
    - D % 4 == 0
    - how == "sum" or how == "max"
  compute: |
    z = log(x) / (x - y)
    return sum(z, D) if how == "sum" else amax(z, D), any(z > 0, D)
  autogen: [logs.out]

- func: unusual::steps(Tensor x, float low=-1) -> (Tensor, Tensor)
  compute: |
    level = floor(cast(x * 3.7, float16) * 8)
    return clamp(x, low, 1) * level + where(x * x > 0.3, tan(x), 0), cast(level, int8)

- func: unusual::next_row(Tensor table, Tensor row) -> Tensor
  tensors:
    table: any[V, D]
    row: index[N]
    result: any[N, D]
  compute: gather(table, V, row + 1)

- func: unusual::count_up(Tensor(a!) counts, Tensor hits, Tensor divisor) -> ()
  tensors:
    counts: int32[N]
    hits: bool[N, K]
    divisor: int8[N]
  compute: |
    counts[...] = counts + sum(hits, K) // divisor

- func: unusual::spread(Tensor self, int[] dims, Tensor scale) -> Tensor
  tensors:
    self: float8_e4m3fn
    scale: param[]
  compute: logsumexp(self * scale, dims)

- func: unusual::repeat_heads(Tensor x, int copies) -> Tensor
  tensors:
    x: any[B, H, T, D]
    result: any[B, (H, R=copies), T, D]
  compute: x
  reference: x.repeat_interleave(copies, 1)

- func: unusual::momentum(Tensor(a!) p, Tensor g, Tensor(b!) m) -> ()
  compute: |
    m[...] = 0.9 * m + g
    p[...] = p - 0.1 * m

- func: unusual::write_other_kinds(Tensor x, Tensor n, Tensor(a!) codes, Tensor(b!) places, Tensor(c!) real, Tensor(d!) flags, Tensor(e!) seen, Tensor(f!) hits) -> ()
  tensors:
    x: float[N]
    n: int32[N]
    codes: int8[N]
    places: index[N]
    real: float[N]
    flags: bool[N]
    seen: param[N]
    hits: int32[N]
  compute: |
    codes[...] = x * 64
    places[...] = x * 1e9
    real[...] = n
    flags[...] = x
    seen[...] = x > 0
    hits[...] = n > 0

- func: unusual::dots_between(Tensor x, Tensor y) -> (Tensor, Tensor)
  tensors:
    x: float[C, ..., D]
    y: float[C, ..., D]
  compute: argmax(x, D), x * y

- func: unusual::scale_blocks(Tensor q, Tensor s) -> Tensor
  tensors:
    q: float8_e4m3fn[(A, P=4), (B, Q=4)]
    s: float32[A, B]
  compute: q * s

- func: unusual::mean_log_probability(Tensor x) -> Tensor
  tensors:
    x: float[N, V]
  compute: mean(log_softmax(x, V), V)

- func: unusual::scatter_as(Tensor x, Tensor i, int n, ScalarType? dtype=None) -> Tensor
  tensors: {x: "float[E]", i: "index[E]", result: "dtype[N=n]"}
  compute: scatter_sum(x, N, i)

- func: unusual::scale_heads(Tensor x, Tensor pos, Tensor table, int heads=0) -> Tensor
  tensors: {x: "float[T]", pos: "index[T]", table: "float[P]", result: "float[T, H=heads]"}
  compute: x * gather(table, P, pos) * arange(H)

- func: unusual::from_chosen(Tensor x, Tensor at) -> Tensor
  tensors: {x: "float[B, T]", at: "index[B]"}
  compute: x - gather(x, T, at)
