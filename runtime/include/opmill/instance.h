// What a stage's kernels may know when they are compiled.
//
// A generated kernel file defines each stage as a template over an *instance*, a type whose
// `key` is a constant. It ends by listing them:
//
//   #define OPMILL_STAGES(stage) stage(forward_0) stage(backward_0)
//   #include "opmill/exports.h"
#pragma once

#include "opmill/launch.h"

namespace opmill {

// A stage with more operands runs in its general instance.
constexpr int kMaxKeyedOperands = 64;
// The longest row whose length enters a key.
constexpr int kMaxShortLength = 8;
constexpr int kMaxInnerLoops = 4;

// In elements, along the first dimension of the inner side. Where it has size 1, any of these may
// be given.
enum class Stride : uint8_t { Any, Zero, One };

struct OperandKey {
  Dtype dtype = Dtype::Bool;
  Stride stride = Stride::Any;
  bool present = false;
};

// It holds no batch size, sequence length, address or number of dimensions.
struct Key {
  // A general instance knows only `wide`, and reads all else from its launch.
  bool general = true;
  // Whether floats compute in double.
  bool wide = false;
  // Whether the number of elements, every operand's largest offset, and on the CPU each integer
  // that the generator has narrowed, is below 2^31.
  bool fits_32_bits = false;
  Side inner = Side::Looped;
  // The length of a row, if that is a short innermost axis; else 0.
  uint8_t length = 0;
  // From 1 on, which of the stage's blocked CPU kernels it is. Strides then go along its lanes.
  uint8_t blocking = 0;
  // The sizes of that kernel's inner loops, where they are short and no batch; else 0.
  uint8_t loops[kMaxInnerLoops] = {};
  OperandKey operands[kMaxKeyedOperands] = {};
};

// Stands for a dtype that is only known at run time.
constexpr Dtype kAnyDtype = Dtype(255);

template <class Instance, int kOperand>
constexpr Dtype kOperandDtype =
    Instance::key.general ? kAnyDtype : Instance::key.operands[kOperand % kMaxKeyedOperands].dtype;

template <bool kWide>
struct General {
  static constexpr Key key = {true, kWide};
};

}  // namespace opmill
