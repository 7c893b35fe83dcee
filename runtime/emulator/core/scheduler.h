// Runs the threads of a block: warp by warp, and each lane until it must wait for others.
#pragma once

#include <optional>

#include "coalescer.h"
#include "context.h"
#include "grid.h"

extern "C" {
OPMILL_EMULATOR_EXPORT opmill::emulator::Index3 opmill_emulator_thread_index,
    opmill_emulator_block_index, opmill_emulator_block_size, opmill_emulator_grid_size;
}

namespace opmill::emulator {

// The stack of the CUDA thread that is running, or null while host code is.
inline char* running_stack = nullptr;

class Scheduler {
 public:
  Scheduler(Ordering& ordering, Coalescer& coalescer) : ordering_(ordering), coalescer_(coalescer) {
    instance_ = this;
  }

  void begin_launch(const LaunchRequest& launch) {
    launch_ = &launch;
    size_ = volume(launch.block);
    opmill_emulator_block_size = launch.block;
    opmill_emulator_grid_size = launch.grid;
    for (unsigned i = 0; i < size_; ++i) threads_[i].index = unravel(i, launch.block);
    ordering_.begin_launch();
  }

  // Runs the cluster that starts at that turn. Its blocks take turns from one cluster barrier to
  // the next. Throws the first fault, with its block and thread.
  void run_cluster(const BlockSelection& blocks, uint64_t turn) {
    ordering_.begin_cluster();
    try {
      for (bool resumes = false;; resumes = true) {
        uintptr_t site = 0;
        for (unsigned rank = 0; rank < launch_->cluster; ++rank) {
          opmill_emulator_block_index = blocks[turn + rank];
          ordering_.begin_block(turn + rank);
          const uintptr_t own = run_block(paused_[rank], resumes);
          if (rank > 0 && own != site) {
            throw Fault("divergent_barrier",
                        "the blocks of a cluster do not reach the same barrier");
          }
          site = own;
        }
        if (!site) return;
        ordering_.cluster_barrier();
      }
    } catch (Fault& fault) {
      fibers_.release_all();
      fault.in("block", to_json(opmill_emulator_block_index));
      fault.in("thread", to_json(threads_[current_].index));
      throw;
    }
  }

  // The rest is called by the running CUDA thread, on its own stack.

  int block_barrier(bool predicate, uintptr_t site) {
    Thread& thread = threads_[current_];
    thread.site = site;
    thread.value = predicate;
    wait(State::AtBarrier);
    return thread.result;
  }

  void cluster_barrier(uintptr_t site) {
    threads_[current_].site = site;
    wait(State::AtClusterBarrier);
  }

  uint64_t warp_collective(WarpOp op, unsigned mask, uint64_t value, unsigned operand, int width,
                           uintptr_t site) {
    Thread& thread = threads_[current_];
    thread.site = site;
    thread.op = op;
    thread.mask = mask;
    thread.value = value;
    thread.operand = operand;
    thread.width = width;
    wait(State::InCollective);
    return thread.result;
  }

  bool is_parameter(const void* address) const {
    return launch_->is_parameter(reinterpret_cast<uintptr_t>(address));
  }

  void set_fault(Fault fault) { fault_ = std::move(fault); }

  // Leaves the thread's stack for good, so the access that faulted never happens.
  [[noreturn]] void abandon() {
    wait(State::Exited);
    __builtin_unreachable();
  }

 private:
  enum class State { Unstarted, Ready, InCollective, AtBarrier, AtClusterBarrier, Exited };

  struct Thread {
    State state;
    Index3 index;
    Fiber* fiber;
    uintptr_t site;
    WarpOp op;
    unsigned mask;
    unsigned operand;
    int width;
    uint64_t value;
    uint64_t result;
  };

  // Returns the cluster barrier at which its threads wait in `paused`, or 0 if all have exited.
  uintptr_t run_block(std::vector<Thread>& paused, bool resumes) {
    if (resumes) std::copy(paused.begin(), paused.end(), threads_);
    for (unsigned i = 0; i < size_; ++i)
      threads_[i].state = resumes ? State::Ready : State::Unstarted;
    for (;;) {
      for (unsigned first = 0; first < size_; first += kWarpSize) run_warp(first);
      const Thread* waiter = meet();
      if (!waiter) return 0;
      if (waiter->state == State::AtBarrier) {
        release_barrier();
      } else {
        paused.assign(threads_, threads_ + size_);
        return waiter->site;
      }
    }
  }

  void enter(unsigned thread) {
    current_ = thread;
    opmill_emulator_thread_index = threads_[thread].index;
    ordering_.switch_to(thread);
  }

  void wait(State state) {
    Thread& thread = threads_[current_];
    thread.state = state;
    switch_context(thread.fiber->context, host_);
  }

  // A thread that exits hands its stack straight to the next lane, with no switch.
  static void fiber_main() {
    Scheduler& self = *instance_;
    for (;;) {
      self.launch_->run_thread(self.launch_->closure);
      const unsigned next = self.current_ + 1;
      if (next % kWarpSize == 0 || next == self.size_ ||
          self.threads_[next].state != State::Unstarted) {
        self.abandon();
      }
      self.threads_[self.current_].state = State::Exited;
      self.threads_[next].fiber = self.threads_[self.current_].fiber;
      self.enter(next);
    }
  }

  void resume(unsigned thread) {
    if (threads_[thread].state == State::Unstarted) {
      threads_[thread].fiber = fibers_.acquire(fiber_main);
    }
    Fiber* fiber = threads_[thread].fiber;
    enter(thread);
    __atomic_store_n(&running_stack, fiber->stack, __ATOMIC_RELAXED);
    switch_context(host_, fiber->context);
    __atomic_store_n(&running_stack, nullptr, __ATOMIC_RELAXED);
    if (fault_) {
      const Fault fault = std::move(*fault_);
      fault_.reset();
      throw fault;
    }
    if (threads_[current_].state == State::Exited) fibers_.release(fiber);
  }

  // Until every lane has exited or waits at a barrier.
  void run_warp(unsigned first) {
    const unsigned lanes = std::min(kWarpSize, size_ - first);
    for (;;) {
      unsigned live = 0;
      unsigned waiting = 0;
      for (unsigned lane = 0; lane < lanes; ++lane) {
        const State& state = threads_[first + lane].state;
        if (state == State::Unstarted || state == State::Ready) resume(first + lane);
        live |= unsigned{state != State::Exited} << lane;
        waiting |= unsigned{state == State::InCollective} << lane;
      }
      coalescer_.flush();
      if (!waiting) return;
      complete_collectives(first, live, waiting);
    }
  }

  void complete_collectives(unsigned first, unsigned live, unsigned waiting) {
    const Thread* warp = threads_ + first;
    bool progressed = false;
    unsigned absent = 0;
    for (unsigned pending = waiting; pending;) {
      const unsigned lane = __builtin_ctz(pending);
      const Thread& leader = warp[lane];
      unsigned arrived = 0;
      for (unsigned rest = pending; rest; rest &= rest - 1) {
        const unsigned other = __builtin_ctz(rest);
        if (warp[other].mask != leader.mask || warp[other].op != leader.op) continue;
        // The lanes that wait at one `__activemask` are those that run together.
        if (leader.op == WarpOp::ActiveMask && warp[other].site != leader.site) continue;
        if (!(leader.mask >> other & 1)) reject_mask(first + other, "leaves out the calling lane");
        arrived |= 1u << other;
      }
      if (arrived == (leader.mask & live) || leader.op == WarpOp::ActiveMask) {
        exchange(first, arrived, leader.op);
        progressed = true;
      } else if (pending == waiting) {
        absent = leader.mask & live & ~arrived;
      }
      pending &= ~arrived;
    }
    if (progressed) return;
    reject_mask(first + __builtin_ctz(waiting),
                format("names lane %d, which does not make the same call with the same mask",
                       __builtin_ctz(absent)));
  }

  void exchange(unsigned first, unsigned lanes, WarpOp op) {
    Thread* warp = threads_ + first;
    if (op == WarpOp::Sync) ordering_.warp_barrier(first, lanes);
    unsigned votes = 0;
    for (unsigned rest = op < WarpOp::Shuffle ? lanes : 0; rest; rest &= rest - 1) {
      const unsigned lane = __builtin_ctz(rest);
      votes |= unsigned{warp[lane].value != 0} << lane;
    }
    for (unsigned rest = lanes; rest; rest &= rest - 1) {
      const unsigned lane = __builtin_ctz(rest);
      warp[lane].state = State::Ready;
      warp[lane].result = votes;
      if (op < WarpOp::Shuffle) continue;
      const unsigned source = source_lane(first + lane);
      if (!(lanes >> source & 1)) {
        reject_mask(first + lane, format("reads lane %u, which does not take part", source));
      }
      warp[lane].result = warp[source].value;
    }
  }

  // The rule of PTX's shfl.sync: a source past the lane's segment means the lane itself.
  unsigned source_lane(unsigned index) {
    const Thread& thread = threads_[index];
    const int width = thread.width;
    if (width < 1 || width > static_cast<int>(kWarpSize) || (width & (width - 1))) {
      reject_mask(index, format("has width %d, which is not a power of two up to 32", width));
    }
    const int lane = index % kWarpSize;
    const int operand = thread.operand % kWarpSize;
    const int lowest = lane & -width;
    const int highest = lowest + width - 1;
    if (thread.op == WarpOp::Shuffle) return lowest + (operand & (width - 1));
    if (thread.op == WarpOp::ShuffleUp) return lane - operand >= lowest ? lane - operand : lane;
    const int source = thread.op == WarpOp::ShuffleDown ? lane + operand : lane ^ operand;
    return source <= highest ? source : lane;
  }

  [[noreturn]] void reject_mask(unsigned index, const std::string& problem) {
    const char* const names[] = {"__syncwarp",     "__ballot_sync",    "__any_sync",
                                 "__all_sync",     "__activemask",     "__shfl_sync",
                                 "__shfl_up_sync", "__shfl_down_sync", "__shfl_xor_sync"};
    current_ = index;
    const Thread& thread = threads_[index];
    throw Fault("warp_mask", format("%s with mask 0x%08x %s", names[static_cast<int>(thread.op)],
                                    thread.mask, problem.c_str()))
        .by(thread.site);
  }

  // Every thread has now exited or waits at a barrier. Returns one of the latter, if there is any.
  const Thread* meet() {
    const Thread* waiter = std::find_if(threads_, threads_ + size_, [](const Thread& thread) {
      return thread.state != State::Exited;
    });
    if (waiter == threads_ + size_) return nullptr;
    for (unsigned i = 0; i < size_; ++i) {
      const bool exited = threads_[i].state == State::Exited;
      if (exited || threads_[i].site != waiter->site) {
        current_ = i;
        throw Fault("divergent_barrier",
                    format("%s while thread %s waits at %s",
                           exited ? "the thread exited" : "the thread reached another barrier",
                           describe(waiter->index).c_str(),
                           waiter->state == State::AtBarrier ? "__syncthreads" : "sync_cluster"))
            .by(waiter->site);
      }
    }
    return waiter;
  }

  void release_barrier() {
    uint64_t count = 0;
    for (unsigned i = 0; i < size_; ++i) count += threads_[i].value;
    for (unsigned i = 0; i < size_; ++i) {
      threads_[i].state = State::Ready;
      threads_[i].result = count;
    }
    ordering_.block_barrier();
  }

  static inline Scheduler* instance_ = nullptr;

  Ordering& ordering_;
  Coalescer& coalescer_;
  const LaunchRequest* launch_ = nullptr;
  unsigned size_ = 0;
  unsigned current_ = 0;
  Thread threads_[kMaxThreads];
  std::vector<Thread> paused_[kClusterLimit];
  FiberPool fibers_;
  Context host_;
  std::optional<Fault> fault_;
};

}  // namespace opmill::emulator
