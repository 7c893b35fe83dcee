// The bytes that a strided tensor, or a __shared__ variable, really owns.
#pragma once

#include <algorithm>
#include <cstdlib>
#include <string>
#include <vector>

#include "image.h"
#include "opmill/emulator/api.h"

namespace opmill::emulator {

// What one launch moved in one direction.
struct Traffic {
  uint64_t bytes = 0;
  uint64_t distinct_bytes = 0;
  uint64_t distinct_sectors = 0;
  uint64_t requests = 0;
  uint64_t requested_bytes = 0;
  uint64_t requested_sectors = 0;
  uint64_t accesses_of_width[5] = {};  // By log2 of the width in bytes.
};

class Buffer {
 public:
  explicit Buffer(const Region& region, bool shared = false)
      : name(region.name),
        data(reinterpret_cast<uintptr_t>(region.data)),
        item_size(region.item_size),
        access(region.access),
        shared(shared),
        span{data, data},
        run_(region.item_size) {
    std::vector<Step> steps;
    uintptr_t lowest = data;
    for (int64_t axis = 0; axis < region.ndim; ++axis) {
      const int64_t count = region.sizes[axis];
      const int64_t stride = region.strides[axis] * item_size;
      if (count == 0) return;
      if (stride < 0) lowest += stride * (count - 1);
      if (count > 1 && stride != 0) steps.push_back({count, std::abs(stride), 0});
    }
    std::sort(steps.begin(), steps.end(), [](Step a, Step b) { return a.stride < b.stride; });
    int64_t extent = run_;
    for (Step step : steps) {
      step.inner_extent = extent;
      extent += step.stride * (step.count - 1);
      if (steps_.empty() && step.stride <= run_) {
        run_ = extent;
      } else {
        steps_.push_back(step);
      }
    }
    span = {lowest, lowest + extent};
  }

  bool writable() const { return access != Access::Input; }
  bool holds_data() const { return access == Access::Input || access == Access::InOut; }
  bool dense() const { return steps_.empty(); }

  // Calls visit(Span) for each contiguous run of owned bytes inside the window, until it returns
  // true. The cost follows the runs found, not the size of the tensor or of its gaps.
  template <class Visit>
  bool find_run(Span window, Visit visit) const {
    return span.begin < span.end && span.begin < window.end && window.begin < span.end &&
           walk(steps_.size(), span.begin, window, visit);
  }

  bool owns(uintptr_t address) const {
    return span.holds(address) &&
           (dense() || find_run({address, address + 1}, [](Span) { return true; }));
  }

  uintptr_t distance(uintptr_t address) const {
    if (address < span.begin) return span.begin - address;
    return address < span.end ? 0 : address - span.end + 1;
  }

  std::string name;
  uintptr_t data;
  int64_t item_size;
  Access access;
  bool shared;
  Span span;
  Traffic traffic[2];  // Reads, then writes.
  // The end of the access that went furthest. Only sparse launches note it.
  struct {
    uintptr_t address = 0;
    uintptr_t instruction = 0;
  } furthest;

 private:
  struct Step {
    int64_t count;
    int64_t stride;
    int64_t inner_extent;
  };

  template <class Visit>
  bool walk(size_t depth, uintptr_t begin, Span window, Visit& visit) const {
    if (depth == 0) {
      return visit(Span{std::max(begin, window.begin), std::min(begin + run_, window.end)});
    }
    const Step& step = steps_[depth - 1];
    const int64_t behind = static_cast<int64_t>(window.begin - begin) - step.inner_extent;
    for (int64_t i = behind < 0 ? 0 : behind / step.stride + 1; i < step.count; ++i) {
      const uintptr_t inner = begin + i * step.stride;
      if (inner >= window.end) break;
      if (walk(depth - 1, inner, window, visit)) return true;
    }
    return false;
  }

  int64_t run_;
  std::vector<Step> steps_;  // Innermost first.
};

}  // namespace opmill::emulator
