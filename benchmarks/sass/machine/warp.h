// A warp: its registers, and where each of its lanes is in the code.
#pragma once

#include <bit>

#include "memory.h"

namespace sass {

using Mask = uint32_t;
constexpr Mask kAllLanes = ~Mask(0);

struct alignas(64) Lanes : std::array<uint32_t, kWarp> {};

template <class Visit>
void for_lanes(Mask mask, Visit visit) {
  for (; mask; mask &= mask - 1) visit(std::countr_zero(mask));
}

// One executed instruction.
struct Event {
  uint32_t instruction;
  uint8_t dram_sectors = 0;
  // The farthest that it went for global memory.
  Level level = Level::None;
  bool jumps = false;
  // Whether the warp then waits for the rest of its block.
  bool meets_block = false;
  bool meets_cluster = false;
};
using Trace = std::vector<Event>;

// Requests to global memory, summed over a launch.
struct Requests {
  int64_t sectors = 0;
  int64_t bytes = 0;
  int64_t bytes_in_128_bits = 0;
};

struct Block {
  const Launch& launch;
  Memory& memory;
  Requests requests = {};
  int number = 0;
  std::vector<char> shared = {};
};

class Warp {
 public:
  Block& block;
  const int first_thread;
  Lanes registers[kRegisterCount] = {};
  std::vector<char> stacks;
  Trace trace;
  // The lanes that are running, and their next instruction.
  Mask active = 0;
  int next = 0;

  Warp(Block& block, int first_thread)
      : block(block), first_thread(first_thread), stacks(kWarp * block.launch.stack_bytes) {
    registers[kTrue].fill(1);
  }

  void start() {
    alive_ = kAllLanes >> std::max(first_thread + kWarp - block.launch.threads, 0);
    parked_ = {{0, alive_}};
    trace.clear();
  }

  bool is_done() const { return alive_ == 0; }
  Mask alive() const { return alive_; }

  void exit(Mask lanes) { alive_ &= ~lanes, active &= ~lanes; }

  void jump(Mask lanes, int target) {
    if (lanes == 0) return;
    trace.back().jumps = true;
    if (lanes == active) {
      next = target;
    } else {
      park({target, lanes});
    }
  }

  // The lanes wait here for those of `others`, which a BREAK may still change.
  void join(Mask lanes, const Lanes& others) { park({next, lanes, &others}); }

  void wait_for_block(Mask lanes) { park({next, lanes, nullptr, true}); }

  void wait_for_cluster(Mask lanes) {
    wait_for_block(lanes);
    trace.back().meets_cluster = awaits_cluster_ = true;
  }

  bool awaits_cluster() const { return awaits_cluster_; }

  void leave_barrier() {
    awaits_cluster_ = false;
    for (Path& path : parked_) path.at_barrier = false;
  }

  // Activates the earliest lanes that can run. False if all have exited or wait for the block.
  bool resume() {
    auto chosen = parked_.end();
    for (auto path = parked_.begin(); path != parked_.end(); ++path) {
      if (can_run(*path) && (chosen == parked_.end() || path->next < chosen->next)) chosen = path;
    }
    if (chosen == parked_.end()) {
      for (const Path& path : parked_) {
        if (!path.at_barrier) throw Fault("the lanes of a warp wait for each other for ever");
      }
      return false;
    }
    active = chosen->lanes, next = chosen->next;
    parked_.erase(chosen);
    return true;
  }

 private:
  struct Path {
    int next;
    Mask lanes;
    const Lanes* joins = nullptr;
    bool at_barrier = false;
  };

  bool can_run(const Path& path) const {
    const Mask awaited = path.joins ? (*path.joins)[std::countr_zero(path.lanes)] : 0;
    return !path.at_barrier && (awaited & alive_ & ~path.lanes) == 0;
  }

  void park(const Path& path) {
    active &= ~path.lanes;
    for (Path& other : parked_) {
      if (other.next == path.next && other.joins == path.joins &&
          other.at_barrier == path.at_barrier) {
        other.lanes |= path.lanes;
        return;
      }
    }
    parked_.push_back(path);
  }

  Mask alive_ = 0;
  bool awaits_cluster_ = false;
  std::vector<Path> parked_;
};

}  // namespace sass
