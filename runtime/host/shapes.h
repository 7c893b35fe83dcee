// Matches tensors to patterns, and turns axes into the dimensions that kernels walk.
// Nothing here knows torch.
#pragma once

#include <string>

#include "opmill/op.h"

namespace opmill::host {

// The dimensions of all of an op's axes together.
constexpr int kMaxRank = 64;

// A mistake in a call. The op's name is added where it becomes torch's error.
struct Refusal {
  std::string message;
  bool index_error = false;
};

struct View {
  bool present = false;
  int rank = 0;
  const int64_t* sizes = nullptr;
  const int64_t* strides = nullptr;
};

struct Picked {
  const char* name;
  const int64_t* dims;
  int count;
};

struct Shape {
  int rank = 0;
  int64_t sizes[kMaxRank];
  int64_t strides[kMaxRank];
};

// How a tensor holds a pattern. An argument decides for itself which `N?` it has; any other
// tensor has the axes that the call has.
struct Placed {
  View view;
  List<table::Item> pattern;
  bool is_argument;
};

struct Innermost;

std::string format_sizes(const int64_t* sizes, int rank);

class Shapes {
 public:
  // `axis_sizes` is the array that `values` reads.
  Shapes(const table::Op& op, const Values& values, int64_t* axis_sizes)
      : op_(op), values_(values), axis_sizes_(axis_sizes) {}

  // Takes a view for each argument, and what each selector picks. Throws Refusal.
  void bind(const View* arguments, const Picked* picked);
  void set_selected(int axis, int64_t size);

  // The sizes of a new tensor, with dense strides in the order of `source`'s. A gradient
  // names its `argument`. Returns whether the source told any order.
  bool shape_of(List<table::Item> pattern, const Placed* source, Shape& shape,
                const View* argument = nullptr) const;

  // Fills in the dimensions and strides of a launch whose operands have all else set.
  // Returns each operand's offset in `offsets`.
  void lay_out(const table::Stage& stage, const Placed* tensors, Launch& launch,
               int64_t* offsets) const;
  void find_innermost(const table::Stage& stage, const Placed* tensors, Innermost& found) const;
  int64_t product(List<int> axes) const;

  // The stride along each dimension of the call; 0 along those that the tensor lacks.
  void strides_of(const Placed& tensor, int64_t* strides) const;
  // Along the last dimension of `axis`.
  int64_t stride(const Placed& tensor, int axis) const {
    int64_t strides[kMaxRank];
    strides_of(tensor, strides);
    return dims_[axis] ? strides[63 - __builtin_clzll(dims_[axis])] : 0;
  }
  int rank() const { return rank_; }
  bool is_whole(List<int> arguments) const { return reach_of(arguments).held == dots_; }

 private:
  // The dimensions of `...` that some arguments have at all, and those they have at full size.
  struct Reach {
    uint64_t ranked = 0;
    uint64_t held = 0;
    bool present = false;
  };

  Reach reach_of(List<int> arguments) const;
  template <class Visit>
  void for_each_dim(const Placed& tensor, Visit visit) const;
  uint64_t dims_of(List<int> axes) const;
  uint64_t units_of(const table::Item& item) const;
  int list_dims(List<int> axes, int* dims) const;
  bool has(const table::Item& item) const;

  void number_dims();
  void pick(const Picked* picked);
  void match(int argument);
  void set_size(int dim, int64_t size, int argument, int axis);
  void solve();
  bool solve_group(int argument, const table::Item& group, int64_t total, bool last_chance);
  void apply(const table::Tie& tie);
  std::string describe(int argument) const;

  const table::Op& op_;
  const Values& values_;
  int64_t* axis_sizes_;
  const View* arguments_ = nullptr;
  int rank_ = 0;
  uint64_t dots_ = 0;
  uint64_t dims_[kMaxAxes];
  int64_t sizes_[kMaxRank];
  // The argument that each dimension's size came from.
  int8_t sources_[kMaxRank];
  // Dimensions whose size is known; and those that exist, beyond an absent `N?`.
  uint64_t known_ = 0;
  uint64_t real_ = 0;
};

}  // namespace opmill::host
