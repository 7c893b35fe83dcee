// One launch for many positions of an op's lists. Each is a *member*, with its own grid, tensors
// and scalars. They share their dtypes, their strides and the size of a block.
#pragma once

#include "opmill/cuda/launch.h"

namespace opmill::cuda {

// From CUDA 12.1 on, the parameters of a kernel may take this many bytes.
constexpr size_t kParameterBytes = 32764;

// A scalar in the type that the kernel computes it in.
union Scalar {
  float narrow;
  double wide;
  int64_t integer;
};

template <int kOperands, int kUniforms>
struct Member {
  Grid grid;
  char* data[kOperands];
  Scalar uniforms[kUniforms + 1];
  unsigned blocks;

  template <class T>
  OPMILL_DEVICE T uniform(int number) const {
    if constexpr (kSame<T, float>)
      return uniforms[number].narrow;
    else if constexpr (kSame<T, double>)
      return uniforms[number].wide;
    else
      return T(uniforms[number].integer);
  }
};

// The one parameter of such a kernel.
template <int kOperands, int kUniforms>
struct Members {
  using One = Member<kOperands, kUniforms>;
  static constexpr int kMost = smaller<size_t>(
      64, (kParameterBytes - sizeof(Operand[kOperands]) - 16) / (sizeof(One) + sizeof(unsigned)));

  Operand operands[kOperands];
  int count;
  // Where the blocks of each member end.
  unsigned ends[kMost];
  One members[kMost];

  OPMILL_DEVICE const One& of_block() const {
    int found = 0;
#pragma unroll
    for (int step = 32; step > 0; step /= 2) {
      if (found + step < count && ends[found + step - 1] <= blockIdx.x) found += step;
    }
    return members[found];
  }
};

// What the members of one launch have in common. The host compares its bytes.
template <int kOperands, int kUniforms>
struct Common {
  using Parameters = Members<kOperands, kUniforms>;

  const char* name;
  void (*kernel)(Bulky<Parameters>);
  void* stream;
  size_t threads;
  size_t shared_bytes;
  Operand operands[kOperands];

  static void launch(const void* common, const void* const* members, int count) {
    const Common& own = *static_cast<const Common*>(common);
    Parameters all = {};
    __builtin_memcpy(all.operands, own.operands, sizeof all.operands);
    for (int next = 0; next < count;) {
      int64_t blocks = 0;
      for (all.count = 0; next < count && all.count < Parameters::kMost; ++next) {
        auto& member = all.members[all.count];
        __builtin_memcpy(&member, members[next], sizeof member);
        if (blocks + member.blocks > INT32_MAX) break;
        member.grid.first_block -= blocks;
        all.ends[all.count++] = unsigned(blocks += member.blocks);
      }
      cuda::launch(own.name, own.kernel, unsigned(blocks), unsigned(own.threads), own.shared_bytes,
                   own.stream, all);
    }
  }
};

OPMILL_HOST Scalar scalar_of(float value) { return {.narrow = value}; }
OPMILL_HOST Scalar scalar_of(double value) { return {.wide = value}; }
OPMILL_HOST Scalar scalar_of(int64_t value) { return {.integer = value}; }
OPMILL_HOST Scalar scalar_of(bool value) { return {.integer = value}; }

// Of zeroed operands, it fills in what a kernel reads, but for the data.
OPMILL_HOST void describe_operands(const Launch& launch, Operand* operands) {
  for (int n = 0; n < launch.operand_count; ++n) {
    const Operand& given = launch.operands[n];
    Operand& own = operands[n];
    own.present = given.present, own.dtype = given.dtype, own.indexed = given.indexed;
    for (int dim = 0; dim < launch.dims; ++dim)
      own.stride[slot_of(launch, dim)] = given.stride[dim];
    for (int k = 0; k < given.indexed; ++k)
      own.index_size[k] = given.index_size[k], own.index_stride[k] = given.index_stride[k];
  }
}

// As launch_rows, but the host may hold the launches back until it has those of other positions.
template <class Tile, class... Uniforms>
OPMILL_HOST void launch_member(const char* name,
                               void (*kernel)(Bulky<Members<Tile::kOperands, sizeof...(Uniforms)>>),
                               const Launch& launch, Uniforms... uniforms) {
  using Own = Common<Tile::kOperands, sizeof...(Uniforms)>;
  const Shape shape = Tile::shape();
  Own common;
  __builtin_memset(&common, 0, sizeof common);
  common.name = name, common.kernel = kernel, common.stream = launch.stream;
  describe_operands(launch, common.operands);
  typename Own::Parameters::One member = {.uniforms = {scalar_of(uniforms)...}};
  for (int n = 0; n < Tile::kOperands; ++n) member.data[n] = launch.operands[n].data;

  const Grids grids(launch, shape, nullptr);
  for (int number = 0; number < grids.count(); ++number) {
    Grid& grid = member.grid = grids[number];
    common.threads = grid.threads(), common.shared_bytes = shared_bytes(grid, shape);
    for (; grid.first_block < grid.blocks(); grid.first_block += INT32_MAX) {
      member.blocks = unsigned(smaller<int64_t>(grid.blocks() - grid.first_block, INT32_MAX));
      launch.host->defer({Own::launch, &common, sizeof common, &member, sizeof member});
    }
  }
}

}  // namespace opmill::cuda
