// What the host hands to a stage's kernels, on any device. No torch type appears here.
#pragma once

#include <cstddef>
#include <cstdint>

#include "opmill/dtype.h"

namespace opmill {

// After dimensions of size 1 are dropped and contiguous ones are merged.
constexpr int kMaxDims = 16;
constexpr int kMaxIndexed = 4;

// What a kernel computes an operand in: bool, int64_t, or the accumulation type.
enum class Kind : uint8_t { Bool, Int, Float };

enum class Access : uint8_t {
  Read,
  Write,
  Scatter,   // Added to at computed positions. It has the dtype of its kind.
  Append,    // One contiguous dimension, written in the order of the true elements.
  Take,      // The same, read.
  Position,  // No memory: the value is the element's offset.
  Spread,    // Gets the sum across the rows: whole on the CPU, and in parts on a GPU.
};

// The side of a launch whose first dimension is the innermost in memory. Neighbouring lanes or
// threads should lie along that dimension.
enum class Side : uint8_t { Looped, Kept };

// A value that the host computed. A bool is 0 or 1 in `integer`. The bits of an `any`
// element are in `integer` too; every other float is in `real`.
union Uniform {
  double real;
  int64_t integer;
};

struct Operand {
  // `data` is at the operand's fixed positions. Null does not mean absent: an empty tensor
  // has no memory either.
  char* data;
  // An absent operand has no strides and reads as 0, and a store to it is guarded off.
  bool present;
  Dtype dtype;
  Kind kind;
  Access access;
  int indexed;
  // All strides count elements.
  int64_t stride[kMaxDims];
  int64_t index_size[kMaxIndexed];
  int64_t index_stride[kMaxIndexed];
};

// A CUDA launch for one position of an op's lists. Those with the same `common` bytes can be one.
struct Deferred {
  void (*launch)(const void* common, const void* const* members, int count);
  const void* common;
  size_t common_bytes;
  const void* member;
  size_t member_bytes;
};

// What a kernel may ask of the host that launched it.
class Host {
 public:
  // Uninitialised memory on the launch's device, aligned to 64 bytes, that lives as long as
  // the stage's kernels run.
  virtual void* scratch(size_t bytes) = 0;
  // Waits for the device, and reads one number from its memory.
  virtual int64_t read(const int64_t* address) = 0;
  // Tells a select stage's number of true elements, between its passes. The host then gives
  // the Append operand its memory, or checks the size of the Take operand.
  virtual void selected(int64_t count) = 0;
  // Gives each Spread operand of a CUDA stage memory for so many parts, one after another.
  virtual void spread(int64_t parts) = 0;
  // Says that a blocked kernel has done nothing, since these sizes do not suit it.
  virtual void decline() = 0;
  // Raises the error of the stage's check number `site`. For CPU kernels.
  [[noreturn]] virtual void fail(int site, int64_t value) = 0;
  // Runs work(context, part) for each part in [0, parts) on torch's threads.
  virtual void parallel(int64_t parts, void (*work)(void*, int64_t), void* context) = 0;
  virtual int threads() = 0;
  // The host copies it, if it does not launch it at once.
  virtual void defer(const Deferred& own) { own.launch(own.common, &own.member, 1); }

 protected:
  ~Host() = default;
};

// Dimensions [0, kept_dims) span the rows, and [kept_dims, dims) one row. Each side has at
// least one, and starts with the one that is innermost in the memory of the largest operands.
// A select stage's are in row-major order instead, last dimension first.
//
// A blocked kernel gets its lanes' dimension, its lines' and its inner ones first. Of the outer
// ones that follow, those before `kept_dims` add to the same elements.
//
// A loop gets the dimensions of each of its loops first, and its outer ones in the same way. A
// routine gets one for each loop, then those of its items until `kept_dims`, then its other rows.
//
// Otherwise `rows` is never 0, and `length` is 0 only in a stage that reduces.
struct Launch {
  int kept_dims;
  int dims;
  int64_t size[kMaxDims];
  // For a loop: where the dimensions of each of its loops end.
  uint8_t ends[kMaxDims];
  int64_t rows;
  int64_t length;
  // In an instance it equals the key's.
  Side inner;
  int operand_count;
  Operand* operands;
  const Uniform* uniforms;
  // Whether floats compute in double.
  bool wide;
  // Whether torch.use_deterministic_algorithms is on.
  bool deterministic;
  // Whether a row's bits must not depend on the other rows, as in that mode where there can be any.
  bool independent_rows;
  // Whether the integers that the stage would narrow fit 32 bits.
  bool small_integers;
  void* stream;
  Host* host;
  // The stage's general instance, for sizes that suit another instance badly.
  void (*general)(const Launch&);
};

using StageFunction = void (*)(const Launch&);

}  // namespace opmill
