// Numbers a call's dimensions, and turns axes into the dimensions that kernels walk.
// Nothing here knows torch.
#pragma once

#include <string>
#include <vector>

#include "opmill/call.h"

namespace opmill::host {

using program::Axis;
using program::Blocking;
using program::Dims;
using program::kMaxRank;
using program::Layout;
using program::Pattern;
using program::Sizes;
using program::Stage;
using program::Tensor;
using program::Use;

constexpr int kNone = -1;

constexpr uint64_t bit(int place) { return uint64_t(1) << place; }
constexpr int lowest(uint64_t set) { return __builtin_ctzll(set); }

constexpr Dims union_of(List<Dims> axes) {
  Dims all = 0;
  for (const Dims dims : axes) all |= dims;
  return all;
}

// In row-major order. Returns how many there are.
inline int list_dims(List<Dims> axes, int* listed) {
  int count = 0;
  for (Dims dims : axes) {
    for (; dims; dims &= dims - 1) listed[count++] = lowest(dims);
  }
  return count;
}

// A mistake in a call. The op's name is added where it becomes torch's error.
struct Refusal {
  std::string message;
  bool index_error = false;
};

struct Shape {
  int rank = 0;
  int64_t sizes[kMaxRank];
  int64_t strides[kMaxRank];
};

// A row for each operand of a launch: its stride along each dimension of the call, and then the
// elements that it spans.
class StrideTable {
 public:
  static constexpr int kSpan = kMaxRank;

  explicit StrideTable(int operands)
      : operands_(operands),
        far_(operands > kFewOperands ? operands * kWidth : 0),
        rows_(far_.empty() ? nearby_ : far_.data()) {}
  StrideTable(const StrideTable&) = delete;

  int64_t* operator[](int operand) const { return rows_ + operand * kWidth; }

  // The largest operand that moves along both decides.
  bool is_inside(int a, int b) const;
  // Gives the launch one more dimension, which lies along `dim` or has size 1.
  void append(Launch& launch, int64_t size, int dim) const;
  // Whether `dim` goes on where the launch's last dimension ends, in every operand.
  bool continues(const Launch& launch, int dim) const;

 private:
  static constexpr int kWidth = kSpan + 1, kFewOperands = 16;

  const int operands_;
  int64_t nearby_[kFewOperands * kWidth];
  std::vector<int64_t> far_;
  int64_t* const rows_;
};

// A strided view, with a dimension for each of its axes.
struct PartOfTensor {
  Tensor tensor;
  Shape shape;
};

struct Innermost;

class Shapes : public program::Call {
 public:
  Axis axis(const char* name, int64_t size) final;
  Axis axes(const char* name, Sizes sizes) final;
  Axis broadcast(Sizes sizes) final;
  Axis part(const char* name, Dims dims) final;
  Axis parts() final;
  void place(Tensor& tensor, Pattern pattern) final;
  int64_t stride(const Tensor& tensor, const Axis& axis) const final;

 protected:
  using Call::Call;

  int64_t size_of(Dims dims) const;
  void set_size(Dims dim, int64_t size) { sizes_[lowest(dim)] = size; }
  // The stride along each dimension of the call; 0 along those that the tensor lacks.
  // With `keeps_ones`, one of size 1 has the stride that torch gave it.
  void strides_of(const Tensor* tensor, int64_t* strides, bool keeps_ones = false) const;
  bool same_strides(const Tensor& a, const Tensor& b) const;
  // The sizes of a new tensor, with dense strides in the order of `like`'s. Returns whether
  // that told any order.
  bool shape_of(const Layout& layout, const Tensor* like, Shape& shape) const;

  // Moves the operand to the start of the view, which `part` then holds.
  const Tensor* take_part(const Tensor& whole, const program::Cut& cut, PartOfTensor& part,
                          Operand& operand) const;

  // Fills the table, and the indexed axes of a launch whose operands have all else set.
  // `tensors` are null for the operands without strides.
  void tabulate(const Stage& stage, const Tensor* const* tensors, Launch& launch,
                StrideTable& table) const;
  // Fills in the dimensions and strides of the launch.
  void lay_out(const Stage& stage, const StrideTable& table, Launch& launch) const;
  // The same for the blocked kernel that suits the launch best, with what its key needs. False if
  // none does.
  bool lay_out_blocked(const Stage& stage, const Tensor* const* tensors, const StrideTable& table,
                       Launch& launch, Innermost& found) const;
  // The same for a loop along an axis. False if it has nothing to write.
  bool lay_out_loop(const Stage& stage, const StrideTable& table, Launch& launch) const;
  // The same for a routine. False if it has no row.
  bool lay_out_routine(const Stage& stage, const StrideTable& table, Launch& launch) const;
  void find_innermost(const Stage& stage, const Tensor* const* tensors, Innermost& found) const;

 private:
  void require_room(int dims) const;
  Dims of_size(Dims dims, int64_t size) const;
  // Gives the launch the innermost of `own`, grown by whichever of `others` go on where it ends.
  // Only those in `left` count, and they leave it.
  void take_dims(const StrideTable& table, Launch& launch, Dims& left, Dims own, Dims others) const;
  bool lay_out(const Stage& stage, const Blocking& blocking, const StrideTable& table,
               Launch& launch) const;

  // The named axes have the lowest dimensions, and `...` the highest.
  Dims named_ = 0;
  Dims dots_ = 0;
  Dims parts_ = 0;
  int64_t sizes_[kMaxRank];
};

}  // namespace opmill::host
