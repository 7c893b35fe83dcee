# opmill bench benchmarks/scans.yaml --cases benchmarks/scans.cases.yaml --peers torch

- op: cumsum
  cases:
    - size: cache
      name: the last axis
      arguments:
        x: randn(1024, 2048)
        dim: 1
    - size: cache
      name: the first axis
      arguments:
        x: randn(2048, 1024)
        dim: 0
    - size: cache
      name: one long row
      arguments:
        x: randn(4194304)
        dim: 0

- op: cumprod
  cases:
    - size: cache
      name: the last axis
      arguments:
        x: 1 + randn(1024, 2048) / 4096
        dim: 1
    - size: cache
      name: the first axis
      arguments:
        x: 1 + randn(2048, 1024) / 4096
        dim: 0
    - size: cache
      name: one long row
      arguments:
        x: randn(4194304).sign()
        dim: 0

- op: cummax
  cases:
    - size: cache
      name: the last axis
      arguments:
        x: randn(1024, 2048)
        dim: 1
    - size: cache
      name: the first axis
      arguments:
        x: randn(2048, 1024)
        dim: 0
    - size: cache
      name: one long row
      arguments:
        x: randn(4194304)
        dim: 0

- op: logcumsumexp
  cases:
    - size: cache
      name: the last axis
      arguments:
        x: randn(1024, 2048)
        dim: 1
    - size: cache
      name: the first axis
      arguments:
        x: randn(2048, 1024)
        dim: 0
    - size: cache
      name: one long row
      arguments:
        x: randn(4194304)
        dim: 0
