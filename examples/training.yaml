# Ops for training and quantising: random numbers, dtypes as arguments, bits, and lists of tensors.
- func: training::dropout(Tensor x, float p=0.5, *, Generator? generator=None) -> Tensor
  doc: The backward draws the mask again.
  checks:
    - 0 <= p < 1
  compute: where(rand_like(x) < p, 0, x / (1 - p))
  autogen: dropout_, dropout.out

- func: training::dropout_add_norm(Tensor x, Tensor residual, Tensor weight, float p, float eps=1e-06) -> (Tensor normed, Tensor total)
  tensors:
    x: float[..., D]
    residual: float[..., D]
    weight: param[D]
  checks:
    - 0 <= p < 1
  compute: |
    s = where(rand_like(x) < p, 0, x / (1 - p)) + residual
    return s * rsqrt(mean(s * s, D) + eps) * weight, s

- func: training::sample_latent(Tensor mean, Tensor log_variance) -> Tensor
  doc: The reparameterised draw of a variational autoencoder.
  tensors:
    mean: float[*S]
    log_variance: float[*S]
  compute: mean + exp(log_variance / 2) * randn_like(mean)

- func: training::sample_token(Tensor logits, float temperature=1.0) -> Tensor
  doc: One draw from each row's softmax, by Gumbel's trick.
  tensors:
    logits: float[..., V]
  checks:
    - temperature > 0
  compute: argmax(logits / temperature - log(-log(rand_like(logits))), V)

- func: training::adamw(Tensor(a!)[] p, Tensor[] g, Tensor(b!)[] m, Tensor(c!)[] v, Tensor lr, Tensor step, float beta1=0.9, float beta2=0.999, float eps=1e-08, float decay=0.01) -> ()
  doc: One call for a whole model. bfloat16 weights are rounded at random.
  tensors:
    p: float[*S]
    g: param[*S]
    m: param[*S]
    v: param[*S]
    lr: param[]
    step: param[]
  compute: |
    m[...] = lerp(g, m, beta1)
    v[...] = lerp(g * g, v, beta2)
    new = p * (1 - lr * decay) - lr / (1 - beta1 ** step) * m / (sqrt(v / (1 - beta2 ** step)) + eps)
    p[...] = cast(new, bfloat16, rounding="stochastic") if p.dtype == bfloat16 else new
  samples:
    v: uniform(0, 1)
    lr: uniform(0, 0.1)
    step: integers(1, 100)

- func: training::norms(Tensor[] g) -> Tensor[]
  tensors:
    g: float[*S]
  compute: norm(g)

- func: training::total(Tensor self, int[1]? dim=None, bool keepdim=False, *, ScalarType? dtype=None) -> Tensor
  doc: With the arguments of torch's `sum`.
  tensors:
    result: dtype
  compute: sum(self, dim, keepdim=keepdim)

- func: training::quantize_tokens(Tensor! out, Tensor x, Tensor! scale) -> ()
  tensors:
    out: int8 | float8_e4m3fn[T, D]
    x: float[T, D]
    scale: float32[T, 1]
  compute: |
    s = maximum(amax(abs(x), D), 1e-10) / (127 if out.dtype == int8 else finfo(out).max)
    scale[...] = s
    out[...] = round(x / s) if out.dtype == int8 else x / s

- func: training::dequantize(Tensor q, Tensor rows, Tensor columns, ScalarType dtype) -> Tensor
  tensors:
    q: int32[M, N]
    rows: float32[M]
    columns: float32[N]
    result: dtype[M, N]
  compute: q * rows * columns / 127 ** 2

- func: training::pack_rows(Tensor x) -> Tensor
  doc: Each row as bytes, followed by the bits of its float32 scale and offset.
  tensors:
    x: float[N, D]
    result: uint8[N, W=D + 8]
  axes:
    Byte: 4
  compute: |
    low = amin(x, D)
    spread = amax(x, D) - low
    q = cast(round((x - low) * 255 / (spread + 1e-20)), uint8)
    scale = bitcast(cast(spread / 255, float32), uint8, Byte)
    return cat([q, scale, bitcast(cast(low, float32), uint8, Byte)], W, D, Byte, Byte)

- func: training::unpack_rows(Tensor packed, ScalarType dtype=float) -> Tensor
  tensors:
    packed: uint8[N, W]
    result: dtype[N, D=W - 8]
  axes:
    Byte: 4
  checks:
    - dtype in (float16, bfloat16, float32)
  compute: |
    q, scale, low = split(packed, W, D, Byte, Byte)
    return q * bitcast(scale, float32, Byte) + bitcast(low, float32, Byte)

- func: training::quantize_mx(Tensor x) -> (Tensor q, Tensor scale)
  doc: 4-bit floats, with a power of two for each 32.
  tensors:
    x: float[N, (G, K=32)]
    q: float4_e2m1fn_x2[N, (G, K)]
    scale: float8_e8m0fnu[N, G]
  compute: |
    s = exp2(clamp(floor(log2(amax(abs(x), K))) - 2, -127, 127))
    return x / s, s

- func: training::dequantize_mx(Tensor q, Tensor scale) -> Tensor
  tensors:
    q: float4_e2m1fn_x2[N, (G, K=32)]
    scale: float8_e8m0fnu[N, G]
    result: bfloat16[N, (G, K)]
  compute: q * scale
