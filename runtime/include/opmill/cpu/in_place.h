// How the statements of a routine reach their tensors. opmill/routine.h has the words.
#pragma once

#include "opmill/cpu/kernels.h"
#include "opmill/cpu/loop_views.h"
#include "opmill/routine.h"

namespace opmill::cpu {

using routine::Combine;

// Whole vectors, along a loop on which all operands that move by groups are contiguous.
template <int kLoopNumber, int kCount>
struct Group {
  static constexpr int kLoop = kLoopNumber, kWidth = kCount, count = kLanes;
  static constexpr bool kIsWhole = true;
  int64_t first;

  OPMILL_INLINE Mask live() const { return true; }

  template <class Fold, class... Inputs>
  OPMILL_INLINE void add(Fold& fold, Inputs... inputs) const {
    fold.add(inputs...);
  }
};

// One vector of `count` lanes, with any strides.
template <int kLoopNumber>
struct Tail {
  static constexpr int kLoop = kLoopNumber, kWidth = 1;
  static constexpr bool kIsWhole = false;
  int64_t first;
  int count;

  OPMILL_INLINE Mask live() const { return first_lanes(count); }

  // Across the rows, a dead lane has a fold of its own.
  template <class Fold, class... Inputs>
  OPMILL_INLINE void add(Fold& fold, Inputs... inputs) const {
    kLoop == 0 ? fold.add(inputs...) : fold.add_if(live(), inputs...);
  }
};

// What a group reads in place of a row that is out of range.
alignas(64) inline constexpr char kZeros[8 * kLanes * 8] = {};

template <class Tile, class T, int kOperand, Combine kCombine = Combine::Set>
class InPlace : public routine::Place<InPlace<Tile, T, kOperand, kCombine>> {
  using Base = routine::Place<InPlace>;
  using V = VectorOf<T>;
  static constexpr Dtype kDtype = kOperandDtype<typename Tile::Instance, kOperand>;

  template <class Own, class Lanes>
  struct Loaded {
    const char* data;
    Dtype dtype;
    int64_t stride;
    int count;

    OPMILL_INLINE Own operator[](int k) const {
      if constexpr (Lanes::kIsWhole) {
        return load_whole<Own, kDtype>(data + k * kLanes * item_size(kDtype));
      } else {
        return load_lanes<Own, kDtype>(data, dtype, stride, count);
      }
    }
  };

  template <class Own>
  struct Positions {
    int64_t first, stride;

    OPMILL_INLINE Own operator[](int k) const {
      return Own(first + k * kLanes * stride) + Own::iota() * Own(stride);
    }
  };

 public:
  using Base::operand;
  using Base::position;

  OPMILL_INLINE explicit InPlace(const Tile& tile)
      : Base{tile.operands[kOperand], tile.offsets[kOperand]},
        streams_(tile.streams()),
        is_large_(operand.indexed && operand.index_size[0] * operand.index_stride[0] * bytes() >
                                         tuning::kCachedRowsBytes) {}

  OPMILL_INLINE T load() const { return exists() ? load_as<T>(address(), dtype()) : T(0); }

  // `Own` is another vector for integers that fit 32 bits.
  template <class Own = V, class Lanes>
  OPMILL_INLINE Loaded<Own, Lanes> load(Lanes lanes) const {
    const int64_t stride = exists() ? stride_of(lanes) : 1;
    return {exists() ? address(lanes.first * stride) : kZeros, dtype(), stride, lanes.count};
  }

  template <class Own = Int, class Lanes>
  OPMILL_INLINE Positions<Own> position(Lanes lanes) const {
    const int64_t stride = operand.stride[Lanes::kLoop];
    return {position() + lanes.first * stride, stride};
  }

  template <class Own = V, class Lanes, class... Indices>
  OPMILL_INLINE Own gather(Lanes lanes, int k, Indices... indices) const {
    const int64_t stride = operand.stride[Lanes::kLoop];
    if (__builtin_expect(
            stride == 0 && (... && all((indices == Indices(indices[0])) | !lanes.live())), true))
      return Own(this->at(int64_t(indices[0])...).load());
    const Int each[] = {indices...};
    return gather_lanes<Own, kDtype>(operand, address((lanes.first + k * kLanes) * stride), stride,
                                     lanes.count, each);
  }

  OPMILL_INLINE bool is_large() const { return is_large_; }

  template <class Lanes>
  OPMILL_INLINE void prefetch(Lanes lanes) const {
    const char* const at = address(lanes.first);
    constexpr int kBytes = Lanes::kWidth * kLanes * item_size(kDtype);
#pragma GCC unroll 16
    for (int done = 0; done < kBytes; done += 64) __builtin_prefetch(at + done);
  }

  OPMILL_INLINE void store(T value) const {
    if (exists()) update(address(), value);
  }

  template <class Lanes>
  OPMILL_INLINE void store(Lanes lanes, const V (&values)[Lanes::kWidth]) const {
    if (!exists()) return;
    const int64_t stride = stride_of(lanes);
    char* const at = address(lanes.first * stride);
    if constexpr (Lanes::kIsWhole && kCombine == Combine::Set && kCanStream) {
      constexpr int kBytes = kLanes * item_size(kDtype);
      if (streams_ && Lanes::kWidth * kBytes % 64 == 0 && uintptr_t(at) % 64 == 0) {
#pragma GCC unroll 8
        for (int k = 0; k < Lanes::kWidth; ++k) {
          char dense[kBytes];
          store_whole<V, kDtype>(values[k], dense);
          stream<kBytes>(at + k * kBytes, dense);
        }
        return;
      }
    }
#pragma GCC unroll 8
    for (int k = 0; k < Lanes::kWidth; ++k)
      store_vector(lanes, at + k * kLanes * bytes(), stride, values[k]);
  }

  template <class Lanes>
  OPMILL_INLINE void store(Lanes lanes, const V (&values)[Lanes::kWidth],
                           const Bool (&written)[Lanes::kWidth]) const {
    if (!exists()) return;
    const int64_t stride = stride_of(lanes);
    char* const first = address(lanes.first * stride);
#pragma GCC unroll 8
    for (int k = 0; k < Lanes::kWidth; ++k) {
      char* const at = first + k * kLanes * bytes();
      if constexpr (Lanes::kIsWhole && kCombine == Combine::Set) {
        store_chosen<V, kDtype>(values[k], at, written[k]);
        continue;
      }
      const unsigned chosen = (written[k] & lanes.live()).bits();
      if (chosen == lanes.live().bits()) {
        store_vector(lanes, at, stride, values[k]);
      } else if (chosen) {
        update_each(at, Int::iota() * Int(stride), chosen, values[k]);
      }
    }
  }

  template <class Lanes, class... Indices>
  OPMILL_INLINE void scatter(Lanes lanes, int k, V value, Bool written, Indices... indices) const {
    const int64_t stride = operand.stride[Lanes::kLoop];
    const Int all[] = {indices...};
    Int offsets;
    const unsigned inside = locate_lanes(operand, stride, lanes.count, all, offsets);
    update_each(address((lanes.first + k * kLanes) * stride), offsets, inside & written.bits(),
                value);
  }

 private:
  OPMILL_INLINE bool exists() const {
    if constexpr (kDtype == kAnyDtype) return operand.present && this->is_inside;
    return Tile::Instance::key.operands[kOperand % kMaxKeyedOperands].present && this->is_inside;
  }

  OPMILL_INLINE Dtype dtype() const { return known<kDtype>(operand.dtype); }
  OPMILL_INLINE int64_t bytes() const { return item_size(dtype()); }

  OPMILL_INLINE char* address(int64_t further = 0) const {
    return reinterpret_cast<char*>(uintptr_t(operand.data) +
                                   (uint64_t(position()) + further) * bytes());
  }

  template <class Lanes>
  OPMILL_INLINE int64_t stride_of(Lanes) const {
    return Lanes::kIsWhole ? 1 : operand.stride[Lanes::kLoop];
  }

  OPMILL_INLINE void update(char* at, T value) const {
    if constexpr (kCombine != Combine::Set)
      value = routine::combined<kCombine>(load_as<T>(at, dtype()), value);
    store_as(at, dtype(), value);
  }

  template <class Lanes>
  OPMILL_INLINE void store_vector(Lanes lanes, char* at, int64_t stride, V value) const {
    if constexpr (kCombine != Combine::Set)
      value =
          routine::combined<kCombine>(Loaded<V, Lanes>{at, dtype(), stride, lanes.count}[0], value);
    if constexpr (Lanes::kIsWhole) {
      store_whole<V, kDtype>(value, at);
    } else {
      store_lanes<V, kDtype>(value, at, dtype(), stride, lanes.count);
    }
  }

  // In the order of the lanes.
  [[gnu::noinline]] void update_each(char* at, Int offsets, unsigned chosen, V value) const {
    int64_t each[kLanes];
    T values[kLanes];
    offsets.store(each), value.store(values);
    for (; chosen; chosen &= chosen - 1) {
      const int lane = __builtin_ctz(chosen);
      update(at + each[lane] * bytes(), values[lane]);
    }
  }

  bool streams_, is_large_;
};

}  // namespace opmill::cpu
