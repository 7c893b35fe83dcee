// The calls that emulated CUDA code makes into the emulator's core library.
#pragma once

#include <cstddef>
#include <cstdint>

#define OPMILL_EMULATOR_EXPORT __attribute__((visibility("default")))

namespace opmill::emulator {

// Each __shared__ variable is aligned to this. It exceeds the largest legal size, so an overrun
// lands in a gap, and it is how the core tells those variables in the symbol table.
inline constexpr size_t kSharedSpacing = 64 * 1024;

// Memory that a hand-written launcher allocates starts as this. Where it differs, the host wrote.
inline constexpr unsigned char kUnwrittenByte = 0x7f;

struct Index3 {
  unsigned x, y, z;
};

struct LaunchRequest {
  const char* name;
  const void* kernel;
  Index3 grid;
  Index3 block;
  size_t shared_bytes;
  void (*run_thread)(const void* closure);
  // Holds the kernel's parameters.
  const void* closure;
  size_t closure_bytes;
  // The neighbouring blocks that run together.
  unsigned cluster = 1;
  // The rest is for a hand-written source. `site` is the code that launches.
  const void* site = nullptr;
  unsigned max_threads = 0;
  size_t shared_limit = 48 * 1024;

  bool is_parameter(uintptr_t address) const {
    return address - reinterpret_cast<uintptr_t>(closure) < closure_bytes;
  }
};

// What cudaFuncSetAttribute can raise a block's shared memory to.
inline constexpr size_t kLargestShared = 227 * 1024;

enum class WarpOp : int {
  Sync,
  Ballot,
  Any,
  All,
  ActiveMask,
  Shuffle,
  ShuffleUp,
  ShuffleDown,
  ShuffleXor
};

OPMILL_EMULATOR_EXPORT void launch_grid(const LaunchRequest& request) noexcept;
OPMILL_EMULATOR_EXPORT int multiprocessor_count() noexcept;
OPMILL_EMULATOR_EXPORT void* dynamic_shared_memory() noexcept;
[[noreturn]] OPMILL_EMULATOR_EXPORT void fail_assertion(const char* message) noexcept;
[[noreturn]] OPMILL_EMULATOR_EXPORT void trap() noexcept;

// Runs a hand-written launcher. A fault in its own code, which would kill the process, ends it.
OPMILL_EMULATOR_EXPORT void run_launcher(void (*launcher)(void*), void* context) noexcept;
// Checks the device's side of a cudaMemcpy or cudaMemset, and says whether to carry it out.
OPMILL_EMULATOR_EXPORT bool admit_transfer(const void* address, size_t size, bool writing) noexcept;

// Returns how many threads of the block passed a true predicate.
OPMILL_EMULATOR_EXPORT int block_barrier(bool predicate) noexcept;
OPMILL_EMULATOR_EXPORT void cluster_barrier() noexcept;
// A shuffle returns the source lane's value; a vote, the mask of lanes whose value is not zero.
OPMILL_EMULATOR_EXPORT uint64_t warp_collective(WarpOp op, unsigned mask, uint64_t value,
                                                unsigned operand, int width) noexcept;
OPMILL_EMULATOR_EXPORT void memory_fence() noexcept;

// The halves of a read-modify-write. No other thread runs between them.
OPMILL_EMULATOR_EXPORT uint64_t atomic_load(const void* address, size_t size) noexcept;
OPMILL_EMULATOR_EXPORT void atomic_store(void* address, size_t size, uint64_t bits) noexcept;

// Out of line, to keep kernels quick to compile. Both narrowings round to nearest even.
OPMILL_EMULATOR_EXPORT __attribute__((const)) float half_to_float(uint16_t bits) noexcept;
OPMILL_EMULATOR_EXPORT __attribute__((const)) uint16_t round_to_half(double value) noexcept;
OPMILL_EMULATOR_EXPORT __attribute__((const)) uint16_t round_to_bfloat16(double value) noexcept;

}  // namespace opmill::emulator
