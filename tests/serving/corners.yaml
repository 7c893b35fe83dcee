# Parts, writes and jagged axes, each combined with the rest of the language.

- func: corners::window(Tensor x, int start, int length) -> Tensor
  tensors: {x: "float[..., D]", result: "float[..., R=length]"}
  compute: narrow(x * x, D, start, R) * cumsum(narrow(x, D, 0, R), R)

- func: corners::gated_parts(Tensor x, Tensor w) -> Tensor
  tensors: {x: "float[T, D]", w: "param[R]", result: "float[T, E=3 * R]"}
  axes: {Pair: 2}
  compute: |
    pair, rest = split(softmax(x, D), D, (Pair, R), R)
    a, b = unbind(pair, Pair)
    return cat([rest * w, stack([a * b, a - w], Pair)], E, R, (Pair, R))

- func: corners::joined_softmax(Tensor a, Tensor b, Tensor sink) -> Tensor
  tensors: {a: "float[T, A]", b: "float[T, H, K]", sink: "param[]", result: "float[T, D=A + H * K + 1]"}
  axes: {One: 1}
  compute: softmax(cat([a, b, sink], D, A, (H, K), One), D)

- func: corners::small_lstm(Tensor x, Tensor w) -> Tensor
  tensors: {x: "float[B, T, G]", w: "param[G=2 * H]", result: "float[B, T, H]"}
  compute: |
    h = 0.0 * arange(H)
    for t in T:
        gate, new = split(x[t] + cat([h, h * h], G, H, H) * w, G, H, H)
        h = lerp(h, tanh(new), sigmoid(gate))
        y[t] = h
    return y

- func: corners::add_rows(Tensor! table, Tensor ids, Tensor rows) -> ()
  tensors: {table: "float[V, D]", ids: "index[N]", rows: "float[N, D]"}
  compute: "table[V: ids] += rows"

- func: corners::set_elements(Tensor! table, Tensor ids, Tensor values) -> ()
  tensors: {table: "any[V]", ids: "index[...]", values: "any[...]"}
  compute: "table[V: ids, ids >= 0] = values"

- func: corners::count_bytes(Tensor! counts, Tensor! wide, Tensor ids) -> ()
  tensors: {counts: "uint8[B, V]", wide: "int32[B, V]", ids: "index[B, S]"}
  compute: |
    counts[V: ids] += 1
    wide[V: ids] += arange(S)

- func: corners::push(Tensor! ring, Tensor! length, Tensor x) -> Tensor
  tensors: {ring: "float[B, P, D]", length: "index[B]", x: "float[B, D]", result: "float[B, D]"}
  compute: |
    length[...] = length + 1
    ring[P: (length - 1) % P] = x
    return gather(ring, P, (length - 1) % P)

- func: corners::in_turn(Tensor! t, Tensor ids, Tensor keep) -> ()
  tensors: {t: "float[N, D]", ids: "index[K]", keep: "bool[N]"}
  axes: {R: "minimum(D, 2)"}
  compute: |
    t[...] = t * 2
    t[N: ids] = 7
    t[D: arange(R)] += 1
    t[~keep] = -t

- func: corners::halve_negative(Tensor! x) -> ()
  compute: x[x < 0] /= 2

- func: corners::lowest(Tensor x, Tensor ids, int size) -> Tensor
  tensors: {x: "float[B, S]", ids: "index[B, S]", result: "float[B, V=size]"}
  compute: scatter_amin(exp(x), V, ids, over=S, where=ids >= 0)

- func: corners::statistics(Tensor x, Tensor offsets) -> (Tensor mean, Tensor spread, Tensor least, Tensor product, Tensor level)
  tensors: {x: "float[L]", offsets: "offsets[B -> L]"}
  compute: |
    return (
        mean(x, within(L)), var(x, within(L)), amin(x, within(L)), prod(x, within(L)), logsumexp(x, within(L))
    )

- func: corners::best(Tensor x, Tensor offsets) -> Tensor
  tensors: {x: "float[H, L]", offsets: "offsets[B -> L]", result: "int64[H, B]"}
  compute: argmax(x, within(L))

- func: corners::graph_norm(Tensor x, Tensor offsets, Tensor scale, Tensor weight) -> Tensor
  tensors: {x: "float[L, D]", offsets: "offsets[B -> L]", scale: "float[B]", weight: "param[D]"}
  compute: |
    centred = x - mean(x, within(L), D)
    return centred * rsqrt(mean(centred * centred, within(L)) + 0.1) * scale * weight + sum(x, L)

- func: corners::running(Tensor x, Tensor offsets, Tensor first) -> (Tensor total, Tensor top, Tensor decayed, Tensor count)
  tensors: {x: "float[L, D]", offsets: "offsets[B -> L]", first: "float[B, D]"}
  compute: |
    top = cummax(x, within(L), reverse=True)
    decayed = recurrence(sigmoid(x), x, within(L), initial=first)
    return cumsum(x, within(L), exclusive=True), top, decayed, cumsum(x > 0, within(L))

- func: corners::stepping(Tensor x, Tensor offsets, Tensor first, Tensor rate) -> (Tensor path, Tensor last)
  tensors: {x: "float[L, D]", offsets: "offsets[B -> L]", first: "float[B, D]", rate: "float[B]"}
  compute: |
    h = first
    for t in within(L):
        h = tanh(h * rate + x[t] / (t + 1))
        path[t] = h
    return path, h

- func: corners::ranked(Tensor x, Tensor offsets, Tensor probes) -> (Tensor values, Tensor ids, Tensor places)
  tensors: {x: "float[L]", offsets: "offsets[B -> L]", probes: "float[B, Q]"}
  compute: |
    values, ids = sort(x, within(L))
    return values, ids, searchsorted(values, within(L), probes)

- func: corners::top_two(Tensor x, Tensor offsets) -> (Tensor values, Tensor ids)
  tensors: {x: "float[L]", offsets: "offsets[B -> L]", values: "float[B, K=2]", ids: "int64[B, K]"}
  compute: topk(x, within(L), K)

- func: corners::nested(Tensor x, Tensor words, Tensor sentences, Tensor bias) -> Tensor
  tensors: {x: "float[L]", words: "offsets[S -> L]", sentences: "offsets[B -> S]", bias: "float[B]"}
  compute: logsumexp(sum(x * bias, within(L)), within(S))

- func: corners::histograms(Tensor x, Tensor bins, Tensor offsets, int count) -> Tensor
  tensors: {x: "float[L]", bins: "index[L]", offsets: "offsets[B -> L]", result: "float[B, V=count]"}
  compute: scatter_sum(x, V, bins, over=within(L))

- func: corners::mark_starts(Tensor! x, Tensor offsets, Tensor marks) -> ()
  tensors: {x: "float[L, D]", offsets: "offsets[B -> L]", marks: "float[B]"}
  compute: |
    x[...] = x - mean(x, within(L))
    x[within(L): 0, size(within(L)) > 0] = marks
