// Memory for large CPU results.
//
// The system clears every page that it hands out, which takes as long as a kernel needs to fill
// it. A model asks for the same sizes at every step, so the last few freed blocks are kept.
#pragma once

#include <c10/core/Allocator.h>

namespace opmill::host {

struct Recycler {
  static constexpr size_t kSmallest = 4 << 20;

  // One for the process: each wheel has a host of its own, and all use that of the first.
  static c10::Allocator& instance();
};

}  // namespace opmill::host
