// Models the time that one multiprocessor takes for the instructions that some blocks executed.
//
// Each scheduler issues one instruction a cycle, from the warp that has waited longest. A warp
// waits for the compiler's stall counts and scoreboards, for a free pipe, and for its block at a
// barrier. DRAM serves the multiprocessor's share of the bandwidth, in order.
#pragma once

#include <queue>

#include "program.h"

namespace sass {

// One trace for each warp.
using BlockTrace = std::vector<Trace>;

inline int resident_blocks(const Launch& launch) {
  using namespace h100;
  const int warps = (launch.threads + kWarp - 1) / kWarp;
  const int registers = (launch.registers + kRegisterStep - 1) / kRegisterStep * kRegisterStep;
  const int by_registers = kRegisters / kSchedulers / (registers * kWarp) * kSchedulers;
  return std::min({kMostBlocks, std::min(kMostWarps, by_registers) / warps,
                   kSharedBytes / launch.shared_bytes});
}

class Replay {
 public:
  Replay(const Launch& launch, const Program& program, const std::vector<BlockTrace>& blocks)
      : program_(program), blocks_(blocks), slots_(resident_blocks(launch)) {
    using namespace h100;
    const int busy = std::min(launch.blocks, kMultiprocessors);
    const double bytes_per_cycle = kBytesPerMicrosecond / kCyclesPerMicrosecond / busy;
    cycles_per_sector_ = kSectorBytes / std::min(bytes_per_cycle, kMostBytesPerCycle);
  }

  double microseconds() {
    for (Slot& slot : slots_) start_block(slot, 0);
    for (int64_t ready = 0; ready > 0 || !sleeping_.empty(); ++now_) {
      if (ready == 0) now_ = std::max(now_, sleeping_.top().cycle);
      for (; !sleeping_.empty() && sleeping_.top().cycle <= now_; sleeping_.pop(), ++ready) {
        schedulers_[sleeping_.top().warp->scheduler].ready.push_back(sleeping_.top().warp);
      }
      for (Scheduler& scheduler : schedulers_) ready -= issue_one(scheduler);
    }
    return std::max<double>(now_, dram_free_) / h100::kCyclesPerMicrosecond;
  }

 private:
  static constexpr int kScoreboards = 6;
  struct Slot;

  struct Running {
    Slot* slot;
    int scheduler;
    const Event* next;
    const Event* end;
    // The cycle at which each is free.
    int64_t scoreboards[kScoreboards] = {};
  };

  struct Alarm {
    int64_t cycle;
    int64_t order;
    Running* warp;

    auto operator<=>(const Alarm&) const = default;
  };

  // The place of one resident block.
  struct Slot {
    std::vector<Running> warps;
    size_t unfinished = 0;
    std::vector<Alarm> at_barrier;
  };

  struct Scheduler {
    std::vector<Running*> ready;
    int64_t pipe_free[int(h100::Pipe::Count)] = {};
  };

  void start_block(Slot& slot, int64_t cycle) {
    if (started_ == blocks_.size()) return;
    const BlockTrace& block = blocks_[started_++];
    slot.warps.clear();
    for (const Trace& trace : block) {
      const size_t place = (&slot - slots_.data()) * block.size() + slot.warps.size();
      const int scheduler = place % h100::kSchedulers;
      slot.warps.push_back({&slot, scheduler, trace.data(), trace.data() + trace.size()});
    }
    slot.unfinished = block.size();
    for (Running& warp : slot.warps) sleeping_.push({cycle, ++alarms_, &warp});
  }

  bool issue_one(Scheduler& scheduler) {
    for (auto warp = scheduler.ready.begin(); warp != scheduler.ready.end(); ++warp) {
      const int pipe = int(program_.steps[(*warp)->next->instruction].pipe);
      if (scheduler.pipe_free[pipe] > now_) continue;
      scheduler.pipe_free[pipe] = now_ + h100::kPipeCycles[pipe];
      Running& chosen = **warp;
      scheduler.ready.erase(warp);
      issue(chosen);
      return true;
    }
    return false;
  }

  int64_t completion(const Event& event, const Step& step) {
    if (event.level == Level::L2) return now_ + h100::kL2;
    if (event.level != Level::Dram) return now_ + step.latency;
    dram_free_ = std::max<double>(dram_free_, now_) + event.dram_sectors * cycles_per_sector_;
    return std::max<int64_t>(now_ + h100::kDram, dram_free_ + h100::kL2);
  }

  void issue(Running& warp) {
    const Event& event = *warp.next++;
    const Step& step = program_.steps[event.instruction];
    const auto hold = [&](int scoreboard, int64_t until) {
      if (scoreboard >= kScoreboards) return;
      warp.scoreboards[scoreboard] = std::max(warp.scoreboards[scoreboard], until);
    };
    hold(step.instruction.write_scoreboard, completion(event, step));
    hold(step.instruction.read_scoreboard, now_ + h100::kOperandRead);

    Slot& slot = *warp.slot;
    if (warp.next == warp.end) {
      if (--slot.unfinished == 0) return start_block(slot, now_ + h100::kBlockStart);
    } else {
      int64_t cycle = now_ + std::max(step.instruction.stall, 1) + event.jumps * h100::kBranch;
      const int awaited = program_.steps[warp.next->instruction].instruction.waits_for;
      for_lanes(awaited, [&](int n) { cycle = std::max(cycle, warp.scoreboards[n]); });
      if (!event.meets_block) return sleeping_.push({cycle, ++alarms_, &warp});
      slot.at_barrier.push_back({cycle, ++alarms_, &warp});
    }
    if (slot.at_barrier.size() < slot.unfinished) return;
    for (Alarm alarm : std::exchange(slot.at_barrier, {})) {
      alarm.cycle = std::max(alarm.cycle,
                             now_ + (event.meets_cluster ? h100::kClusterBarrier : h100::kBarrier));
      sleeping_.push(alarm);
    }
  }

  const Program& program_;
  const std::vector<BlockTrace>& blocks_;
  std::vector<Slot> slots_;
  Scheduler schedulers_[h100::kSchedulers];
  std::priority_queue<Alarm, std::vector<Alarm>, std::greater<>> sleeping_;
  double cycles_per_sector_;
  double dram_free_ = 0;
  int64_t now_ = 0;
  int64_t alarms_ = 0;
  size_t started_ = 0;
};

}  // namespace sass
