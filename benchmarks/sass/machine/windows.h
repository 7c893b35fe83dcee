// What the driver puts at the start of constant bank 0, before a kernel's parameters.
#pragma once

#include <cstddef>
#include <cstdint>

namespace sass {

// A generic address in one of these ranges is not in global memory. No process maps them.
constexpr uint64_t kWindowBytes = 1 << 24;
constexpr uint64_t kSharedWindow = uint64_t(0x7f1) << 52;
constexpr uint64_t kLocalWindow = uint64_t(0x7f2) << 52;
constexpr uint64_t kConstantWindow = uint64_t(0x7f3) << 52;

struct DriverConstants {
  uint32_t block[3];
  uint32_t grid[3];
  uint64_t shared_window = kSharedWindow;
  uint64_t local_window = kLocalWindow;
  uint32_t stack_pointer;
  char unused[0x114] = {};
  // Without it, the compiler's barrier for a cluster is that for a block.
  uint32_t has_clusters;
  char also_unused[0x54] = {};
  // The generic address of the kernel's parameters, for a function that is not inlined.
  uint64_t parameters = kConstantWindow + 0x210;
};
static_assert(offsetof(DriverConstants, has_clusters) == 0x140);
static_assert(offsetof(DriverConstants, parameters) == 0x198);

}  // namespace sass
