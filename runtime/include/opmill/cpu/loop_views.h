// How the statements of a loop reach its buffers, and the tensors that they gather from.
#pragma once

#include "opmill/cpu/indexed.h"
#include "opmill/cpu/slots.h"
#include "opmill/loop.h"

namespace opmill::cpu {

template <class T>
using VectorOf = std::conditional_t<std::is_same_v<T, bool>, Bool, Vec<T>>;

template <class... Indices>
constexpr bool kHasVector = (... || std::is_same_v<Indices, Int>);

// The vectors of a tile's lanes.
struct Vectors {
  OPMILL_INLINE explicit Vectors(const loop::Sizes& sizes) : lanes(sizes.lanes) {}

  OPMILL_INLINE Iterator<Vectors> begin() const { return {*this, 0}; }
  OPMILL_INLINE int64_t end() const { return uint64_t(lanes + kLanes - 1) / kLanes; }
  OPMILL_INLINE Masked operator[](int64_t i) const {
    return {i, int(min(lanes - i * kLanes, kLanes))};
  }

  int64_t lanes;
};

// Calls run() with two vectors at a time, so that one's fold need not wait for its last addition.
template <class Run>
OPMILL_INLINE void each_pair(Vectors vectors, Run run) {
  int64_t i = 0;
  for (; i + 2 <= vectors.end(); i += 2) run.template operator()<2>({vectors[i], vectors[i + 1]});
  if (i < vectors.end()) run.template operator()<1>({vectors[i]});
}

// The fold of all lanes, in each of them.
template <int kDistance = 1, class Fold>
OPMILL_INLINE Fold across_lanes(const Fold& own) {
  if constexpr (kDistance == kLanes) {
    return own;
  } else {
    Fold low = zip(own, own, [](auto a, auto b) { return trade<kDistance, 0>(a, b); });
    low.merge(zip(own, own, [](auto a, auto b) { return trade<kDistance, 1>(a, b); }));
    return across_lanes<2 * kDistance>(low);
  }
}

// An access gives the vector, if it has lanes, and then a position along each other loop.
template <class T, unsigned kLoops, int kLanesLoop>
struct BufferView {
  using V = VectorOf<T>;
  static constexpr bool kHasLanes = kLoops >> kLanesLoop & 1;
  T* data;
  loop::Sizes sizes;

  template <class... Positions>
  OPMILL_INLINE V load(Masked i, Positions... positions) const {
    return V::load(data + line(int64_t(0), positions...) + i.number * kLanes);
  }
  template <class... Positions>
  OPMILL_INLINE void store(V value, Masked i, Positions... positions) const {
    value.store(data + line(int64_t(0), positions...) + i.number * kLanes);
  }
  template <class... Positions>
  OPMILL_INLINE T load(Positions... positions) const
    requires(!kHasLanes)
  {
    return data[line(int64_t(0), positions...)];
  }
  template <class... Positions>
  OPMILL_INLINE void store(T value, Positions... positions) const
    requires(!kHasLanes)
  {
    data[line(int64_t(0), positions...)] = value;
  }

  // Any position, and the lane itself, may be an index. Out of range it reads as 0.
  template <class... Indices>
  OPMILL_INLINE auto gather(Indices... indices) const {
    if constexpr (kHasLanes) {
      return gather_lane(indices...);
    } else {
      return gather_lane(int64_t(0), indices...);
    }
  }

 private:
  template <class Index, class... Positions>
  OPMILL_INLINE Index line(Index zero, Positions... positions) const {
    const Index found = loop::flattened<kLoops, kLanesLoop>(sizes, zero, positions...);
    return kHasLanes ? found * Index(sizes.pitch) : found;
  }

  template <class Lane, class... Indices>
  OPMILL_INLINE auto gather_lane(Lane lane, Indices... indices) const {
    [[maybe_unused]] int loop = 0;
    [[maybe_unused]] const auto next_size = [&]() OPMILL_INLINE_LAMBDA {
      do ++loop;
      while (loop == kLanesLoop || !(kLoops >> loop & 1));
      return sizes[loop];
    };
    constexpr bool kOwnLanes = std::is_same_v<Lane, Masked>;
    const int64_t lanes = kHasLanes ? sizes.lanes : 1;
    if constexpr (kHasVector<Lane, Indices...>) {
      Int offsets;
      if constexpr (kOwnLanes) offsets = Int(lane.number * kLanes) + Int::iota();
      if constexpr (!kOwnLanes) offsets = Int(lane);
      Mask inside = is_below(offsets, lanes);
      ((inside &= is_below(Int(indices), next_size())), ...);
      offsets += line(Int(int64_t(0)), indices...);
      return gather_at<V, kDtypeOf<V>>(reinterpret_cast<const char*>(data), offsets, inside, {});
    } else {
      const bool inside = (... && (uint64_t(indices) < uint64_t(next_size())));
      if constexpr (kOwnLanes) {
        return inside ? load(lane, indices...) : V(T(0));
      } else {
        return inside && uint64_t(lane) < uint64_t(lanes)
                   ? data[line(int64_t(0), indices...) + lane]
                   : T(0);
      }
    }
  }
};

// A place in a tensor, from which indices count. Out of range it reads as 0.
template <class T, Dtype kDtype, bool kHasLanes>
struct IndexedPlace {
  const Operand& operand;
  int64_t offset, lane_stride;
  int lanes;

  template <class... Indices>
  OPMILL_INLINE auto load(Indices... indices) const {
    const Dtype dtype = known<kDtype>(operand.dtype);
    if constexpr (kHasLanes || kHasVector<Indices...>) {
      const Int all[] = {Int(indices)...};
      const char* const at = operand.data + offset * item_size(dtype);
      return gather_lanes<VectorOf<T>, kDtype>(operand, at, lane_stride, lanes, all);
    } else {
      int64_t found = offset;
      int axis = 0;
      const int64_t each[] = {indices...};
      for (const int64_t index : each) {
        if (!operand.present || uint64_t(index) >= uint64_t(operand.index_size[axis])) return T(0);
        found += index * operand.index_stride[axis++];
      }
      return load_as<T>(operand.data + found * item_size(dtype), dtype);
    }
  }
};

template <class T, Dtype kDtype, unsigned kLoops, int kLanesLoop, class Plan>
struct IndexedView {
  const Plan& plan;
  const Operand& operand;
  int64_t offset;

  template <class... Positions>
  OPMILL_INLINE IndexedPlace<T, kDtype, true> at(Masked i, Positions... positions) const {
    const int64_t stride = operand.stride[plan.ends[kLanesLoop] - 1];
    return {operand, at(positions...).offset + i.number * kLanes * stride, stride, i.lanes};
  }
  template <class... Positions>
  OPMILL_INLINE IndexedPlace<T, kDtype, false> at(Positions... positions) const {
    const int64_t along = plan.template along<kLoops, kLanesLoop>(operand, positions...);
    return {operand, offset + along, 0, kLanes};
  }
};

}  // namespace opmill::cpu
