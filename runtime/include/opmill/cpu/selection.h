// The true elements of a select stage, in order. Each thread counts its stretch in the first
// pass, and so knows where its elements go in the second.
#pragma once

#include "opmill/cpu/elements.h"
#include "opmill/cpu/loops.h"

namespace opmill::cpu {

// A thread's part of the operand that is appended to, or taken from.
template <class V, Dtype kDtype>
struct Stretch {
  char* data;
  Dtype dtype;
  int64_t next;
  // No access passes it, even if the mask has changed since it was counted.
  int64_t end;

  template <class Vector>
  OPMILL_INLINE void append(Vector i, V value, Mask mask) {
    mask &= i.live();
    V front;
    if constexpr (std::is_same_v<V, Bool>) {
      front = compress(math::convert<float>(value), mask) != 0.0f;
    } else {
      front = compress(value, mask);
    }
    // A whole vector is quicker to store, and later ones overwrite its dead lanes.
    if (kDtype != kAnyDtype && __builtin_expect(next + kLanes <= end, true)) {
      store_whole<V, kDtype>(front, at());
    } else if (next < end && any(mask)) {
      store_strided<V, kDtype>(front, at(), dtype, 1, min(kLanes, end - next));
    }
    next += __builtin_popcount(mask.bits());
  }

  template <class Vector>
  OPMILL_INLINE V take(Vector i, Mask mask) {
    mask &= i.live();
    V front = ElementOf<V>(0);
    if (kDtype != kAnyDtype && __builtin_expect(next + kLanes <= end, true)) {
      front = load_whole<V, kDtype>(at());
    } else if (next < end) {
      front = load_strided<V, kDtype>(at(), dtype, 1, min(kLanes, end - next));
    }
    next += __builtin_popcount(mask.bits());
    return expand(front, mask);
  }

 private:
  OPMILL_INLINE char* at() const { return data + next * item_size(known<kDtype>(dtype)); }
};

template <class Vector>
OPMILL_INLINE int64_t count_true(Vector i, Mask mask) {
  return __builtin_popcount((mask & i.live()).bits());
}

class Selection {
 public:
  explicit Selection(Panel& panel)
      : nest_(panel.nest), starts_(panel.take<int64_t>(nest_.threads + 1)) {}

  void counted(const Tile& tile, int64_t count) const { starts_[tile.worker.part + 1] = count; }

  // Between the passes. The host allocates the result, or checks the size of what is taken.
  void announce() const {
    starts_[0] = 0;
    for (int64_t part = 0; part < nest_.threads; ++part) starts_[part + 1] += starts_[part];
    nest_.launch.host->selected(starts_[nest_.threads]);
  }

  template <template <class, Format> class Tensor, class V, Format kFormat>
  OPMILL_INLINE auto stretch(const Tensor<V, kFormat>& tensor, const Tile& tile) const {
    const Operand& operand = tensor.operand;
    const int64_t* own = starts_ + tile.worker.part;
    return Stretch<V, kFormat.dtype>{operand.data, operand.dtype, own[0],
                                     operand.present ? own[1] : 0};
  }

 private:
  const Nest& nest_;
  int64_t* const starts_;
};

}  // namespace opmill::cpu
