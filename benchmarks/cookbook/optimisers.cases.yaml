# opmill bench examples/cookbook/optimisers.yaml --cases benchmarks/cookbook/optimisers.cases.yaml

- op: sgd_momentum
  cases:
    - size: tuned
      name: a weight
      arguments:
        p: randn(2048, 2048)
        g: randn(2048, 2048)
        m: randn(2048, 2048)

- op: adam
  cases:
    - size: untuned
      name: a weight
      arguments:
        p: randn(2048, 2048)
        g: randn(2048, 2048)
        m: randn(2048, 2048)
        v: rand(2048, 2048)

- op: lion
  cases:
    - size: tuned
      name: a weight
      arguments:
        p: randn(2048, 2048)
        g: randn(2048, 2048)
        m: randn(2048, 2048)

- op: rmsprop
  cases:
    - size: tuned
      name: a weight
      arguments:
        p: randn(2048, 2048)
        g: randn(2048, 2048)
        v: rand(2048, 2048)

- op: moving_average
  cases:
    - size: tuned
      name: a weight
      arguments:
        average: randn(2048, 2048)
        p: randn(2048, 2048)

- op: lars
  cases:
    - size: tuned
      name: a weight
      arguments:
        p: randn(2048, 2048)
        g: randn(2048, 2048)
