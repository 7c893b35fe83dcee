// What a CPU kernel knows when it is compiled: its stage's schedule, and its instance's key.
#pragma once

#include <type_traits>

#include "opmill/instance.h"
#include "opmill/math.h"

namespace opmill::cpu {

using Int = Vec<int64_t>;
using Bool = Mask;
template <class Instance>
using RealOf = std::conditional_t<Instance::key.wide, double, float>;
// For the integers that codegen/passes/small_integers.py finds to fit 32 bits.
template <class Instance>
using SmallOf = std::conditional_t<Instance::key.fits_32_bits, Vec<int32_t>, Int>;
template <class V>
using ElementOf = decltype(V()[0]);

constexpr int64_t min(int64_t a, int64_t b) { return a < b ? a : b; }
constexpr int64_t max(int64_t a, int64_t b) { return a < b ? b : a; }
constexpr int64_t clamp(int64_t x, int64_t low, int64_t high) { return max(low, min(x, high)); }
constexpr int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }

OPMILL_INLINE Mask first_lanes(int count) { return Vec<int32_t>::iota() < count; }

// Where the lanes of a vector lie: along one row, or across neighbouring rows if those are
// contiguous in memory.
enum class Lanes : uint8_t { Innermost, AlongRows };

// The part of codegen/passes/schedule_cpu.py's Schedule that the run-time choices depend on.
struct Schedule {
  Lanes lanes = Lanes::Innermost;
  int passes = 1;
  // Roughly, the vector instructions for one element in all passes.
  int cost = 0;
  // The values of an element that one pass leaves for a later one.
  int remembered = 0;
  // Whether any dimension can stand for rows, since nothing is combined along one.
  bool pointwise = false;
  // Whether the elements of a row must be visited in row-major order.
  bool in_order = false;
  // Whether all of a row must stay with one thread.
  bool whole_rows = false;
  // Whether the inner loop runs over the rows, at one position of theirs.
  bool interchanged = false;
};

// What is known of one operand.
struct Format {
  Dtype dtype = kAnyDtype;
  // From one lane to the next.
  Stride stride = Stride::Any;
  bool absent = false;
  // Whether the inner loop moves along the lanes' dimension.
  bool consecutive = false;
  // The length of a short row, whose elements probably lie side by side.
  uint8_t length = 0;
  bool fits_32_bits = false;
};

struct Layout {
  Key key;
  Schedule schedule;

  // The general instance decides this at run time.
  constexpr bool across_rows() const {
    return schedule.lanes == Lanes::Innermost && (key.inner == Side::Kept || key.length > 0);
  }

  // A vector of doubles is two registers already, and would only take longer to compile.
  constexpr bool unrolls() const {
    return !key.general && !key.wide && !(key.length > 0 && across_rows());
  }

  constexpr Format operator[](int operand) const {
    if (key.general) return {};
    const OperandKey& own = key.operands[operand];
    const bool along_inner_side = across_rows() == (key.inner == Side::Kept);
    return {own.dtype,
            !own.present       ? Stride::Zero
            : along_inner_side ? own.stride
                               : Stride::Any,
            !own.present,
            across_rows() == schedule.interchanged,
            across_rows() ? key.length : uint8_t(0),
            key.fits_32_bits};
  }
};

}  // namespace opmill::cpu
