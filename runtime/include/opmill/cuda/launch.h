// What a generated file includes: the tools of its kernels, and the functions that launch them.
#pragma once

#include "opmill/cuda/packing.h"
#include "opmill/cuda/rough.h"

namespace opmill::cuda {

template <int kOperands, class... Uniforms>
using Kernel = void (*)(Arguments<kOperands>, Uniforms...);

template <int kOperands, class... Uniforms>
OPMILL_HOST void launch_grid(const char* name, Kernel<kOperands, Uniforms...> kernel,
                             const Launch& launch, const Grid& grid, size_t shared_bytes,
                             Uniforms... uniforms) {
  constexpr int64_t kMostBlocks = INT32_MAX / kLargestCluster * kLargestCluster;
  Arguments<kOperands> arguments;
  arguments.grid = grid;
  __builtin_memcpy(arguments.operands, launch.operands, sizeof arguments.operands);
  for (int dim = 0; dim < launch.dims; ++dim) {
    const int slot = slot_of(launch, dim);
    for (int n = 0; n < kOperands; ++n) {
      arguments.operands[n].stride[slot] = launch.operands[n].stride[dim];
    }
  }
  for (int64_t& first = arguments.grid.first_block; first < grid.blocks(); first += kMostBlocks) {
    const unsigned blocks = unsigned(smaller(grid.blocks() - first, kMostBlocks));
    if (grid.clustered) {
      launch_clusters(name, kernel, blocks, unsigned(grid.parts), grid.threads(), shared_bytes,
                      launch.stream, arguments, uniforms...);
    } else {
      cuda::launch(name, kernel, blocks, grid.threads(), shared_bytes, launch.stream, arguments,
                   uniforms...);
    }
  }
}

// What the warps of a row exchange their folds through.
OPMILL_HOST size_t shared_bytes(const Grid& grid, const Shape& shape) {
  if (grid.row_mask() < kWarp) return 0;
  const bool by_lanes = has_whole_warps(grid.row_mask()) && shape.kind != StageKind::Scan;
  return (by_lanes ? kWarp : grid.threads()) * shape.largest_fold * sizeof(uint32_t);
}

// Runs a map or a reduction. It never waits for the device.
template <int kOperands, class... Uniforms>
OPMILL_HOST void launch_rows(const char* name, Kernel<kOperands, Uniforms...> kernel,
                             const Shape& shape, const Launch& launch, Uniforms... uniforms) {
  const Grids grids(launch, shape, reinterpret_cast<const void*>(kernel));
  for (int number = 0; number < grids.count(); ++number) {
    const Grid grid = grids[number];
    launch_grid(name, kernel, launch, grid, shared_bytes(grid, shape), uniforms...);
  }
}

}  // namespace opmill::cuda
