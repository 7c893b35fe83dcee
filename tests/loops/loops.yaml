- func: loops::advantages(Tensor reward, Tensor value, Tensor done, float decay, bool clip) -> (Tensor gain, Tensor ends)
  doc: A reversed loop over any rows, which carries an integer and branches on a scalar.
  tensors: {reward: "float[T, ...]", value: "float[T, ...]", done: "bool[T, ...]"}
  compute: |
    later, gain, ends = 0, 0, 0
    for t in reversed(T):
        error = reward[t] + where(done[t], 0, later) - value[t]
        if clip:
            error = clamp(error, -1, 1)
        gain = error + decay * where(done[t], 0, gain)
        later, ends = value[t], ends + done[t]
        gains[t] = gain
    return gains, ends

- func: loops::debiased(Tensor x, Tensor beta) -> (Tensor mean, Tensor weight, Tensor loss)
  doc: One variable is shared by all rows, and two results lack their axes.
  tensors: {x: "float[B, C, T]", beta: "float[C]"}
  compute: |
    total, weight = 0, 0
    for t in T:
        total = beta * total + x[t]
        weight = beta * weight + 1
        mean[t] = total / weight
    return mean, weight, sum(mean * mean)

- func: loops::elman(Tensor x, Tensor w, Tensor first) -> Tensor
  doc: Each step reduces over the state, and renames an axis.
  tensors: {x: "float[B, T, H]", w: "float[H, J=H]", first: "float[B, H]"}
  compute: |
    h = first
    for t in T:
        h = tanh(x[t] + gather(sum(h * w, H), J, arange(H)))
        y[t] = h
    return y

- func: loops::viterbi(Tensor emit, Tensor move) -> (Tensor score, Tensor path)
  doc: A second loop walks back along the positions that the first has found.
  tensors: {emit: "float[B, T, S]", move: "float[S, J=S]"}
  checks: [S > 0]
  compute: |
    best = 0
    for t in T:
        origin[t] = argmax(best + move, S)
        best = emit[t] + gather(amax(best + move, S), J, arange(S))
    state = argmax(best, S)
    for t in reversed(T):
        path[t] = state
        state = gather(origin[t], J, state)
    return amax(best, S), path

- func: loops::shuffled(Tensor x, Tensor source, Tensor lag) -> Tensor
  doc: Gathers from the state, by a shift and by data, and from an earlier step of an input.
  tensors: {x: "float[B, T, S]", source: "index[B, S]", lag: "index[B]"}
  compute: |
    h = 0
    for t in T:
        moved = gather(h, S, source) / 2 + gather(h, S, arange(S) - 1, fill=0) / 4
        h = sin(moved + gather(x, T, t - lag, fill=0))
        y[t] = h
    return y

- func: loops::both_ways(Tensor a, Tensor u, Tensor b, Tensor end) -> (Tensor y, Tensor kept)
  doc: Two large recurrences meet, and each row keeps a step of its own.
  tensors:
    a: float[D, N]
    u: float[B, D, T]
    b: float[B, N, T]
    end: index[B]
    kept: float[B, D, N]
  compute: |
    ahead = recurrence(a, u * b, T, initial=a)
    behind = recurrence(a, u + b, T, reverse=True)
    return sum(ahead * behind, N), gather(ahead, T, end, fill=0)

- func: loops::implicit(Tensor x, int rounds) -> Tensor
  doc: Loops of both kinds of `range` inside another, and a stacked state.
  tensors: {x: "float[B, T, Pair=2]"}
  compute: |
    state = stack([0.0, 1.0], Pair)
    for t in T:
        p, q = unbind(state + x[t], Pair)
        for _ in range(2):
            p = cos(p) + q / 4
        for n in range(rounds):
            q = q / 2 + p / (n + 1)
        state = stack([q / 2, p], Pair)
        y[t] = state
    return y
  samples: {rounds: [2, 0, 3]}

- func: loops::resumed(Tensor x, Tensor first, Tensor? second, Tensor shared) -> (Tensor a, Tensor b, Tensor c, Tensor d, Tensor again)
  doc: States start from arguments and end in results. Two share a start, and one is returned twice.
  tensors: {x: "float[B, T, N]", first: "float[B, N, K]", second: "float[B, N, K]", shared: "float[B, N, K]"}
  compute: |
    a, b, c, d = first, default(second, 0), shared, shared
    for t in reversed(T):
        a, b = sin(b) + x[t], a / 2 + sum(c, K) / 16
        c, d = tanh(d + a), c
    return a, b, c, d, a
