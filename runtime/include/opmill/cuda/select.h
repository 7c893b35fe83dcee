// The tools of a select, which counts the true elements of each part, scans the counts, and then
// writes in row-major order. Its only scratch memory is one counter a part.
#pragma once

#include "opmill/cuda/launch.h"

namespace opmill::cuda {

template <class Count>
struct Scanned {
  Count before;
  Count total;
};

// Sums `count` over the threads before this one, and over all. The whole block must call it.
template <class Count>
OPMILL_DEVICE Scanned<Count> scan_block(Count count) {
  constexpr int kWarps = tuning::kThreads / kWarp;
  __shared__ Count warp_totals[kWarps];
  const int lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp;
  Count running = count;
  for (int distance = 1; distance < kWarp; distance *= 2) {
    const Count earlier = __shfl_up_sync(kWholeWarp, running, distance);
    if (lane >= distance) running += earlier;
  }
  if (lane == kWarp - 1) warp_totals[warp] = running;
  __syncthreads();
  Scanned<Count> scanned{running - count, 0};
  for (int other = 0; other < kWarps; ++other) {
    const Count total = warp_totals[other];
    scanned.total += total;
    if (other < warp) scanned.before += total;
  }
  __syncthreads();
  return scanned;
}

template <int kWidth>
OPMILL_DEVICE int count_true(const bool (&flags)[kWidth]) {
  int count = 0;
#pragma unroll
  for (int k = 0; k < kWidth; ++k) count += flags[k];
  return count;
}

// First each part's count, then the sum of those before it. One more holds the total.
OPMILL_INLINE int64_t* counters(const Grid& grid) { return static_cast<int64_t*>(grid.scratch); }

template <class Count>
__global__ void __launch_bounds__(tuning::kThreads) scan_counters(Count* counters, int parts) {
  Count sum = 0;
#pragma unroll 1
  for (int first = 0; first < parts; first += tuning::kThreads) {
    const int part = first + threadIdx.x;
    const Scanned<Count> scanned = scan_block(part < parts ? counters[part] : Count(0));
    if (part < parts) counters[part] = sum + scanned.before;
    sum += scanned.total;
  }
  if (threadIdx.x == 0) counters[parts] = sum;
}

// One block for each part.
OPMILL_HOST Grid plan_select(const Launch& launch, const Shape& shape) {
  Grid grid = measure(launch, shape);
  lie_along(grid, tuning::kThreads);
  split(grid, tuning::kSelectParts);
  grid.scratch = launch.host->scratch((grid.parts + 1) * sizeof(int64_t));
  return grid;
}

// Scans the counts, and waits for their total. The host then gives the compact operand its memory.
OPMILL_HOST void scan_and_wait(const char* name, const Launch& launch, const Grid& grid) {
  const int parts = int(grid.parts);
  cuda::launch(name, scan_counters<int64_t>, 1, tuning::kThreads, 0, launch.stream, counters(grid),
               parts);
  launch.host->selected(launch.host->read(counters(grid) + parts));
}

}  // namespace opmill::cuda
