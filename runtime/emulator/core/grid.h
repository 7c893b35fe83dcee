// The shape of a launch: its limits, and which of its blocks run.
#pragma once

#include "ordering.h"
#include "report.h"

namespace opmill::emulator {

// As in opmill/cuda/platform.h, which only device code can include.
inline constexpr unsigned kClusterLimit = 8;

inline uint64_t volume(Index3 size) { return uint64_t{size.x} * size.y * size.z; }

inline Index3 unravel(uint64_t linear, Index3 size) {
  return {static_cast<unsigned>(linear % size.x), static_cast<unsigned>(linear / size.x % size.y),
          static_cast<unsigned>(linear / size.x / size.y)};
}

inline std::string describe(Index3 index) {
  return format("(%u, %u, %u)", index.x, index.y, index.z);
}

inline void check_limit(const char* what, uint64_t value, uint64_t least, uint64_t most) {
  if (value < least || value > most) {
    throw Fault("launch_limit",
                format("%s is %lu, but must be from %lu to %lu", what, value, least, most));
  }
}

// What __launch_bounds__ allows: the number of NOPs that device.h puts before the kernel's entry.
inline unsigned launch_bound(const void* kernel) {
#if defined(__x86_64__)
  constexpr uint8_t kNop = 0x90;
#elif defined(__aarch64__)
  constexpr uint32_t kNop = 0xd503201f;
#else
  constexpr uint8_t kNop = 0;
  return kMaxThreads;
#endif
  unsigned count = 0;
  for (auto* code = static_cast<decltype(&kNop)>(kernel); *--code == kNop;) ++count;
  // A few may be padding, before a kernel that has no bounds.
  return count < kWarpSize ? kMaxThreads : count;
}

inline void check_limits(const LaunchRequest& launch) {
  check_limit("gridDim.x", launch.grid.x, 1, 0x7fffffff);
  check_limit("gridDim.y", launch.grid.y, 1, 65535);
  check_limit("gridDim.z", launch.grid.z, 1, 65535);
  check_limit("blockDim.x", launch.block.x, 1, kMaxThreads);
  check_limit("blockDim.y", launch.block.y, 1, kMaxThreads);
  check_limit("blockDim.z", launch.block.z, 1, 64);
  check_limit("the number of threads in a block", volume(launch.block), 1, kMaxThreads);
  check_limit("the block's size under __launch_bounds__", volume(launch.block), 1,
              launch.max_threads ? launch.max_threads : launch_bound(launch.kernel));
  check_limit("the size of shared memory", launch.shared_bytes, 0, launch.shared_limit);
  check_limit("the size of a cluster", launch.cluster, 1, kClusterLimit);
  check_limit("gridDim.x modulo the size of a cluster", launch.grid.x % launch.cluster, 0, 0);
}

// All of a grid's blocks, or only `edge` at each end of it.
class BlockSelection {
 public:
  BlockSelection(Index3 grid, uint64_t edge) : grid_(grid), edge_(edge) {
    if (edge && volume(grid) > 2 * edge) skipped_ = volume(grid) - 2 * edge;
  }

  bool partial() const { return skipped_ > 0; }
  uint64_t size() const { return volume(grid_) - skipped_; }
  Index3 operator[](uint64_t turn) const {
    return unravel(turn < edge_ ? turn : turn + skipped_, grid_);
  }

 private:
  Index3 grid_;
  uint64_t edge_;
  uint64_t skipped_ = 0;
};

}  // namespace opmill::emulator
