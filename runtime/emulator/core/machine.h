// The one emulated device: op calls, their launches, and the log of both.
#pragma once

#include <dlfcn.h>

#include <atomic>
#include <mutex>

#include "memory_checker.h"
#include "scheduler.h"

namespace opmill::emulator {

class Machine {
 public:
  void begin(const char* op) {
    device_lock_.lock();
    if (calls_.empty()) pending_fault.clear();
    calls_.emplace_back().op = op;
  }

  void declare(const Region& region) {
    const std::lock_guard lock(device_lock_);
    if (!inside_call("a tensor is declared")) return;
    Shadow& memory = calls_.back().memory;
    // The host declares an output again once it has filled it, as it does for a scatter.
    for (Buffer& buffer : memory.buffers) {
      const bool same = buffer.name == region.name && buffer.data == uintptr_t(region.data);
      if (same && buffer.access == Access::Output) buffer.access = region.access;
    }
    memory.declare(region);
  }

  void synchronize() {
    const std::lock_guard lock(device_lock_);
    if (!inside_call("the host synchronizes")) return;
    log(format(R"({"event":"synchronization","op":%s})", to_json(calls_.back().op).c_str()));
  }

  void end() {
    const std::lock_guard lock(device_lock_);
    if (!inside_call("a call is ended")) return;
    if (pending_fault.empty() && !calls_.back().partial) check_outputs(calls_.back());
    calls_.pop_back();
    device_lock_.unlock();
  }

  void launch(const LaunchRequest& request) {
    const std::lock_guard lock(device_lock_);
    if (!inside_call("a kernel is launched") || !pending_fault.empty()) return;
    Call& call = calls_.back();
    call.last_kernel = request.name;
    try {
      run(call, request);
    } catch (Fault& fault) {
      pending_fault = fault.in("kernel", to_json(call.last_kernel)).json(call.op);
    } catch (const std::bad_alloc&) {
      pending_fault = out_of_memory().json(call.op);
    }
    checker = nullptr;
  }

  // Valid until this thread's next call.
  const char* take_log() {
    const std::lock_guard lock(log_lock_);
    thread_local std::string taken;
    taken.clear();
    taken.swap(log_);
    return taken.c_str();
  }

  static Fault out_of_memory() { return {"out_of_memory", "the emulator ran out of host memory"}; }

  static inline thread_local std::string pending_fault;
  std::atomic<int> multiprocessors{132};
  std::atomic<uint64_t> edge_blocks{0};

  Ordering ordering;
  Coalescer coalescer;
  Scheduler scheduler{ordering, coalescer};
  MemoryChecker* checker = nullptr;

 private:
  struct Call {
    std::string op;
    std::string last_kernel;
    Shadow memory;
    bool partial = false;
  };

  bool inside_call(const char* action) {
    if (calls_.empty()) {
      pending_fault = Fault("launch_limit", format("%s outside any op call", action)).json("");
    }
    return !calls_.empty();
  }

  const Image& image_of(const void* kernel) {
    Dl_info info{};
    dladdr(kernel, &info);
    const Image& image = images_.try_emplace(info.dli_fbase, kernel).first->second;
    if (!image.has_symbols()) {
      throw Fault("launch_limit", "the kernel's library is deleted or stripped of its symbols");
    }
    return image;
  }

  void run(Call& call, const LaunchRequest& request) {
    check_limits(request);
    const BlockSelection blocks(request.grid, edge_blocks * request.cluster);
    call.partial |= blocks.partial();
    for (Buffer& buffer : call.memory.buffers) buffer.traffic[0] = buffer.traffic[1] = {};
    MemoryChecker memory(request, blocks, image_of(request.kernel), call.memory, call.partial,
                         ordering, coalescer);
    checker = &memory;
    coalescer.shared = {};
    scheduler.begin_launch(request);
    try {
      for (uint64_t turn = 0; turn < blocks.size(); turn += request.cluster) {
        scheduler.run_cluster(blocks, turn);
      }
    } catch (...) {
      coalescer.flush();  // It points into the buffers of `memory`.
      throw;
    }
    log_launch(call, request, blocks.size(), memory.shared_bytes());
  }

  static void check_outputs(Call& call) {
    for (const Buffer& buffer : call.memory.buffers) {
      uintptr_t unwritten = 0;
      if (buffer.access != Access::Output || !buffer.find_run(buffer.span, [&](Span run) {
            return unwritten = call.memory.first_unwritten(run);
          })) {
        continue;
      }
      Fault fault("unwritten_output", "no kernel wrote this element of the output");
      if (!call.last_kernel.empty()) fault.in("kernel", to_json(call.last_kernel));
      pending_fault = fault.at(buffer, unwritten).json(call.op);
      return;
    }
  }

  void log_launch(const Call& call, const LaunchRequest& request, uint64_t blocks_run,
                  size_t shared_bytes) {
    std::string arguments;
    for (const Buffer& buffer : call.memory.buffers) {
      arguments +=
          format("%s[%s,%s,%s]", arguments.empty() ? "" : ",", to_json(buffer.name).c_str(),
                 to_json(buffer.traffic[0]).c_str(), to_json(buffer.traffic[1]).c_str());
    }
    log(format(R"({"event":"launch","op":%s,"kernel":%s,"grid":%s,"block":%s,"blocks_run":%lu,)"
               R"("shared_bytes":%zu,"shared_requests":%lu,"bank_conflicts":%lu,"arguments":[%s]})",
               to_json(call.op).c_str(), to_json(call.last_kernel).c_str(),
               to_json(request.grid).c_str(), to_json(request.block).c_str(), blocks_run,
               shared_bytes, coalescer.shared.requests, coalescer.shared.bank_conflicts,
               arguments.c_str()));
  }

  void log(const std::string& line) {
    const std::lock_guard lock(log_lock_);
    log_ += line + '\n';
  }

  std::recursive_mutex device_lock_;
  std::deque<Call> calls_;  // A stack: an op's host may call another op.
  std::unordered_map<const void*, Image> images_;
  std::mutex log_lock_;
  std::string log_;
};

}  // namespace opmill::emulator
