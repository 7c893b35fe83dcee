// Picks the instance of a stage that runs a launch. Nothing here knows torch.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <string>

#include "opmill/instance.h"

namespace opmill::host {

// The dimension that is innermost in memory, found before those of size 1 are dropped. So it is
// the same for a batch of one as for any other.
struct Innermost {
  Side side;
  // Whether it has size 1, so that the launch lacks it.
  bool dropped;
  // Whether the stage loops over one named axis, which is last in every pattern that holds it.
  bool is_last_axis;
  Stride strides[kMaxKeyedOperands];
  int blocking = 0;
  std::array<uint8_t, kMaxInnerLoops> loops = {};
};

// A key, and the function that serves it. runtime/instances.py reads and fills in its first fields.
struct Instance {
  StageFunction function = nullptr;
  int32_t stage;
  int32_t operand_count;
  Key key;
  uint64_t generation;
  const Instance* next;
};

// False if the key would not be true of the launch, which then runs in the general instance.
bool find_key(const Launch& launch, const Innermost& innermost, Key& key);

// For a general instance, which is free to follow the sizes.
Side inner_side(const Launch& launch);

// Python sets these. Each change starts a generation, which forgets what was chosen before.
struct InstanceSettings {
  std::atomic<bool> enabled = false;
  std::atomic<bool> allows_32_bits = true;
  std::atomic<uint64_t> generation = 0;
};
inline InstanceSettings instance_settings;

// One op's kernels on one back end. Any number of threads may use it, and none takes a lock.
class Kernels {
 public:
  std::atomic<const StageFunction*> general = nullptr;

  // `ask(request)` calls Python, once for each key. A refusal is remembered like an answer.
  template <class FindInnermost, class Ask>
  StageFunction choose(int stage, Launch& launch, FindInnermost find_innermost, Ask ask) {
    launch.general = general[stage];
    const bool enabled = instance_settings.enabled;
    if ((enabled || launch.independent_rows) && launch.operand_count <= kMaxKeyedOperands) {
      Innermost innermost;
      find_innermost(innermost);
      launch.inner = innermost.side;
      const StageFunction own = enabled ? specialised(stage, launch, innermost, ask) : nullptr;
      if (own || launch.independent_rows) return own ? own : launch.general;
    }
    launch.inner = inner_side(launch);
    return launch.general;
  }

  // Null if there is no instance for the launch.
  template <class Ask>
  StageFunction specialised(int stage, const Launch& launch, const Innermost& innermost, Ask ask) {
    Instance wanted = {.stage = stage, .operand_count = launch.operand_count};
    wanted.generation = instance_settings.generation;
    if (!find_key(launch, innermost, wanted.key)) return nullptr;
    if (const Instance* known = find(wanted)) return known->function;
    ask(" instance " + std::to_string(reinterpret_cast<uintptr_t>(&wanted)));
    insert(wanted);
    return wanted.function;
  }

 private:
  static constexpr int kBucketBits = 5;

  std::atomic<const Instance*>& bucket(const Instance& instance);
  const Instance* find(const Instance& wanted);
  void insert(const Instance& instance);

  // Chains that only grow at the head. Their links are never freed, since a reader may be on one.
  std::atomic<const Instance*> buckets_[1 << kBucketBits] = {};
};

}  // namespace opmill::host
