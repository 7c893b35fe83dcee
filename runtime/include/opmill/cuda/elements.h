// Single elements of an operand, for kernels that find their own offsets.
#pragma once

#include "opmill/cuda/tensors.h"

namespace opmill::cuda {

template <class V, Dtype kDtype>
OPMILL_DEVICE V load_at(const Operand& operand, int64_t offset) {
  if (!operand.present) return V(0);
  if constexpr (kDtype == kAnyDtype) {
    return load_any_dtype<V>(operand.data, operand.dtype, offset);
  } else {
    return decode<V, kDtype>(
        reinterpret_cast<const Bits<item_size(kDtype)>*>(operand.data)[offset]);
  }
}

template <Dtype kDtype, class V>
OPMILL_DEVICE void store_at(const Operand& operand, int64_t offset, V value) {
  if constexpr (kDtype == kAnyDtype) {
    store_any_dtype(operand.data, operand.dtype, offset, value);
  } else {
    reinterpret_cast<Bits<item_size(kDtype)>*>(operand.data)[offset] = encode<kDtype>(value);
  }
}

// Returns `flat % size`, and leaves `flat / size`. Both are seldom past 32 bits.
OPMILL_DEVICE int64_t take_digit(int64_t& flat, int64_t size) {
  const int64_t whole = flat;
  flat = size == 0 ? 0 : (flat | size) >> 32 ? flat / size : uint32_t(flat) / uint32_t(size);
  return whole - flat * size;
}

// The numbers from `first` to before `last`, `step` apart.
struct Strided {
  int64_t first, last, step;

  OPMILL_DEVICE Strided begin() const { return *this; }
  OPMILL_DEVICE int64_t end() const { return last; }
  OPMILL_DEVICE int64_t operator*() const { return first; }
  OPMILL_DEVICE void operator++() { first += step; }
  OPMILL_DEVICE bool operator!=(int64_t end) const { return first < end; }
};

// The thread's share of `count` items, in a grid that may have fewer threads.
OPMILL_DEVICE Strided across_grid(int64_t count) {
  return {int64_t(blockIdx.x) * blockDim.x + threadIdx.x, count, int64_t(gridDim.x) * blockDim.x};
}

OPMILL_HOST unsigned blocks_for(int64_t count, int64_t each) {
  return unsigned(smaller<int64_t>(ceil_div(count, each), INT32_MAX));
}

}  // namespace opmill::cuda
