// How the statements of a routine reach their tensors. opmill/routine.h has the words.
#pragma once

#include "opmill/cuda/elements.h"
#include "opmill/cuda/launch.h"
#include "opmill/routine.h"

namespace opmill::cuda {

using routine::Combine;

// A thread's pack. With more than one element it is contiguous and aligned.
template <int kLoopNumber, int kCount>
struct Group {
  static constexpr int kLoop = kLoopNumber, kWidth = kCount;
  int64_t first;

  template <class Fold, class... Inputs>
  OPMILL_DEVICE void add(Fold& fold, Inputs... inputs) const {
    fold.add(inputs...);
  }
};

template <Combine kCombine, class Word, class V>
OPMILL_DEVICE void swap_in(char* at, Dtype dtype, V value) {
  // The first swap only tells what is there, unless that is 0.
  for (Word seen = 0;;) {
    uint64_t bits = seen;
    char* const own = reinterpret_cast<char*>(&bits);
    store_as(own, dtype, routine::combined<kCombine>(load_as<V>(own, dtype), value));
    const Word found = atomicCAS(reinterpret_cast<Word*>(at), seen, Word(bits));
    if (found == seen) return;
    seen = found;
  }
}

// No GPU swaps a single byte, so those are updated in order instead.
template <Combine kCombine, class V>
OPMILL_DEVICE void update_atomically(char* at, Dtype dtype, V value) {
  if constexpr (kCombine == Combine::Add) {
    using Number = Conditional<kFloating<V>, V, unsigned long long>;
    if (dtype == kNative<V>) return void(atomicAdd(reinterpret_cast<Number*>(at), Number(value)));
    if (!kFloating<V> && dtype == Dtype::Int32)
      return void(atomicAdd(reinterpret_cast<unsigned*>(at), unsigned(value)));
  }
  if (item_size(dtype) == 2) swap_in<kCombine, unsigned short>(at, dtype, value);
  if (item_size(dtype) == 4) swap_in<kCombine, unsigned>(at, dtype, value);
  if (item_size(dtype) == 8) swap_in<kCombine, unsigned long long>(at, dtype, value);
}

template <Combine kCombine, class V>
OPMILL_OUT_OF_LINE void update_any_dtype(char* at, Dtype dtype, V value) {
  assume_kind<V>(dtype);
  update_atomically<kCombine>(at, dtype, value);
}

template <class Tile, class V, int kOperand, Combine kCombine = Combine::Set>
class InPlace : public routine::Place<InPlace<Tile, V, kOperand, kCombine>> {
  using Base = routine::Place<InPlace>;
  static constexpr Dtype kDtype = kOperandDtype<typename Tile::Instance, kOperand>;
  static constexpr bool kGeneral = kDtype == kAnyDtype;
  static constexpr bool kPresent =
      Tile::Instance::key.operands[kOperand % kMaxKeyedOperands].present;

  struct Single {
    V value;

    OPMILL_DEVICE V operator[](int) const { return value; }
  };

  struct Positions {
    int64_t first, stride;

    OPMILL_DEVICE int64_t operator[](int k) const { return first + k * stride; }
  };

 public:
  using Base::operand;
  using Base::position;

  OPMILL_DEVICE explicit InPlace(const Tile& tile)
      : Base{tile.arguments.operands[kOperand], tile.offsets[kOperand]},
        is_contended_(tile.is_contended()) {}

  OPMILL_DEVICE V load() const { return exists() ? load_at<V, kDtype>(operand, position()) : V(0); }

  template <class Lanes>
  OPMILL_DEVICE auto load(Lanes lanes) const {
    if constexpr (Lanes::kWidth == 1) {
      return Single{lane(lanes, 0).load()};
    } else {
      Pack<V, kDtype, Lanes::kWidth> pack{};
      if (exists()) pack = pack.load(address(lanes.first));
      return pack;
    }
  }

  template <class Lanes>
  OPMILL_DEVICE Positions position(Lanes lanes) const {
    return {lane(lanes, 0).position(), operand.stride[Lanes::kLoop]};
  }

  template <class Lanes, class... Indices>
  OPMILL_DEVICE V gather(Lanes lanes, int k, Indices... indices) const {
    return lane(lanes, k).at(indices...).load();
  }

  OPMILL_DEVICE void store(V value) const {
    if (!exists()) return;
    if constexpr (kCombine != Combine::Set) {
      if (!is_contended_) {
        store_at<kDtype>(operand, position(), routine::combined<kCombine>(load(), value));
      } else if constexpr (kGeneral) {
        update_any_dtype<kCombine>(address(), dtype(), value);
      } else {
        update_atomically<kCombine>(address(), dtype(), value);
      }
    } else {
      if constexpr (kChecksRaces) {
        if (is_contended_) {
          uint64_t bits = 0;
          store_as(reinterpret_cast<char*>(&bits), dtype(), value);
          return store_contended(address(), item_size(dtype()), bits);
        }
      }
      store_at<kDtype>(operand, position(), value);
    }
  }

  template <class Lanes>
  OPMILL_DEVICE void store(Lanes lanes, const V (&values)[Lanes::kWidth]) const {
    if constexpr (Lanes::kWidth > 1) {
      if (!is_contended_ || (kCombine == Combine::Set && !kChecksRaces)) {
        V own[Lanes::kWidth];
        const auto before = load_unless_set(lanes);
#pragma unroll
        for (int k = 0; k < Lanes::kWidth; ++k)
          own[k] = routine::combined<kCombine>(before[k], values[k]);
        if (exists()) Pack<V, kDtype, Lanes::kWidth>::of(own).store(address(lanes.first));
        return;
      }
    }
#pragma unroll
    for (int k = 0; k < Lanes::kWidth; ++k) lane(lanes, k).store(values[k]);
  }

  template <class Lanes>
  OPMILL_DEVICE void store(Lanes lanes, const V (&values)[Lanes::kWidth],
                           const bool (&written)[Lanes::kWidth]) const {
    bool is_whole = true;
#pragma unroll
    for (int k = 0; k < Lanes::kWidth; ++k) is_whole &= written[k];
    if (is_whole) return store(lanes, values);
#pragma unroll
    for (int k = 0; k < Lanes::kWidth; ++k) {
      if (written[k]) lane(lanes, k).store(values[k]);
    }
  }

  template <class Lanes, class... Indices>
  OPMILL_DEVICE void scatter(Lanes lanes, int k, V value, bool written, Indices... indices) const {
    if (written) lane(lanes, k).at(indices...).store(value);
  }

 private:
  OPMILL_DEVICE bool exists() const {
    return (kGeneral ? operand.present : kPresent) && this->is_inside;
  }
  OPMILL_DEVICE Dtype dtype() const { return kGeneral ? operand.dtype : kDtype; }

  OPMILL_DEVICE char* address(int64_t further = 0) const {
    return operand.data + (position() + further) * item_size(dtype());
  }

  template <class Lanes>
  OPMILL_DEVICE InPlace lane(Lanes lanes, int k) const {
    return this->along(Lanes::kLoop, lanes.first + k);
  }

  template <class Lanes>
  OPMILL_DEVICE auto load_unless_set(Lanes lanes) const {
    if constexpr (kCombine == Combine::Set) {
      return Single{V(0)};
    } else {
      return load(lanes);
    }
  }

  // Whether other threads may write the same elements meanwhile.
  bool is_contended_;
};

}  // namespace opmill::cuda
