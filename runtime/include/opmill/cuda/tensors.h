// A kernel's tensors. A specialised instance knows the dtype, the presence and the innermost stride
// of each when it is compiled. A general instance reads them from the operand.
#pragma once

#include "opmill/cuda/packs.h"

namespace opmill::cuda {

template <class V>
OPMILL_DEVICE void assume_kind(Dtype dtype) {
  const bool is_float = dtype >= Dtype::Float8E4M3;
  if (is_float != kFloating<V> || (dtype == Dtype::Bool) != kSame<V, bool>) __builtin_unreachable();
}

template <class V>
OPMILL_OUT_OF_LINE V load_any_dtype(const char* data, Dtype dtype, int64_t offset) {
  assume_kind<V>(dtype);
  return load_as<V>(data + offset * item_size(dtype), dtype);
}

template <class V>
OPMILL_OUT_OF_LINE void store_any_dtype(char* data, Dtype dtype, int64_t offset, V value) {
  assume_kind<V>(dtype);
  store_as(data + offset * item_size(dtype), dtype, value);
}

// Where the thread's row lies in one operand. Offsets count elements.
template <class Tile, int kOperand>
class Offsets {
 public:
  using Index = typename Tile::Index;

  OPMILL_DEVICE explicit Offsets(const Tile& tile) : operand_(tile.operands[kOperand]) {
    const Index kept = Index(operand_.stride[0]), looped = Index(operand_.stride[tile.grid.kept_dims]);
    step_ = kStride == Stride::Any ? (Tile::kAcross ? kept : looped) : Index(kStride == Stride::One);
    row_ = tile.row.offset(kOperand, Tile::kAcross ? step_ : kept);
    stride_ = Tile::kAcross ? looped : step_;
  }

 protected:
  static constexpr Stride kStride = Tile::key_of(kOperand).stride;

  // Of element k of a pack.
  template <class Place>
  OPMILL_DEVICE Index offset(const Place& at, int k = 0) const {
    return row_ + at.offset(kOperand, stride_) + k * step_;
  }

  const Operand& operand_;

 private:
  Index row_;
  Index stride_;
  Index step_;
};

// The row-major position along some axes. It is an operand with strides and no memory.
template <class Tile, int kOperand>
class Position : public Offsets<Tile, kOperand> {
 public:
  using Offsets<Tile, kOperand>::Offsets;

  template <class Place>
  OPMILL_DEVICE int64_t operator()(const Place& at, int k) const {
    return int64_t(this->offset(at, k));
  }
};

// An absent tensor reads as 0, and a store to it does nothing.
template <class Tile, class V, int kOperand>
class Tensor : public Offsets<Tile, kOperand> {
  using Base = Offsets<Tile, kOperand>;
  using Base::kStride;
  using Base::offset;
  using Base::operand_;

  static constexpr bool kGeneral = Tile::kGeneral;
  static constexpr bool kPresent = Tile::key_of(kOperand).present;
  static constexpr Dtype kDtype = kGeneral ? kNative<V> : Tile::key_of(kOperand).dtype;
  using Element = Bits<item_size(kDtype)>;

  template <int kCount>
  using Loaded = cuda::Pack<V, kDtype, kStride == Stride::Zero ? 1 : kCount>;

 public:
  using Base::Base;
  using Pack = Loaded<Tile::kWidth>;

  OPMILL_DEVICE bool present() const { return kGeneral ? operand_.present : kPresent; }
  OPMILL_DEVICE Dtype dtype() const { return kGeneral ? operand_.dtype : kDtype; }

  template <class Place>
  OPMILL_DEVICE Loaded<Place::kWidth> load(const Place& at) const {
    Loaded<Place::kWidth> pack{};
    if constexpr (kGeneral) {
      pack.set(0, encode<kDtype>(load_element(offset(at))));
    } else if constexpr (kPresent && kStride != Stride::Any) {
      pack = pack.load(data() + offset(at));
    } else if constexpr (kPresent) {
#pragma unroll
      for (int k = 0; k < Place::kWidth; ++k) pack.set(k, data()[offset(at, k)]);
    }
    return pack;
  }

  template <class Place>
  OPMILL_DEVICE void store(const Place& at, const V (&values)[Place::kWidth]) const {
    if constexpr (kPresent && kStride == Stride::One) {
      Loaded<Place::kWidth>::of(values).store(data() + offset(at));
    } else {
#pragma unroll
      for (int k = 0; k < Place::kWidth; ++k) store_element(offset(at, k), values[k]);
    }
  }

  OPMILL_DEVICE V load_element(int64_t offset) const {
    if (!present()) return V(0);
    if constexpr (kGeneral) {
      return load_any_dtype<V>(operand_.data, operand_.dtype, offset);
    } else {
      return decode<V, kDtype>(data()[offset]);
    }
  }

  OPMILL_DEVICE void store_element(int64_t offset, V value) const {
    if (!present()) return;
    if constexpr (kGeneral) {
      store_any_dtype(operand_.data, operand_.dtype, offset, value);
    } else {
      data()[offset] = encode<kDtype>(value);
    }
  }

  // These two reach computed positions. Out of range, they touch no memory.
  template <class Place, class... Indices>
  OPMILL_DEVICE V gather(const Place& at, int k, Indices... indices) const {
    int64_t found = offset(at, k);
    return find(found, indices...) ? load_element(found) : V(0);
  }

  // The tensor has the dtype of V.
  template <class Place, class... Indices>
  OPMILL_DEVICE void atomic_add(const Place& at, int k, V value, Indices... indices) const {
    using Number = Conditional<kFloating<V>, V, unsigned long long>;
    int64_t found = offset(at, k);
    if (!present() || !find(found, indices...)) return;
    atomicAdd(reinterpret_cast<Number*>(operand_.data) + found, Number(value));
  }

 private:
  OPMILL_DEVICE Element* data() const { return reinterpret_cast<Element*>(operand_.data); }

  template <class... Indices>
  OPMILL_DEVICE bool find(int64_t& offset, Indices... indices) const {
    int axis = 0;
    return (advance(offset, axis++, indices) && ...);
  }

  OPMILL_DEVICE bool advance(int64_t& offset, int axis, int64_t index) const {
    if (uint64_t(index) >= uint64_t(operand_.index_size[axis])) return false;
    offset += index * operand_.index_stride[axis];
    return true;
  }
};

}  // namespace opmill::cuda
