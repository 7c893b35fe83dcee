// Cooperative groups: a block, and its tiles of up to a warp.
#pragma once

#include "opmill/emulator/extension/cub.h"

namespace cooperative_groups {

struct thread_block {
  static void sync() { __syncthreads(); }
  static unsigned thread_rank() { return opmill::emulator::thread_rank(); }
  static unsigned size() { return blockDim.x * blockDim.y * blockDim.z; }
  static unsigned num_threads() { return size(); }
  static dim3 group_index() { return blockIdx; }
  static dim3 thread_index() { return threadIdx; }
  static dim3 group_dim() { return blockDim; }
  static dim3 dim_threads() { return blockDim; }
};

template <unsigned kSize, class Parent = void>
class thread_block_tile {
  static_assert(kSize <= 32, "the emulator lacks tiles larger than a warp");
  using WarpOp = opmill::emulator::WarpOp;

 public:
  explicit thread_block_tile(unsigned parent_size) : parent_size_(parent_size) {}

  static constexpr unsigned size() { return kSize; }
  static constexpr unsigned num_threads() { return kSize; }
  unsigned thread_rank() const { return thread_block::thread_rank() % kSize; }
  unsigned meta_group_rank() const { return thread_block::thread_rank() % parent_size_ / kSize; }
  unsigned meta_group_size() const { return (parent_size_ + kSize - 1) / kSize; }

  void sync() const { __syncwarp(mask()); }
  int any(int predicate) const { return __any_sync(mask(), predicate); }
  int all(int predicate) const { return __all_sync(mask(), predicate); }
  unsigned ballot(int predicate) const {
    return __ballot_sync(mask(), predicate) >> __builtin_ctz(mask());
  }

  auto shfl(auto value, unsigned source) const { return shuffle(WarpOp::Shuffle, value, source); }
  auto shfl_up(auto value, unsigned by) const { return shuffle(WarpOp::ShuffleUp, value, by); }
  auto shfl_down(auto value, unsigned by) const { return shuffle(WarpOp::ShuffleDown, value, by); }
  auto shfl_xor(auto value, unsigned bits) const {
    return shuffle(WarpOp::ShuffleXor, value, bits);
  }

 private:
  static unsigned mask() { return opmill::emulator::group_mask(kSize); }
  static auto shuffle(WarpOp op, auto value, unsigned operand) {
    return opmill::emulator::shuffled(op, mask(), value, operand, kSize);
  }

  unsigned parent_size_;
};

inline thread_block this_thread_block() { return {}; }

template <unsigned kSize, class Parent>
thread_block_tile<kSize> tiled_partition(const Parent& parent) {
  return thread_block_tile<kSize>(parent.size());
}

template <class Group>
void sync(const Group& group) {
  group.sync();
}

template <class T>
struct plus : cub::Sum {};
template <class T>
struct less : cub::Min {};
template <class T>
struct greater : cub::Max {};

template <unsigned kSize, class T, class Combine>
T reduce(const thread_block_tile<kSize>& tile, T value, Combine combine) {
  return tile.shfl(opmill::emulator::reduce_lanes(value, combine, kSize, kSize, kSize), 0);
}

}  // namespace cooperative_groups
