// Loads and stores of one vector, for any dtype, stride and number of live lanes.
//
// V is a Vec or Bool. `dtype` counts only where kDtype is kAnyDtype. No
// function here touches the memory of a dead lane.
#pragma once

#include "opmill/cpu/layout.h"

namespace opmill::cpu {

// The dtype that V holds.
template <class V>
constexpr Dtype kDtypeOf = std::is_same_v<V, Bool>           ? Dtype::Bool
                           : std::is_same_v<V, Int>          ? Dtype::Int64
                           : std::is_same_v<V, Vec<int32_t>> ? Dtype::Int32
                           : sizeof(ElementOf<V>) == 4       ? Dtype::Float32
                                                             : Dtype::Float64;

// Whether V is one register of 32-bit words, which shuffles can move.
template <class V>
constexpr bool kShuffles = kDtypeOf<V> == Dtype::Float32 || kDtypeOf<V> == Dtype::Int32;

template <class V>
OPMILL_INLINE isa::F32 words_of(V value) {
  return isa::F32(value.raw);
}
template <class V>
OPMILL_INLINE V from_words(isa::F32 words) {
  return V(decltype(V::raw)(words));
}

template <class V>
OPMILL_INLINE constexpr bool holds(Dtype dtype) {
  return dtype == kDtypeOf<V> || (dtype == Dtype::Bits32 && kDtypeOf<V> == Dtype::Float32) ||
         (dtype == Dtype::Bits64 && kDtypeOf<V> == Dtype::Float64);
}

template <Dtype kDtype>
OPMILL_INLINE constexpr Dtype known(Dtype dtype) {
  return kDtype == kAnyDtype ? dtype : kDtype;
}

// The type that V::load and V::store take for the dtype, or void.
template <class V, Dtype kDtype>
auto stored_as() {
  constexpr bool kFloat = kDtypeOf<V> == Dtype::Float32;
  constexpr bool kInt = kDtypeOf<V> == Dtype::Int64 || kDtypeOf<V> == Dtype::Int32;
  if constexpr (holds<V>(kDtype)) return ElementOf<V>();
  if constexpr (kInt && kDtype == Dtype::Int64) return int64_t();
  if constexpr (kFloat && kDtype == Dtype::BFloat16) return BFloat16();
  if constexpr (kFloat && kDtype == Dtype::Float16) return Half();
  if constexpr (kFloat && kDtype == Dtype::Float8E4M3) return Float8E4M3();
  if constexpr (kFloat && kDtype == Dtype::Float8E5M2) return Float8E5M2();
  if constexpr (kFloat && kDtype == Dtype::Float8E8M0) return Float8E8M0();
  if constexpr (kInt && kDtype == Dtype::Int32) return int32_t();
  if constexpr (kInt && kDtype == Dtype::UInt32) return uint32_t();
  if constexpr (kInt && kDtype == Dtype::UInt16) return uint16_t();
  if constexpr (kInt && kDtype == Dtype::Int16) return int16_t();
  if constexpr (kInt && kDtype == Dtype::Int8) return int8_t();
  if constexpr (kInt && kDtype == Dtype::UInt8) return uint8_t();
}

template <class T>
[[gnu::noinline]] void load_each(T* values, const char* at, Dtype dtype, int count) {
  for (int n = 0; n < count; ++n) values[n] = load_as<T>(at + n * item_size(dtype), dtype);
}

template <class T>
[[gnu::noinline]] void store_each(const T* values, char* at, Dtype dtype) {
  for (int n = 0; n < kLanes; ++n) store_as(at + n * item_size(dtype), dtype, values[n]);
}

template <class V, Dtype kDtype>
OPMILL_INLINE V load_whole(const char* at, Dtype dtype = kDtype) {
  using Stored = decltype(stored_as<V, kDtype>());
  constexpr bool kFloat = kDtypeOf<V> == Dtype::Float32;
  if constexpr (!std::is_void_v<Stored>) {
    return V::load(reinterpret_cast<const Stored*>(at));
  } else if constexpr (kFloat && kDtype == Dtype::Bits16) {
    return V(isa::F32(isa::extend(isa::load<isa::Bits16>(at))));
  } else if constexpr (kFloat && kDtype == Dtype::Bits8) {
    return V(isa::F32(isa::load_bytes(at)));
  } else {
    if (holds<V>(dtype)) return V::load(reinterpret_cast<const ElementOf<V>*>(at));
    if constexpr (kFloat) {
      if (dtype == Dtype::BFloat16) return load_whole<V, Dtype::BFloat16>(at);
      if (dtype == Dtype::Float16) return load_whole<V, Dtype::Float16>(at);
    }
    ElementOf<V> values[kLanes];
    load_each(values, at, dtype, kLanes);
    return V::load(values);
  }
}

template <class V, Dtype kDtype>
OPMILL_INLINE void store_whole(V value, char* at, Dtype dtype = kDtype) {
  using Stored = decltype(stored_as<V, kDtype>());
  constexpr bool kFloat = kDtypeOf<V> == Dtype::Float32;
  if constexpr (!std::is_void_v<Stored>) {
    value.store(reinterpret_cast<Stored*>(at));
  } else if constexpr (kFloat && kDtype == Dtype::Bits16) {
    isa::store(at, isa::pack(isa::U32(value.raw) & 0xffff));
  } else if constexpr (kFloat && kDtype == Dtype::Bits8) {
    isa::store_bytes(at, isa::U32(value.raw) & 0xff);
  } else {
    if (holds<V>(dtype)) return value.store(reinterpret_cast<ElementOf<V>*>(at));
    if constexpr (kFloat) {
      if (dtype == Dtype::BFloat16) return store_whole<V, Dtype::BFloat16>(value, at);
      if (dtype == Dtype::Float16) return store_whole<V, Dtype::Float16>(value, at);
    }
    ElementOf<V> values[kLanes];
    value.store(values);
    store_each(values, at, dtype);
  }
}

// One element in every lane.
template <class V, Dtype kDtype>
OPMILL_INLINE V load_same(const char* at, Dtype dtype = kDtype) {
  if constexpr (kDtypeOf<V> == Dtype::Float32 && item_size(kDtype) == 2) {
    using Halves = uint16_t __attribute__((vector_size(sizeof(isa::U32))));
    const Halves same = Halves{} + isa::load<uint16_t>(at);
    if constexpr (kDtype == Dtype::BFloat16) return V(isa::F32(isa::U32(same) << 16));
    return load_whole<V, kDtype>(reinterpret_cast<const char*>(&same));
  } else if constexpr (kDtype != kAnyDtype) {
    return V(load_as<ElementOf<V>>(at, kDtype));
  } else {
    ElementOf<V> value;
    load_each(&value, at, dtype, 1);
    return V(value);
  }
}

// Elements move as bits, whatever they are. visit() gets a value of that many bytes.
template <class Visit>
OPMILL_INLINE void with_size(int bytes, Visit visit) {
  if (bytes == 4) return visit(uint32_t());
  if (bytes == 2) return visit(uint16_t());
  return bytes == 8 ? visit(uint64_t()) : visit(uint8_t());
}

// A vector that is built in registers can be loaded again at once.
template <class Item, int... kLane>
OPMILL_INLINE void gather(char* to, const char* at, int64_t stride, isa::LaneList<kLane...>) {
  typedef Item Items __attribute__((vector_size(kLanes * sizeof(Item))));
  isa::store(to, Items{isa::load<Item>(at + kLane * stride * int64_t(sizeof(Item)))...});
}

template <class Item, int... kLane>
OPMILL_INLINE void scatter(char* at, int64_t stride, const char* from, isa::LaneList<kLane...>) {
  constexpr int64_t kBytes = sizeof(Item);
  (isa::store(at + kLane * stride * kBytes, isa::load<Item>(from + kLane * kBytes)), ...);
}

template <class V, Dtype kDtype>
[[gnu::noinline]] V load_strided(const char* at, Dtype dtype, int64_t stride, int lanes) {
  dtype = known<kDtype>(dtype);
  if (stride == 0) return load_same<V, kDtype>(at, dtype);
  alignas(64) char dense[kLanes * 8];
  if (stride != 1 || lanes < kLanes) {
    with_size(item_size(dtype), [&]<class Item>(Item) OPMILL_INLINE_LAMBDA {
      if constexpr (sizeof(Item) == 2 || sizeof(Item) == 4) {
        if (lanes == kLanes) return gather<Item>(dense, at, stride, isa::AllLanes());
      }
      __builtin_memset(dense, 0, kLanes * sizeof(Item));
      for (int64_t lane = 0; lane < lanes; ++lane)
        isa::store(dense + lane * sizeof(Item), isa::load<Item>(at + lane * stride * sizeof(Item)));
    });
    at = dense;
  }
  return load_whole<V, kDtype>(at, dtype);
}

template <class V, Dtype kDtype>
[[gnu::noinline]] void store_strided(V value, char* at, Dtype dtype, int64_t stride, int lanes) {
  dtype = known<kDtype>(dtype);
  alignas(64) char dense[kLanes * 8];
  const bool direct = stride == 1 && lanes == kLanes;
  store_whole<V, kDtype>(value, direct ? at : dense, dtype);
  if (direct) return;
  with_size(item_size(dtype), [&]<class Item>(Item) OPMILL_INLINE_LAMBDA {
    if (lanes == kLanes) return scatter<Item>(at, stride, dense, isa::AllLanes());
    for (int64_t lane = 0; lane < lanes; ++lane)
      isa::store(at + lane * stride * sizeof(Item), isa::load<Item>(dense + lane * sizeof(Item)));
  });
}

// Copies fewer than 2 * kMost bytes as two pieces that may overlap. A masked store is slower.
template <int kMost, int kLeast>
OPMILL_INLINE void copy_first(char* to, const char* from, int bytes) {
  if constexpr (kMost > kLeast) {
    if (bytes < kMost) return copy_first<kMost / 2, kLeast>(to, from, bytes);
    __builtin_memcpy(to + bytes - kMost, from + bytes - kMost, kMost);
  }
  __builtin_memcpy(to, from, kMost);
}

// The first `lanes` of contiguous elements.
template <class V, Dtype kDtype>
OPMILL_INLINE V load_first(const char* at, int lanes) {
#if OPMILL_LANES == 16
  char dense[kLanes * item_size(kDtype)];
  isa::load_where<item_size(kDtype)>((1u << lanes) - 1, dense, at);
  return load_whole<V, kDtype>(dense);
#else
  if (__builtin_expect(lanes == kLanes, true)) return load_whole<V, kDtype>(at);
  if constexpr (item_size(kDtype) == 4) {
    const auto words = Vec<float>::load_first(reinterpret_cast<const float*>(at), lanes);
    return load_whole<V, kDtype>(reinterpret_cast<const char*>(&words));
  }
#if OPMILL_LANES == 8
  if constexpr (item_size(kDtype) == 2) {
    const isa::Bits16 halves = isa::load_halves(at, lanes);
    return load_whole<V, kDtype>(reinterpret_cast<const char*>(&halves));
  }
#endif
  return load_strided<V, kDtype>(at, kDtype, 1, lanes);
#endif
}

template <class V, Dtype kDtype>
OPMILL_INLINE void store_first(V value, char* at, int lanes) {
#if OPMILL_LANES == 16
  char dense[kLanes * item_size(kDtype)];
  store_whole<V, kDtype>(value, dense);
  isa::store_where<item_size(kDtype)>((1u << lanes) - 1, at, dense);
#else
  if (__builtin_expect(lanes == kLanes, true)) return store_whole<V, kDtype>(value, at);
  char dense[kLanes * item_size(kDtype)];
  store_whole<V, kDtype>(value, dense);
  copy_first<sizeof dense / 2, item_size(kDtype)>(at, dense, lanes * item_size(kDtype));
#endif
}

// Stores the `chosen` of contiguous elements. The others may get their own bits again.
template <class V, Dtype kDtype>
OPMILL_INLINE void store_chosen(V value, char* at, Mask chosen) {
  constexpr int kBytes = item_size(kDtype);
  char dense[kLanes * kBytes];
  store_whole<V, kDtype>(value, dense);
#if OPMILL_LANES == 16
  isa::store_where<kBytes>(chosen.bits(), at, dense);
#else
  using Bits = Vec<std::conditional_t<kBytes == 8, double, float>>;
  constexpr Dtype kBits[] = {Dtype::Bits8, Dtype::Bits16, Dtype::Bits32, Dtype::Bits64};
  constexpr Dtype kOwn = kBits[__builtin_ctz(kBytes)];
  store_whole<Bits, kOwn>(
      math::where(chosen, load_whole<Bits, kOwn>(dense), load_whole<Bits, kOwn>(at)), at);
#endif
}

// These two ask at run time what kStride leaves open.
template <class V, Dtype kDtype, Stride kStride = Stride::Any>
OPMILL_INLINE V load_lanes(const char* at, Dtype dtype, int64_t stride, int lanes) {
  if constexpr (kDtype != kAnyDtype) {
    if (kStride == Stride::Zero) return load_same<V, kDtype>(at);
    if (kStride == Stride::One || stride == 1) return load_first<V, kDtype>(at, lanes);
  }
  return load_strided<V, kDtype>(at, dtype, stride, lanes);
}

template <class V, Dtype kDtype, Stride kStride = Stride::Any>
OPMILL_INLINE void store_lanes(V value, char* at, Dtype dtype, int64_t stride, int lanes) {
  if constexpr (kDtype != kAnyDtype) {
    if (kStride != Stride::Any || stride == 1) return store_first<V, kDtype>(value, at, lanes);
  }
  store_strided<V, kDtype>(value, at, dtype, stride, lanes);
}

}  // namespace opmill::cpu
