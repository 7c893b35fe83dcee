// Which earlier accesses CUDA orders before the running thread's next one.
//
// Blocks run one after another, and one clock ticks at every launch, block and barrier. The time
// and thread of an access are therefore enough to tell its launch, its block and its side of each
// barrier. After a cluster's barrier a block counts as a new one, so its shared memory is
// unwritten.
#pragma once

#include <algorithm>
#include <cstdint>
#include <unordered_map>
#include <vector>

namespace opmill::emulator {

inline constexpr unsigned kWarpSize = 32;
inline constexpr unsigned kMaxThreads = 1024;

// time * kMaxThreads + thread; zero for "never".
using Stamp = uint64_t;

inline unsigned thread_of(Stamp stamp) { return stamp % kMaxThreads; }

class Ordering {
 public:
  void begin_launch() {
    launch_start_ = tick();
    block_starts_.clear();
    turns_.clear();
    if (!releases_.empty()) releases_ = {};
  }

  void begin_cluster() { cluster_start_ = cluster_barrier_ = tick(); }
  void cluster_barrier() { cluster_barrier_ = tick(); }

  void begin_block(uint64_t turn) {
    turns_.push_back(turn);
    block_start_ = barrier_ = tick();
    block_starts_.push_back(block_start_);
    fence_ = 0;
    acquires_.clear();
  }

  void switch_to(unsigned thread) { thread_ = thread; }
  Stamp now() const { return time_ + thread_; }
  bool in_this_block(Stamp stamp) const { return stamp >= block_start_; }

  // Of the block that made the access.
  uint64_t turn_of(Stamp stamp) const { return turns_[starts_before(stamp)]; }

  void block_barrier() { barrier_ = tick(); }

  // Each lane learns all that any of the others knew, so that order is transitive.
  void warp_barrier(unsigned first_thread, unsigned lanes) {
    const Stamp time = tick();
    Stamp merged[kWarpSize] = {};
    for (unsigned rest = lanes; rest; rest &= rest - 1) {
      const Stamp* known = known_[first_thread + __builtin_ctz(rest)];
      for (unsigned lane = 0; lane < kWarpSize; ++lane) {
        merged[lane] = lanes >> lane & 1 ? time : std::max(merged[lane], known[lane]);
      }
      if (lanes == ~0u) break;
    }
    for (unsigned rest = lanes; rest; rest &= rest - 1) {
      std::copy_n(merged, kWarpSize, known_[first_thread + __builtin_ctz(rest)]);
    }
  }

  void fence() { fenced_[thread_] = fence_ = tick(); }

  // An atomic after a fence publishes what came before the fence to later atomics on that address.
  void atomic(uintptr_t address) {
    if (!fence_ && releases_.empty()) return;
    const auto found = releases_.find(address);
    if (found != releases_.end()) acquires_.push_back({&found->second, now()});
    if (!fence_) return;
    if (fenced_[thread_] >= block_start_ || fence_ < barrier_) {
      const Stamp own = std::max(fenced_[thread_], fence_ < barrier_ ? fence_ : 0);
      releases_[address].push_back({block_start_, std::min(barrier_, own), own, thread_, now()});
      tick();
    }
  }

  bool precedes(Stamp access) const {
    return access < launch_start_ || precedes_in_block(access) ||
           (access >= cluster_start_ && access < cluster_barrier_) ||
           (!acquires_.empty() && was_published(access));
  }

 private:
  struct Release {
    Stamp block_start;
    Stamp block_until;  // Covers the whole block's accesses before this time,
    Stamp own_until;    // and the releasing thread's before this one.
    unsigned thread;
    Stamp made;
  };

  struct Acquire {
    const std::vector<Release>* releases;
    Stamp made;
  };

  Stamp tick() { return time_ += kMaxThreads; }

  size_t starts_before(Stamp stamp) const {
    return std::upper_bound(block_starts_.begin(), block_starts_.end(), stamp) -
           block_starts_.begin() - 1;
  }

  bool precedes_in_block(Stamp access) const {
    if (access < block_start_) return false;
    const unsigned other = thread_of(access);
    return access < barrier_ || other == thread_ ||
           (other / kWarpSize == thread_ / kWarpSize &&
            access < known_[thread_][other % kWarpSize]);
  }

  bool was_published(Stamp access) const {
    const Stamp block_start = block_starts_[starts_before(access)];
    for (const Acquire& acquire : acquires_) {
      if (!precedes_in_block(acquire.made)) continue;
      auto release = std::partition_point(
          acquire.releases->begin(), acquire.releases->end(),
          [&](const Release& earlier) { return earlier.block_start < block_start; });
      for (; release != acquire.releases->end() && release->block_start == block_start &&
             release->made / kMaxThreads < acquire.made / kMaxThreads;
           ++release) {
        if (access < release->block_until ||
            (thread_of(access) == release->thread && access < release->own_until)) {
          return true;
        }
      }
    }
    return false;
  }

  Stamp time_ = 0;
  Stamp launch_start_ = 0;
  Stamp cluster_start_ = 0;
  Stamp cluster_barrier_ = 0;
  Stamp block_start_ = 0;
  Stamp barrier_ = 0;
  Stamp fence_ = 0;  // The block's latest.
  unsigned thread_ = 0;
  // known_[t][lane]: that lane's accesses before this time are ordered before thread t. Entries
  // left by earlier blocks are older than anything they are compared with.
  Stamp known_[kMaxThreads][kWarpSize] = {};
  Stamp fenced_[kMaxThreads] = {};
  std::vector<Stamp> block_starts_;
  std::vector<uint64_t> turns_;
  std::unordered_map<uintptr_t, std::vector<Release>> releases_;
  std::vector<Acquire> acquires_;
};

}  // namespace opmill::emulator
