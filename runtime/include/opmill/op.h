// An op as data: its patterns, checks and stages. The host in runtime/host/ runs it.
//
// Axes and arguments are numbered, and a set of them is a bit mask. Tensors are numbered in
// the order: arguments, results, statistics, the results' gradients, the arguments' gradients
// (a number for every argument), temporaries.
#pragma once

#include "opmill/launch.h"
#include "opmill/list.h"

namespace opmill {

constexpr int kMaxAxes = 64;
constexpr int kMaxArguments = 64;
constexpr int kMaxSelectors = 5;
constexpr int kNone = -1;

// What the uniform expressions of a call read.
class Values {
 public:
  int64_t integer(int argument) const { return scalars_[argument].integer; }
  double real(int argument) const { return scalars_[argument].real; }
  // Whether a Scalar is an integer, or absent.
  virtual bool is_integer(int argument) const = 0;
  // Whether the `...` of these arguments is that of all.
  virtual bool is_whole(List<int> arguments) const = 0;
  int64_t size(int axis) const { return sizes_[axis]; }
  virtual bool present(int tensor) const = 0;
  virtual bool text_is(int argument, const char* text, size_t length) const = 0;
  // A Dtype where there is one; else a number that only equal dtypes share.
  virtual int64_t dtype(int argument) const = 0;
  // `value` as an element of that argument.
  virtual int64_t bits(int argument, double value) const = 0;
  virtual int64_t bits(int argument, int64_t value) const = 0;
  virtual bool is_separate(int temporary) const = 0;
  // Raises `message`, or, with an axis, that `value` is out of its range.
  [[noreturn]] virtual void refuse(const char* message, int axis, int64_t value) const = 0;

 protected:
  ~Values() = default;
  struct {
    int64_t integer;
    double real;
  } scalars_[kMaxArguments];
  int64_t sizes_[kMaxAxes];
};

namespace table {

enum class Form : uint8_t { One, Optional, Group, Star, Dots, Selected };

struct Axis {
  const char* name;
  Form form;
  // The selectors that pick this part of `...`, and no others.
  unsigned picked_by = 0;
};

// A part of `...` that a tensor has with size 1, but only within the `...` of these arguments.
struct Unit {
  int axis;
  List<int> within;
};

struct Item {
  Form form;
  List<int> axes;
  List<Unit> units = {};
};

enum class Class : uint8_t { Float, Param, Acc, Index, Any, Exact, Like };

struct Type {
  Class dtype_class;
  List<Item> pattern;
  // The Dtype of Exact, or the argument of Like.
  int which = 0;
  // The argument whose memory layout a new tensor takes.
  int layout = kNone;
};

enum class Scalar : uint8_t { Tensor, Int, SymInt, Float, Bool, Number, String, IntList };

struct Argument {
  const char* name;
  Scalar scalar;
  Type type = {};
  bool optional = false;
  bool written = false;
};

// An argument that picks axes, or else a literal. It counts in the `...` of the arguments
// `within`, or of all. One that picks the `held` dimensions has neither.
struct Selector {
  int argument;
  int literal;
  List<int> within = {};
  bool held = false;
};

struct Tie {
  int axis;
  uint64_t needs;
  int64_t (*size)(const Values&);
  const char* source;
};

// A failure shows the values of the `arguments` and `axes` that the condition reads.
struct Requirement {
  bool (*holds)(const Values&);
  const char* message;
  uint64_t arguments;
  uint64_t axes;
  bool index_error;
};

struct Fixed {
  int axis;
  int position;
};

struct Operand {
  int tensor;
  Kind kind;
  Access access;
  List<int> axes;
  List<Fixed> fixed = {};
  List<int> indexed = {};
};

struct Site {
  const char* message;
  int axis;
};

struct Stage {
  List<int> kept;
  List<int> looped;
  bool reduces;
  bool selects;
  List<Operand> operands;
  int uniform_count;
  // Fills in the uniforms, unless the stage is to be skipped.
  bool (*prepare)(const Values&, Uniform*);
  List<Site> sites;
};

struct Temporary {
  Type type;
  bool zeroed;
  int stands_for;
};

struct Program {
  List<int> stages;
  List<Temporary> temporaries;
  bool overwrites_safely;
  // Fused stages that the CPU runs instead, when the sizes suit and the rows are contiguous.
  List<int> shortcut = {};
  bool (*takes_shortcut)(const Values&) = nullptr;
};

struct Result {
  Type type;
  // The arguments that its gradient reaches.
  uint64_t sources;
  // Whether it comes out in float32 under autocast.
  bool widens;
};

// The arguments and results that the gradient of `argument` reads.
struct Gradient {
  int argument;
  uint64_t arguments;
  uint64_t results;
  // Its pattern, if the kernels sum over parts of `...` themselves.
  List<Item> narrowed = {};
};

struct Path {
  List<Requirement> requirements;
  List<Result> results;
  List<Type> statistics;
  uint64_t writes;
  List<Gradient> gradients;
  Program forward;
  Program backward;
};

struct Op {
  const char* space;
  const char* name;
  const char* overload;
  // The name in messages, and in the names of the private ops.
  const char* label;
  List<Argument> arguments;
  List<const char*> results;
  int statistics;
  uint64_t differentiable;
  bool wide;
  bool has_formula;
  const char* out_overload;
  bool in_place;
  List<Axis> axes;
  List<Selector> selectors;
  List<Tie> ties;
  List<Requirement> requirements;
  int (*path)(const Values&);
  // The paths that the scalars allow, whatever the sizes are.
  uint64_t (*possible_paths)(const Values&);
  List<Path> paths;
  List<Stage> stages;
  // The written arguments whose old values the private forward returns, after the statistics.
  uint64_t old_values = 0;

  int result(int place) const { return count(arguments) + place; }
  int statistic(int place) const { return result(count(results)) + place; }
  int result_gradient(int place) const { return statistic(statistics) + place; }
  int gradient(int argument) const { return result_gradient(count(results)) + argument; }
  int temporary(int place) const { return gradient(count(arguments)) + place; }
};

}  // namespace table
}  // namespace opmill
