// What a generated call program asks of the host. No torch type appears here.
// runtime/ops/call.py is the same for fake tensors, as far as the launches.
#pragma once

#include "opmill/launch.h"
#include "opmill/op.h"
#include "opmill/sizes.h"

namespace opmill::program {

using Pattern = List<Part>;

// The dimensions of the call that a tensor has, outermost first.
struct Layout {
  Layout() {}

  Dims dims = 0;
  // Those that share a dimension of the tensor with the one before, and those that have size 1.
  Dims joined = 0;
  Dims ones = 0;
  int count = 0;
  int8_t order[kMaxRank];
};

struct Tensor {
  Tensor() {}

  int64_t size(int dim) const { return shape[dim < 0 ? rank + dim : dim]; }
  // Without the first `before` and the last `after`.
  Sizes sizes(int before = 0, int after = 0) const {
    return present ? Sizes{shape + before, rank - before - after} : Sizes();
  }

  bool present = false;
  Dtype dtype = Dtype::Float32;
  int rank = 0;
  const int64_t* shape = nullptr;
  const int64_t* strides = nullptr;
  Layout layout;
};

// A `Scalar` argument.
struct Number {
  double real = 0;
  int64_t integer = 0;
  bool is_integer = true;
  bool is_bool = false;
  bool is_complex = false;
};

inline bool is_real(const Number& number) { return !number.is_complex; }
inline bool is_real(const Maybe<Number>& number) { return is_real(number.value); }

// A `str` argument.
struct Text {
  template <size_t kSize>
  bool is(const char (&other)[kSize]) const {
    return size == kSize - 1 && (size == 0 || __builtin_memcmp(data, other, size) == 0);
  }

  const char* data = nullptr;
  size_t size = 0;
};

// A `Generator`, or an argument that places the results. The front heeds those.
struct Option {};

// What fills one `{}` of a message.
struct Shown {
  enum class Form : uint8_t { None, Bool, Int, Real, Text, Sizes, Dtype };

  Shown(bool flag) : form(Form::Bool), integer(flag) {}
  Shown(int value) : form(Form::Int), integer(value) {}
  Shown(int64_t value) : form(Form::Int), integer(value) {}
  Shown(double value) : form(Form::Real), real(value) {}
  Shown(Text text) : form(Form::Text), integer(text.size), data(text.data) {}
  Shown(Sizes sizes) : form(Form::Sizes), integer(sizes.count), data(sizes.data) {}
  Shown(Dtype dtype) : form(Form::Dtype), integer(int(dtype)) {}
  Shown(const Number& number) : integer(number.integer), real(number.real) {
    form = number.is_bool ? Form::Bool : number.is_integer ? Form::Int : Form::Real;
  }
  template <class T>
  Shown(const Maybe<T>& maybe) : Shown(maybe.value) {
    if (!maybe.present) form = Form::None;
  }

  Form form;
  int64_t integer = 0;
  double real = 0;
  const void* data = nullptr;
};

// The dtype of a new tensor. Kernels move the elements of an opaque one as bits.
struct Type {
  Type(Dtype dtype, bool opaque = false) : dtype(dtype), opaque(opaque) {}

  Dtype dtype;
  bool opaque;
};

struct Fixed {
  const Axis& axis;
  int position;
};

// The positions of `whole` from `start` on, seen as the axes `into`.
struct Cut {
  const Axis& whole;
  int64_t start;
  List<Dims> into;
};

// What a temporary holds before a stage updates it.
enum class Start : uint8_t { Zero, Lowest, Highest };

// One way in which a stage reaches a tensor. A position has no tensor.
struct Use {
  Tensor* tensor;
  Kind kind;
  Access access;
  List<Dims> axes;
  List<Fixed> fixed = {};
  List<Axis> indexed = {};
  List<Cut> cuts = {};
};

// A check of a value. With an axis, the value is an index into it.
struct Site {
  const char* message;
  const Axis* axis = nullptr;
  bool index_error = false;
};

// The loops of one of a stage's blocked CPU kernels. See codegen/passes/blocking.py.
struct Blocking {
  Dims lanes;
  Dims line = 0;
  List<Dims> inner = {};
  // The outer axes whose positions add to the same elements.
  Dims combined = 0;
  // The indexed axes whose index changes from lane to lane.
  Dims moved = 0;
  // The inner axes whose sizes enter the key, and an axis that must be short to suit it.
  Dims keyed = 0;
  Dims columns = 0;
  // The longest row that suits it, if there is a limit, and the fewest lanes.
  int longest = 0;
  int narrowest = 0;
  // Whether threads share the sum of a row.
  bool splits_rows = false;
};

struct Stage {
  // Its place in the op's kernel files.
  int number;
  List<Dims> kept;
  List<Dims> looped;
  // Whether a row has a result even if it is empty.
  bool reduces = false;
  // Whether `looped` must be walked in row-major order.
  bool in_order = false;
  // Whether it loops over one named axis, which is last in every pattern that holds it.
  bool loops_last_axis = false;
  // Whether its kernels take all strides from the launch, as those of a loop and a sort do.
  bool reads_strides = false;
  // See opmill/routine.h.
  bool is_routine = false;
  bool by_segments = false;
  // Whether its CUDA launches can wait for those of other positions: see opmill/cuda/members.h.
  bool defers = false;
  List<Use> operands = {};
  List<Uniform> uniforms = {};
  List<Site> sites = {};
  List<Blocking> blockings = {};
  // Bounds on the magnitudes of the integers that its CPU kernels would keep in 32 bits.
  List<double> magnitudes = {};
  // For a loop along an axis: its loops, as opmill/loop.h numbers them, and the kept axes whose
  // rows add to the same elements. For a routine: its loops, and the axes of its items.
  List<Dims> loops = {};
  Dims combined = 0;
};

constexpr uint64_t only_path(int index) { return uint64_t(1) << index; }

class Call {
 public:
  // The binding calls this with exactly the types that the program takes.
  template <class... Scalars>
  void run(Scalars... scalars) {
    reinterpret_cast<void (*)(Call&, Scalars...)>(op.program)(*this, scalars...);
  }

  Tensor& argument(int place) { return tensors_[place]; }
  Tensor& result(int place) { return tensors_[op.result(place)]; }
  Tensor& statistic(int place) { return tensors_[op.statistic(place)]; }
  Tensor& result_gradient(int place) { return tensors_[op.result_gradient(place)]; }
  Tensor& gradient(int argument) { return tensors_[op.gradient(argument)]; }
  Tensor& temporary(int place) { return tensors_[op.temporary(place)]; }

  // Each `{}` shows one of the values. The op's name and its arguments' shapes are added.
  [[noreturn]] virtual void fail(const char* message, List<Shown> values = {}) const = 0;
  [[noreturn]] virtual void fail_index(const char* message, List<Shown> values = {}) const = 0;
  [[noreturn]] virtual void fail_at(const Site& site, int64_t value) const = 0;

  // Each of these makes an axis. `broadcast` gives `...` anew, grown to hold `sizes`.
  virtual Axis axis(const char* name, int64_t size) = 0;
  virtual Axis axes(const char* name, Sizes sizes) = 0;
  virtual Axis broadcast(Sizes sizes) = 0;
  virtual Axis part(const char* name, Dims dims) = 0;
  // That of an `x[mask]` result. Only a backward knows its size.
  virtual Axis selection(const char* name, int result) = 0;

  // That of the partial sums of a Spread operand. Its launch decides the size.
  virtual Axis parts() = 0;

  // Sets the three dtypes below, from the arguments of the classes `float` and `param`.
  virtual void promote(List<const Tensor*> floats, List<const Tensor*> params) = 0;
  virtual Type dtype_of(const Tensor& argument) const = 0;
  // `value` as an element of that argument.
  virtual int64_t bits(const Tensor& argument, double value) const = 0;
  virtual int64_t bits(const Tensor& argument, int64_t value) const = 0;

  // Says along which axes the dimensions of an argument lie, one for one.
  virtual void place(Tensor& argument, Pattern pattern) = 0;
  // A new tensor has its dimensions in the memory order of `like`.
  virtual void declare(Tensor& tensor, Type type, Pattern pattern,
                       const Tensor* like = nullptr) = 0;

  // Allocates the declared results and statistics. False if the launches are not wanted.
  virtual bool begin_forward() { return false; }
  // Checks the given ones, and their gradients, against the declarations.
  virtual bool begin_backward() { return false; }
  // If it is wanted. The host sums it over what `argument` is broadcast along.
  virtual void allocate_gradient(const Tensor& /*argument*/, Pattern) {}
  // A declared temporary becomes `result` itself, if the two have one dtype.
  virtual void start(Tensor& /*temporary*/, Start, const Tensor* /*result*/ = nullptr) {}
  virtual bool is_separate(const Tensor& /*temporary*/) const { return true; }
  virtual bool runs_on_cpu() const { return false; }
  // Whether a stage along rows may also sum across them.
  virtual bool may_spread() const { return false; }
  virtual int64_t stride(const Tensor& tensor, const Axis& axis) const = 0;
  // A temporary gets its memory at its first launch.
  virtual void launch(const Stage&) {}

  const table::Op& op;
  int path_index = 0;
  // With symbolic sizes a program runs no check. It only sets the paths that its scalars allow.
  bool reads_sizes = true;
  uint64_t possible_paths = 1;
  // Whether such a stage has run. On a GPU it does nothing if its registers cannot hold a row.
  bool has_spread = false;
  Dtype float_dtype = Dtype::Float32;
  Dtype acc_dtype = Dtype::Float32;
  // What kernels compute floats in: `acc_dtype`, unless they move wider elements.
  Dtype compute_dtype = Dtype::Float32;

 protected:
  explicit Call(const table::Op& op) : op(op) {}
  ~Call() = default;

  Tensor* tensors_ = nullptr;
};

}  // namespace opmill::program
