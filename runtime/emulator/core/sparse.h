// Checks of bounds alone, for tensors far too large to shadow. They are mostly untouched memory.
#pragma once

#include <sys/mman.h>

#include "report.h"
#include "shadow.h"

namespace opmill::emulator {

// The kind of the Fault that ends a block, or a call, because it takes too long.
inline constexpr char kOverBudget[] = "over_budget";

inline constexpr int kSparseLaunches = 64;
inline constexpr size_t kLargestSparseTransfer = 1 << 20;

class SparseChecker {
 public:
  explicit SparseChecker(Shadow& global) : global_(global) {}

  void begin_block() { accesses_ = 0; }

  // False leaves the access to the full checks, which know what to call it.
  bool accepts(uintptr_t address, unsigned size, bool writing, uintptr_t instruction) {
    if (++accesses_ > kAccessesPerBlock) throw Fault(kOverBudget, "");
    if (address & (size - 1)) return false;
    for (Buffer& buffer : global_.buffers) {
      if (!buffer.span.holds(address, size) || (writing && !buffer.writable())) continue;
      if (writing && ++writes_ % kWritesBetweenReleases == 0) release_pages();
      if (address + size > buffer.furthest.address) buffer.furthest = {address + size, instruction};
      return true;
    }
    return false;
  }

 private:
  // A block that strides over the whole tensor would take minutes.
  static constexpr uint64_t kAccessesPerBlock = 1'000'000;
  // Each write may touch a page of its own.
  static constexpr uint64_t kWritesBetweenReleases = 1 << 16;
  static constexpr uintptr_t kHugeBytes = 1 << 30;

  // Turns the huge tensors back into untouched zeros.
  void release_pages() {
    const uintptr_t page = sysconf(_SC_PAGESIZE);
    for (const Buffer& buffer : global_.buffers) {
      const uintptr_t begin = (buffer.span.begin + page - 1) & -page, end = buffer.span.end & -page;
      if (!buffer.writable() || !buffer.dense() || end < begin + kHugeBytes) continue;
      madvise(reinterpret_cast<void*>(begin), end - begin, MADV_DONTNEED);
    }
  }

  Shadow& global_;
  uint64_t accesses_ = 0;
  uint64_t writes_ = 0;
};

}  // namespace opmill::emulator
