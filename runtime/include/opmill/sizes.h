// The helpers of a generated call program. runtime/ops/sizes.py has the same ones.
#pragma once

#include "opmill/dtype.h"
#include "opmill/list.h"

namespace opmill::program {

// The dimensions of all of an op's axes together.
constexpr int kMaxRank = 64;

// A set of a call's dimensions, as bits. Those of `...` are the highest, so that they line up
// from the right whatever their number.
using Dims = uint64_t;

constexpr int rank_of(Dims dims) { return __builtin_popcountll(dims); }

// The last `count` dimensions of `...`.
constexpr Dims last(int count) { return count > 0 ? ~Dims(0) << (kMaxRank - count) : 0; }

struct Sizes {
  const int64_t* data = nullptr;
  int count = 0;

  const int64_t* begin() const { return data; }
  const int64_t* end() const { return data + count; }
  int64_t from_right(int place) const { return data[count - 1 - place]; }
};

// An axis is unknown if only absent tensors have it. It then has no dimension, and size 1.
struct Axis {
  const char* name;
  bool known = false;
  Dims dims = 0;
  int64_t size = 1;
  Sizes sizes = {};

  operator Dims() const { return dims; }
};

inline Axis unknown(const char* name) { return {name}; }

// One place in a pattern: some dimensions, or a group of axes that share one.
struct Part {
  Part(const Axis& axis) : dims(axis.dims) {}
  Part(Dims dims, Dims ones = 0, List<Dims> group = {}) : dims(dims), ones(ones), group(group) {}

  Dims dims;
  Dims ones = 0;
  List<Dims> group = {};
};

inline Part merged(List<Dims> group) { return {0, 0, group}; }
inline Part only_if(bool condition, const Axis& axis) { return condition ? axis.dims : 0; }
// With the dimensions `ones` too, each of size 1.
inline Part with_ones(Dims dims, Dims ones) { return {dims | ones, ones}; }

// An argument that may be None. It then reads as zero.
template <class T>
struct Maybe {
  T value = {};
  bool present = false;
};

// The value of a `dim` argument. No dimension at all stands for every one.
struct Picks : Sizes {
  Picks(const int64_t& dim) : Sizes{&dim, 1} {}
  Picks(Sizes dims) : Sizes(dims) {}
  Picks(const Maybe<int64_t>& dim) : Sizes{&dim.value, dim.present} {}
  Picks(const Maybe<Sizes>& dims) : Sizes(dims.value) {}
};

constexpr int64_t larger(int64_t a, int64_t b) { return a > b ? a : b; }
constexpr bool is_zero(int64_t size) { return size == 0; }
constexpr bool divides(int64_t part, int64_t whole) { return (part ? whole % part : whole) == 0; }
constexpr int64_t quotient(int64_t whole, int64_t part) { return part ? whole / part : 0; }

// INT64_MAX stands for any larger product.
inline int64_t times(int64_t a, int64_t b) {
  return __builtin_mul_overflow(a, b, &a) ? INT64_MAX : a;
}

inline int64_t product(List<int64_t> sizes) {
  int64_t total = 1;
  for (const int64_t size : sizes) total = times(total, size);
  return total;
}

// The size of an axis that these sizes broadcast to, if they do.
inline int64_t stretched(List<int64_t> sizes) {
  for (const int64_t size : sizes) {
    if (size != 1) return size;
  }
  return 1;
}
constexpr bool stretches(int64_t size, int64_t to) { return size == 1 || size == to; }

inline bool equal(Sizes a, Sizes b) {
  bool same = a.count == b.count;
  for (int n = 0; same && n < a.count; ++n) same = a.data[n] == b.data[n];
  return same;
}

inline bool broadcasts(Sizes a, Sizes b) {
  for (int n = 0; n < a.count && n < b.count; ++n) {
    const int64_t own = a.from_right(n), other = b.from_right(n);
    if (own != other && own != 1 && other != 1) return false;
  }
  return true;
}

// The dimensions of `...` that one of these shapes has.
inline Dims spanned(List<Sizes> shapes) {
  Dims dims = 0;
  for (const Sizes sizes : shapes) dims |= last(sizes.count);
  return dims;
}

// Those that one of them has at full size.
inline Dims held(const Axis& dots, List<Sizes> shapes) {
  Dims dims = 0;
  for (const Sizes sizes : shapes) {
    for (int n = 0; n < sizes.count; ++n) {
      if (sizes.from_right(n) == dots.sizes.from_right(n)) dims |= last(n + 1) ^ last(n);
    }
  }
  return dims;
}

// As in torch, a 0-d tensor takes the `dim`s of a 1-d one.
constexpr int64_t dim_limit(Dims among) { return larger(rank_of(among), 1); }

inline bool in_range(Picks picks, Dims among) {
  for (const int64_t dim : picks) {
    if (dim < -dim_limit(among) || dim >= dim_limit(among)) return false;
  }
  return true;
}

inline Dims pick(Picks picks, Dims among) {
  Dims dims = picks.count ? 0 : among;
  for (const int64_t dim : picks) {
    dims |= Dims(1) << (kMaxRank + dim - (dim < 0 ? 0 : dim_limit(among)));
  }
  return dims & among;
}

inline bool distinct(Picks picks, Dims among) {
  return picks.count < 2 || rank_of(pick(picks, among)) == picks.count;
}

// A dtype of torch that kernels do not compute on is one of these, plus its own number.
constexpr int kOtherDtypes = 64, kQuantizedDtypes = 160;

constexpr bool is_float(Dtype dtype) { return dtype >= Dtype::Float16 && dtype <= Dtype::Float64; }
constexpr bool is_index(Dtype dtype) { return dtype == Dtype::Int32 || dtype == Dtype::Int64; }
constexpr bool is_quantized(Dtype dtype) { return int(dtype) >= kQuantizedDtypes; }

inline bool is_among(Dtype dtype, List<Dtype> dtypes) {
  for (const Dtype each : dtypes) {
    if (each == dtype) return true;
  }
  return false;
}

// Of a `ScalarType` argument.
constexpr Dtype picked_dtype(Dtype dtype) { return dtype; }
constexpr Dtype picked_dtype(Maybe<Dtype> dtype) { return dtype.value; }
template <class Given>
constexpr bool is_storable(Given dtype) {
  return int(picked_dtype(dtype)) < kOtherDtypes;
}

// A `float[]`, and the first 64 items of a `bool[]`.
struct Reals {
  const double* data = nullptr;
  int count = 0;
};
struct Flags {
  uint64_t bits = 0;
  int count = 0;
};

inline int64_t item_at(Sizes list, int place) { return list.data[place]; }
inline double item_at(Reals list, int place) { return list.data[place]; }
inline bool item_at(Flags list, int place) { return place < 64 && (list.bits >> place & 1); }

template <class Items>
int64_t length_of(const Items& list) {
  return list.count;
}
template <class Items>
int64_t length_of(const Maybe<Items>& list) {
  return list.value.count;
}

// A place below 0 counts from the end. Past either end an item is 0.
template <class Items>
auto item_of(const Items& list, int place) {
  const int at = place < 0 ? list.count + place : place;
  return at >= 0 && at < list.count ? item_at(list, at) : decltype(item_at(list, at))();
}
template <class Items>
auto item_of(const Maybe<Items>& list, int place) {
  return item_of(list.value, place);
}

inline Sizes as_sizes(Sizes sizes) { return sizes; }
inline bool is_shape(Sizes sizes) {
  for (const int64_t size : sizes) {
    if (size < 0) return false;
  }
  return true;
}

}  // namespace opmill::program
