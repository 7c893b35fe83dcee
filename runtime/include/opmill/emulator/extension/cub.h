// CUB's reductions and scans over a warp or a block. As in CUB, only the first thread gets a
// reduction's result, and the storage needs a barrier before it is used again.
#pragma once

#include "opmill/emulator/extension/intrinsics.h"

#define CUB_VERSION 200700

namespace opmill::emulator {

inline int thread_rank() {
  return threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
}

// Of a value of any type, word by word.
template <class T>
T shuffled(WarpOp op, unsigned mask, T value, unsigned operand, int width) {
  uint64_t words[(sizeof(T) + 7) / 8] = {};
  memcpy(words, &value, sizeof(T));
  for (uint64_t& word : words) word = warp_collective(op, mask, word, operand, width);
  memcpy(&value, words, sizeof(T));
  return value;
}

// The lanes of the caller's group of `width`.
inline unsigned group_mask(int width) { return (~0u >> (32 - width)) << (lane() & -width); }

// The group's first lane gets the total of its first `count`. Of `width` lanes, `live` exist.
template <class T, class Combine>
T reduce_lanes(T value, Combine combine, int count, int width, int live) {
  const int place = lane() % width;
  for (int step = 1; step < width; step *= 2) {
    const int source = place + step < live ? place + step : place;
    const T other = shuffled(WarpOp::Shuffle, group_mask(width), value, source, width);
    if (place + step < count) value = combine(value, other);
  }
  return value;
}

}  // namespace opmill::emulator

namespace cub {

struct Sum {
  template <class T>
  T operator()(const T& a, const T& b) const {
    return a + b;
  }
};

struct Max {
  template <class T>
  T operator()(const T& a, const T& b) const {
    return b > a ? b : a;
  }
};

struct Min {
  template <class T>
  T operator()(const T& a, const T& b) const {
    return b < a ? b : a;
  }
};

template <class Key, class Value>
struct KeyValuePair {
  Key key;
  Value value;
};

struct ArgMax {
  template <class Pair>
  Pair operator()(const Pair& a, const Pair& b) const {
    return b.value > a.value || (b.value == a.value && b.key < a.key) ? b : a;
  }
};

struct ArgMin {
  template <class Pair>
  Pair operator()(const Pair& a, const Pair& b) const {
    return b.value < a.value || (b.value == a.value && b.key < a.key) ? b : a;
  }
};

enum BlockReduceAlgorithm {
  BLOCK_REDUCE_RAKING_COMMUTATIVE_ONLY,
  BLOCK_REDUCE_RAKING,
  BLOCK_REDUCE_WARP_REDUCTIONS
};
enum BlockScanAlgorithm { BLOCK_SCAN_RAKING, BLOCK_SCAN_RAKING_MEMOIZE, BLOCK_SCAN_WARP_SCANS };

template <class T, int kWidth = 32>
class WarpReduce {
 public:
  struct TempStorage {};
  explicit WarpReduce(TempStorage&) {}

  template <class Combine>
  T Reduce(T value, Combine combine, int count = kWidth) {
    return opmill::emulator::reduce_lanes(value, combine, count, kWidth, kWidth);
  }
  T Sum(T value, int count = kWidth) { return Reduce(value, cub::Sum(), count); }
};

template <class T, int kX, BlockReduceAlgorithm = BLOCK_REDUCE_WARP_REDUCTIONS, int kY = 1,
          int kZ = 1>
class BlockReduce {
  static constexpr int kThreads = kX * kY * kZ;

 public:
  struct TempStorage {
    alignas(T) char bytes[(kThreads + 31) / 32 * sizeof(T)];
  };
  explicit BlockReduce(TempStorage& storage) : totals_(reinterpret_cast<T*>(storage.bytes)) {}

  template <class Combine>
  T Reduce(T value, Combine combine, int count = kThreads) {
    const int rank = opmill::emulator::thread_rank(), first = rank & -32;
    const int live = min(32, int(blockDim.x * blockDim.y * blockDim.z) - first);
    count = min(count, kThreads);
    value = opmill::emulator::reduce_lanes(value, combine, min(live, count - first), 32, live);
    if (rank == first && first < kThreads) totals_[rank / 32] = value;
    __syncthreads();
    for (int warp = 1; rank == 0 && 32 * warp < count; ++warp)
      value = combine(value, T(totals_[warp]));
    return value;
  }
  T Sum(T value, int count = kThreads) { return Reduce(value, cub::Sum(), count); }

  template <int kItems, class Combine>
  T Reduce(T (&items)[kItems], Combine combine) {
    T value = items[0];
    for (int n = 1; n < kItems; ++n) value = combine(value, items[n]);
    return Reduce(value, combine);
  }
  template <int kItems>
  T Sum(T (&items)[kItems]) {
    return Reduce(items, cub::Sum());
  }

 private:
  T* totals_;
};

template <class T, int kX, BlockScanAlgorithm = BLOCK_SCAN_RAKING, int kY = 1, int kZ = 1>
class BlockScan {
  static constexpr int kThreads = kX * kY * kZ;

 public:
  struct TempStorage {
    alignas(T) char bytes[kThreads * sizeof(T)];
  };
  explicit BlockScan(TempStorage& storage) : totals_(reinterpret_cast<T*>(storage.bytes)) {}

  template <class Combine>
  void InclusiveScan(T value, T& result, Combine combine) {
    result = totals_[scan(value, combine)];
  }
  template <class Combine>
  void InclusiveScan(T value, T& result, Combine combine, T& total) {
    InclusiveScan(value, result, combine);
    total = totals_[kThreads - 1];
  }
  void InclusiveSum(T value, T& result) { InclusiveScan(value, result, Sum()); }
  void InclusiveSum(T value, T& result, T& total) { InclusiveScan(value, result, Sum(), total); }

  void ExclusiveSum(T value, T& result) {
    const int rank = scan(value, Sum());
    result = rank ? totals_[rank - 1] : T{};
  }
  void ExclusiveSum(T value, T& result, T& total) {
    ExclusiveSum(value, result);
    total = totals_[kThreads - 1];
  }

 private:
  // Returns the caller's place in `totals_`.
  template <class Combine>
  int scan(T value, Combine combine) {
    const int rank = opmill::emulator::thread_rank();
    totals_[rank] = value;
    __syncthreads();
    for (int n = 1; rank == 0 && n < kThreads; ++n)
      totals_[n] = combine(totals_[n - 1], totals_[n]);
    __syncthreads();
    return rank;
  }

  T* totals_;
};

}  // namespace cub
