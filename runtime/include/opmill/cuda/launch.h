// What a generated file includes: the tools of its kernels, and the functions that launch them.
#pragma once

#include "opmill/cuda/tile.h"

namespace opmill::cuda {

// Whether every pack of `width` elements is whole, and aligned in each operand that loads it at once.
OPMILL_HOST bool packs_fit(const Launch& launch, const Key& key, int width) {
  const int inner = key.inner == Side::Kept ? 0 : launch.kept_dims;
  if (launch.size[inner] == 0 || launch.size[inner] % width != 0) return false;
  for (int n = 0; n < launch.operand_count; ++n) {
    const Operand& operand = launch.operands[n];
    const bool in_packs = operand.access == Access::Read || operand.access == Access::Write;
    if (!in_packs || operand.indexed > 0 || key.operands[n].stride != Stride::One) continue;
    const int size = item_size(operand.dtype);
    uint64_t addresses = reinterpret_cast<uintptr_t>(operand.data);
    for (int dim = 0; dim < launch.dims; ++dim) {
      if (dim != inner) addresses |= operand.stride[dim] * size;
    }
    if (addresses % smaller(width * size, kWidestAccess) != 0) return false;
  }
  return true;
}

template <class Instance, class Tile>
bool packs_fit(const Launch& launch) {
  if constexpr (Tile::kWidth == 1) {
    return false;
  } else {
    return packs_fit(launch, Instance::key, Tile::kWidth);
  }
}

template <int kOperands, class... Uniforms>
using Kernel = void (*)(Arguments<kOperands>, Uniforms...);

template <int kOperands, class... Uniforms>
OPMILL_HOST void launch_grid(const char* name, Kernel<kOperands, Uniforms...> kernel,
                             const Launch& launch, const Grid& grid, size_t shared_bytes,
                             Uniforms... uniforms) {
  constexpr int64_t kMostBlocks = INT32_MAX;
  Arguments<kOperands> arguments;
  arguments.grid = grid;
  __builtin_memcpy(arguments.operands, launch.operands, sizeof arguments.operands);
  for (int64_t& first = arguments.grid.first_block; first < grid.blocks(); first += kMostBlocks) {
    const unsigned blocks = unsigned(smaller(grid.blocks() - first, kMostBlocks));
    cuda::launch(name, kernel, blocks, grid.threads(), shared_bytes, launch.stream, arguments,
                 uniforms...);
  }
}

// What the warps of a row exchange their folds through.
OPMILL_HOST size_t shared_bytes(const Grid& grid, const Shape& shape) {
  return grid.row_mask() < kWarp ? 0 : grid.threads() * shape.largest_fold * sizeof(uint32_t);
}

// Runs a map, a reduction or a scatter. It never waits for the device.
template <int kOperands, class... Uniforms>
OPMILL_HOST void launch_rows(const char* name, Kernel<kOperands, Uniforms...> kernel,
                             const Shape& shape, const Launch& launch, Uniforms... uniforms) {
  const Grids grids(launch, shape);
  for (int number = 0; number < grids.count(); ++number) {
    const Grid grid = grids[number];
    launch_grid(name, kernel, launch, grid, shared_bytes(grid, shape), uniforms...);
  }
}

}  // namespace opmill::cuda
