// A kernel's tensors. A specialised instance knows the dtype, the presence and the innermost stride
// of each when it is compiled. A general instance reads them from the operand.
#pragma once

#include "opmill/cuda/packs.h"
#include "opmill/cuda/roles.h"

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

  OPMILL_DEVICE explicit Offsets(const Tile& tile)
      : grid_(tile.grid), operand_(tile.operands[kOperand]), data_(tile.data_of(kOperand)) {
    const Index kept = Index(operand_.stride[slot_of(Side::Kept, 0)]);
    const Index looped = Index(operand_.stride[slot_of(Side::Looped, 0)]);
    step_ =
        kStride == Stride::Any ? (Tile::kAcross ? kept : looped) : Index(kStride == Stride::One);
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

  const Grid& grid_;
  const Operand& operand_;
  char* const& data_;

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
    // A whole pack starts at a multiple of its width. Knowing that, its elements share a draw.
    if constexpr (Tile::kForm == Form::Packed && Offsets<Tile, kOperand>::kStride == Stride::One)
      return int64_t(this->offset(at) / Place::kWidth * Place::kWidth | k);
    return int64_t(this->offset(at, k));
  }
};

// The index for element k of a pack, from one for each row or one for all.
template <int kRows>
OPMILL_DEVICE int64_t index_for(const Rows<int64_t, kRows>& indices, int k) {
  return indices.rows[k % kRows];
}
OPMILL_DEVICE int64_t index_for(int64_t index, int) { return index; }

// An absent tensor reads as 0, and a store to it does nothing.
template <class Tile, class V, int kOperand>
class Tensor : public Offsets<Tile, kOperand> {
  using Base = Offsets<Tile, kOperand>;

 protected:
  using Base::kStride;
  using Base::offset;
  using Base::operand_;

  static constexpr Role kRole = Tile::role_of(kOperand);
  static constexpr bool kGeneral = Tile::kGeneral;
  static constexpr bool kPresent = Tile::key_of(kOperand).present;
  static constexpr Dtype kDtype = kGeneral ? kNative<V> : Tile::key_of(kOperand).dtype;
  using Element = Bits<item_size(kDtype)>;

 public:
  using Base::Base;
  static constexpr int kWidth = Tile::kWidth;
  static constexpr int kUnroll = Tile::kUnroll;

  template <int kCount>
  using Loaded = Pack<V, kDtype, kStride == Stride::Zero && !kRole.gathered ? 1 : kCount>;

  OPMILL_DEVICE bool present() const { return kGeneral ? operand_.present : kPresent; }
  OPMILL_DEVICE Dtype dtype() const { return kGeneral ? operand_.dtype : kDtype; }

  // Any `indices` are values of the row. Out of range, they touch no memory.
  template <class Place, class... Indices>
  OPMILL_DEVICE Loaded<Place::kWidth> load(const Place& at, const Indices&... indices) const {
    constexpr bool kOnePlace = sizeof...(Indices) == 0 || Tile::kRows == 1;
    constexpr bool kBroadcast = kStride == Stride::Zero && !kRole.gathered;
    constexpr bool kAligned = Tile::kForm != Form::Peeled || (kRole.large && !kRole.gathered);
    Loaded<Place::kWidth> pack{};
    if constexpr (!kGeneral && !kPresent) {
      return pack;
    } else if constexpr (kStride == Stride::One && kOnePlace && kAligned) {
      int64_t found = offset(at);
      if (find(found, index_for(indices, 0)...)) pack = pack.load(data() + found);
    } else {
#pragma unroll
      for (int k = 0; k < (kBroadcast ? 1 : Place::kWidth); ++k) {
        // Constant distances become part of the instructions.
        int64_t found = kStride == Stride::One ? int64_t(offset(at)) + k : offset(at, k);
        if (find(found, index_for(indices, k)...)) pack.set(k, load_bits(found));
      }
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
      return load_any_dtype<V>(this->data_, operand_.dtype, offset);
    } else {
      return decode<V, kDtype>(data()[offset]);
    }
  }

  OPMILL_DEVICE void store_element(int64_t offset, V value) const {
    if (!present()) return;
    if constexpr (kGeneral) {
      store_any_dtype(this->data_, operand_.dtype, offset, value);
    } else {
      data()[offset] = encode<kDtype>(value);
    }
  }

  // At computed positions. Out of range, it touches no memory.
  template <class Place, class... Indices>
  OPMILL_DEVICE V gather(const Place& at, int k, Indices... indices) const {
    int64_t found = offset(at, k);
    return find(found, indices...) ? load_element(found) : V(0);
  }

  // The same. If the pack's elements share the indices, the compiler makes their loads one.
  template <class Place, class... Indices>
  OPMILL_DEVICE V gather_together(const Place& at, int k, Indices... indices) const {
    if constexpr (Tile::shares_indices() && kStride == Stride::One) {
      int64_t found = offset(at);
      Loaded<Place::kWidth> pack{};
      if (kPresent && find(found, indices...)) pack = pack.load(data() + found);
      return pack[k];
    } else {
      return gather(at, k, indices...);
    }
  }

 protected:
  OPMILL_DEVICE Element* data() const { return reinterpret_cast<Element*>(this->data_); }

  OPMILL_DEVICE Element load_bits(int64_t offset) const {
    if constexpr (kGeneral) {
      return encode<kDtype>(load_element(offset));
    } else {
      return data()[offset];
    }
  }

  template <class... Indices>
  OPMILL_DEVICE bool find([[maybe_unused]] int64_t& offset, Indices... indices) const {
    [[maybe_unused]] int axis = 0;
    return (advance(offset, axis++, indices) && ...);
  }

  OPMILL_DEVICE bool advance(int64_t& offset, int axis, int64_t index) const {
    if (uint64_t(index) >= uint64_t(operand_.index_size[axis])) return false;
    offset += index * operand_.index_stride[axis];
    return true;
  }
};

// Operands of one tensor whose elements take turns, as the halves of pairs do. They move as one
// pack, in which member m of element k is at k * kMembers + m.
template <class Tile, class V, int kFirst, int... kOthers>
class Interleaved : public Tensor<Tile, V, kFirst> {
  using Base = Tensor<Tile, V, kFirst>;
  static constexpr int kMembers = 1 + sizeof...(kOthers);

 public:
  template <int kCount>
  using Loaded = Pack<V, Base::kDtype, kCount * kMembers>;

  OPMILL_DEVICE explicit Interleaved(const Tile& tile)
      : Base(tile), second_(tile.data_of(first_of(kOthers...))) {}

  template <class Place>
  OPMILL_DEVICE Loaded<Place::kWidth> load(const Place& at) const {
    Loaded<Place::kWidth> pack{};
    if (!this->present()) return pack;
    if constexpr (Tile::kForm == Form::Packed) {
      pack = pack.load(this->data() + this->offset(at));
    } else {
#pragma unroll
      for (int m = 0; m < kMembers; ++m) pack.set(m, this->load_bits(offset_of(at, m)));
    }
    return pack;
  }

  template <class Place>
  OPMILL_DEVICE void store(const Place& at, const V (&values)[Place::kWidth * kMembers]) const {
    if constexpr (Tile::kForm == Form::Narrow) {
#pragma unroll
      for (int m = 0; m < kMembers; ++m) this->store_element(offset_of(at, m), values[m]);
    } else if constexpr (Base::kPresent) {
      Loaded<Place::kWidth>::of(values).store(this->data() + this->offset(at));
    }
  }

 private:
  // The members are the same distance apart, whatever it is.
  template <class Place>
  OPMILL_DEVICE int64_t offset_of(const Place& at, int member) const {
    const int64_t bytes = second_ - this->data_;
    return int64_t(this->offset(at)) + member * (bytes / item_size(this->dtype()));
  }

  template <class... Rest>
  static OPMILL_DEVICE constexpr int first_of(int first, Rest...) {
    return first;
  }

  char* const& second_;
};

}  // namespace opmill::cuda
