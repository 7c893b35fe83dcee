- func: corners::draws(Tensor x) -> (Tensor first, Tensor second, Tensor normal)
  compute: rand_like(x), rand_like(x), randn_like(x)

- func: corners::drop_paths(Tensor x, Tensor keep) -> Tensor
  tensors: {x: "float[B, T, D]", keep: "param[B]"}
  compute: x * (0.1 < rand_like(keep) < 0.1 + abs(keep))

- func: corners::noisy(Tensor x, Tensor y) -> Tensor
  compute: randn_like(x) * x + y

- func: corners::walk(Tensor drift) -> Tensor
  tensors: {drift: "float[B, T]"}
  compute: |
    h = 0
    for t in T:
        h = tanh(h + drift[t])
        for _ in range(2):
            h = h + rand_like(h)
        y[t] = h
    return y

- func: corners::shifted_draws(Tensor x) -> Tensor
  tensors: {x: "float[N]"}
  compute: gather(x * rand_like(x), N, arange(N) + 1, fill=0)

- func: corners::round_to(Tensor x, ScalarType dtype) -> Tensor
  checks:
    - dtype in (float16, bfloat16, float8_e4m3fn, float8_e5m2, float8_e8m0fnu, float32)
  compute: cast(x, dtype, rounding="stochastic")

- func: corners::convert(Tensor x, ScalarType? dtype=None) -> Tensor
  tensors: {x: "float | float8_e4m3fn | float8_e5m2 | float8_e8m0fnu | int8 | int32"}
  compute: cast(x, dtype)

- func: corners::limits(Tensor x, ScalarType dtype) -> Tensor
  tensors: {x: "int8 | uint8 | int32", result: float64}
  compute: x * 0 + iinfo(x).min + finfo(dtype).max * finfo(dtype).eps + iinfo(int16).bits

- func: corners::to_float4(Tensor x) -> (Tensor packed, Tensor rounded)
  tensors: {x: "float[..., D]", packed: "float4_e2m1fn_x2[..., D]"}
  compute: x, cast(x, float4_e2m1fn_x2)

- func: corners::from_float4(Tensor q) -> (Tensor values, Tensor sums)
  tensors: {q: "float4_e2m1fn_x2[N, D]", values: "float32[N, D]", sums: "float32[N]"}
  compute: q, sum(q * arange(D), D)

- func: corners::cache_in_float4(Tensor(a!) cache, Tensor x, Tensor slots) -> ()
  tensors: {cache: "float4_e2m1fn_x2[S, D]", x: "float[T, D]", slots: "index[T]"}
  compute: |
    cache[S: slots] = x

- func: corners::halves(Tensor x) -> (Tensor bits, Tensor pieces, Tensor again)
  tensors: {x: "float32[N]", pieces: "int16[N, Half=2]"}
  compute: |
    pieces = bitcast(x, int16, Half)
    return bitcast(x, int32), pieces, bitcast(pieces, float32, Half)

- func: corners::sign_flipped(Tensor x) -> Tensor
  tensors: {x: "float64"}
  compute: bitcast(cast(bitcast(x, int64) ^ 0x8000000000000000, int64), float64)

- func: corners::half_bits(Tensor x) -> Tensor
  tensors: {x: "float16 | bfloat16 | int16"}
  compute: bitcast(x, uint16)

- func: corners::noised(Tensor[] x, Tensor scale) -> (Tensor[] noisy, Tensor[] means)
  tensors: {x: "float[N, D]", scale: "param[]"}
  compute: x + rand_like(x) * scale, mean(x, D)

- func: corners::unscale(Tensor(a!)[] g, Tensor(b!) found_inf, Tensor inverse) -> ()
  tensors: {g: "float[*S]", found_inf: "float32[]", inverse: "param[]"}
  compute: |
    found_inf[...] = maximum(found_inf, any(~isfinite(g)))
    g[...] = g * inverse

- func: corners::put_each(Tensor(a!)[] tables, Tensor[] rows, Tensor[] ids) -> Tensor[]
  tensors: {tables: "float[V, D]", rows: "float[T, D]", ids: "index[T]"}
  compute: |
    tables[V: ids] = rows
    return cumsum(rows, T)

- func: corners::take_each(Tensor[] tables, Tensor[] ids) -> Tensor[]
  tensors: {tables: "float[V]", ids: "index[T]"}
  compute: gather(tables, V, ids)

- func: corners::nan_to(Tensor _self, float? nan=None, float[] bounds=[-1.0, 1.0], bool[2] clamps=[True, True]) -> Tensor
  compute: |
    low, high = bounds
    x = where(isnan(_self), default(nan, 0), _self)
    x = maximum(x, low) if clamps[0] else x
    return minimum(x, high) if clamps[-1] else x

- func: corners::ramp(int[] shape, Scalar step, *, ScalarType? dtype=None, Layout? layout=None, Device? device=None) -> Tensor
  tensors: {result: "dtype[*shape]"}
  compute: arange(shape) * step * 1.0

- func: corners::tiled(Tensor D, int K, int[2] strides, *, MemoryFormat memory_format=contiguous_format) -> Tensor
  tensors: {D: "float[N, D]", result: "float[N, D, K]"}
  checks:
    - D >= 0
  compute: D * size(D) + sum(D, D) + arange(K) * strides[1]

- func: corners::some_draws(Tensor x, int start, int R) -> Tensor
  tensors: {x: "float[N]", result: "float[R]"}
  compute: narrow(rand_like(x), N, start, R)
  samples: {start: [0, 1], R: [1, 2]}

- func: corners::squeezed(Tensor x) -> Tensor
  compute: cast(x, float8_e4m3fn) * 2
