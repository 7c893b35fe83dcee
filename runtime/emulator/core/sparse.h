// Checks of bounds alone, for tensors far too large to shadow. They are mostly untouched memory.
#pragma once

#include <unordered_set>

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

  void begin_block() {
    accesses_ = 0;
    pages_.clear();
  }

  // False leaves the access to the full checks, which know what to call it.
  bool accepts(uintptr_t address, unsigned size, bool writing, uintptr_t instruction) {
    if (++accesses_ > kAccessesPerBlock) throw Fault(kOverBudget, "");
    if (address & (size - 1)) return false;
    for (Buffer& buffer : global_.buffers) {
      if (!buffer.span.holds(address, size) || (writing && !buffer.writable())) continue;
      pages_.insert(address / kPageBytes);
      if (pages_.size() > kPagesPerBlock) throw Fault(kOverBudget, "");
      if (address + size > buffer.furthest.address) buffer.furthest = {address + size, instruction};
      return true;
    }
    return false;
  }

 private:
  // A block that strides over the whole tensor would take minutes, and touch gigabytes.
  static constexpr uint64_t kAccessesPerBlock = 2'000'000;
  static constexpr size_t kPagesPerBlock = 40'000;

  Shadow& global_;
  uint64_t accesses_ = 0;
  std::unordered_set<uintptr_t> pages_;
};

}  // namespace opmill::emulator
