# opmill bench examples/cookbook/points_and_graphs.yaml --cases benchmarks/cookbook/points_and_graphs.cases.yaml

- op: distances
  cases:
    - size: untuned
      name: two clouds of 1536
      arguments:
        a: randn(1536, 3)
        b: randn(1536, 3)

- op: chamfer
  cases:
    - size: tuned
      name: 4 clouds of 1024
      arguments:
        a: randn(4, 1024, 3)
        b: randn(4, 1024, 3)

- op: assign_clusters
  cases:
    - size: tuned
      name: a product quantiser
      arguments:
        points: randn(16384, 16)
        centres: randn(256, 16)

- op: gravity
  cases:
    - size: tuned
      name: 1024 bodies
      arguments:
        place: randn(1024, 3)
        others: randn(1024, 3)
        mass: rand(1024)

- op: rotate_points
  cases:
    - size: tuned
      name: 8 LiDAR sweeps
      arguments:
        points: randn(8, 120000, 3)
        rotation: randn(8, 3, 3)
        shift: randn(8, 3)

- op: unit_vectors
  cases:
    - size: untuned
      name: a million normals
      arguments:
        v: randn(1000000, 3)

- op: multiply_quaternions
  cases:
    - size: tuned
      name: 500,000 Gaussians
      arguments:
        p: randn(500000, 4)
        q: randn(500000, 4)

- op: group_points
  cases:
    - size: tuned
      name: PointNet++
      arguments:
        points: randn(16384, 3)
        centres: randn(4096, 3)
        near: randint(16384, (4096, 64))

- op: edge_max
  cases:
    - size: tuned
      name: DGCNN, 20 neighbours
      arguments:
        x: randn(4096, 64)
        near: randint(4096, (4096, 20))

- op: mean_of_bags
  cases:
    - size: tuned
      name: a recommender, 32 items a user
      arguments:
        table: randn(100000, 64)
        item: randint(100000, (4096, 32))

- op: propagate
  cases:
    - size: untuned
      name: 20,000 nodes and 90,000 edges
      arguments:
        x: randn(20000, 64)
        source: randint(20000, (90000,))
        target: randint(20000, (90000,))
        weight: rand(90000)

- op: edge_scores
  cases:
    - size: tuned
      name: link prediction
      arguments:
        x: randn(20000, 64)
        source: randint(20000, (90000,))
        target: randint(20000, (90000,))

- op: histogram
  cases:
    - size: tuned
      name: points in 4096 voxels
      arguments:
        weight: rand(2000000)
        bin: randint(4096, (2000000,))
        bins: 4096
