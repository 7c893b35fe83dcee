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
    if (pending_fault.empty() && !calls_.back().partial && !sparse) check_outputs(calls_.back());
    calls_.pop_back();
    device_lock_.unlock();
  }

  void launch(const LaunchRequest& request) {
    const std::lock_guard lock(device_lock_);
    if (!inside_call("a kernel is launched") || !pending_fault.empty()) return;
    Call& call = calls_.back();
    call.last_kernel = request.name;
    call.last_site = reinterpret_cast<uintptr_t>(request.site);
    try {
      run(call, request);
    } catch (Fault& fault) {
      pending_fault = in_last_launch(fault, call).json(call.op);
    } catch (const std::bad_alloc&) {
      pending_fault = out_of_memory().json(call.op);
    }
    checker = nullptr;
  }

  // Of the host's own code, at `fault.instruction`.
  void fail_in_launcher(Fault fault) {
    const std::lock_guard lock(device_lock_);
    if (!inside_call("a launcher runs") || !pending_fault.empty()) return;
    pending_fault = fault.in("code", code_to_json(fault.instruction)).json(calls_.back().op);
  }

  void transfer(Span span, bool writing, uintptr_t caller) {
    const std::lock_guard lock(device_lock_);
    if (!inside_call("memory is copied") || span.begin == span.end) return;
    Shadow& memory = calls_.back().memory;
    const size_t size = span.end - span.begin;
    Fault fault("out_of_bounds", format("a copy or fill of %zu bytes is in no tensor", size));
    for (const Buffer& buffer : memory.buffers) {
      if (!buffer.span.holds(span.begin)) continue;
      if (!buffer.span.holds(span.begin, size)) {
        fault = {"out_of_bounds", format("a copy or fill of %zu bytes reaches past the end", size)};
        fault.at(buffer, buffer.span.end);
      } else if (writing && !buffer.writable()) {
        fault = Fault("write_to_input", "a copy into an input, or a fill").at(buffer, span.begin);
      } else {
        if (writing) memory.declare_bytes(buffer.name, span, Access::InOut);
        return;
      }
    }
    fail_in_launcher(fault.by(caller));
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
  std::atomic<bool> sparse{false};

  Ordering ordering;
  Coalescer coalescer;
  Scheduler scheduler{ordering, coalescer};
  MemoryChecker* checker = nullptr;

 private:
  struct Call {
    std::string op;
    std::string last_kernel;
    // Where a hand-written source launched it.
    uintptr_t last_site = 0;
    Shadow memory;
    bool partial = false;
    int launches = 0;
  };

  static Fault& in_last_launch(Fault& fault, const Call& call) {
    if (!call.last_kernel.empty()) fault.in("kernel", to_json(call.last_kernel));
    if (!call.last_site) return fault;
    return fault.in("code", code_to_json(fault.instruction))
        .in("site", code_to_json(call.last_site));
  }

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
    if (sparse && ++call.launches > kSparseLaunches) {
      throw Fault(kOverBudget, "the launcher has a launch for each part of a huge tensor");
    }
    const BlockSelection blocks(request.grid, edge_blocks * request.cluster);
    call.partial |= blocks.partial();
    for (Buffer& buffer : call.memory.buffers) buffer.traffic[0] = buffer.traffic[1] = {};
    MemoryChecker memory(request, blocks, image_of(request.kernel), call.memory, call.partial,
                         ordering, coalescer);
    checker = &memory;
    SparseChecker bounds(call.memory);
    if (sparse) memory.sparse = &bounds;
    uint64_t finished = 0;
    coalescer.shared = {};
    scheduler.begin_launch(request);
    try {
      for (uint64_t turn = 0; turn < blocks.size(); turn += request.cluster) {
        bounds.begin_block();
        finished += run_within_budget(blocks, turn) ? request.cluster : 0;
      }
    } catch (const Fault& fault) {
      coalescer.flush();  // It points into the buffers of `memory`.
      if (!memory.collision || !strcmp(fault.kind, "assertion")) throw;
    } catch (...) {
      coalescer.flush();
      throw;
    }
    if (memory.collision) throw *memory.collision;
    log_launch(call, request, finished, memory.shared_bytes());
    if (sparse) log_extents(call, finished == blocks.size());
  }

  bool run_within_budget(const BlockSelection& blocks, uint64_t turn) {
    try {
      scheduler.run_cluster(blocks, turn);
      return true;
    } catch (const Fault& fault) {
      if (fault.kind != kOverBudget) throw;
      coalescer.flush();
      return false;
    }
  }

  // How far into each tensor the call's launches have gone so far.
  void log_extents(const Call& call, bool finished) {
    for (const Buffer& buffer : call.memory.buffers) {
      const auto [address, instruction] = buffer.furthest;
      log(format(R"({"event":"extent","argument":%s,"bytes":%lu,"reached":%lu,"finished":%d,)"
                 R"("kernel":%s,"code":%s,"site":%s})",
                 to_json(buffer.name).c_str(), buffer.span.end - buffer.span.begin,
                 address ? address - buffer.span.begin : 0, finished,
                 to_json(call.last_kernel).c_str(), code_to_json(instruction).c_str(),
                 code_to_json(call.last_site).c_str()));
    }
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
      pending_fault = in_last_launch(fault, call).at(buffer, unwritten).json(call.op);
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
               R"("shared_bytes":%zu,"shared_requests":%lu,"bank_conflicts":%lu,)"
               R"("by_hand":%d,"arguments":[%s]})",
               to_json(call.op).c_str(), to_json(call.last_kernel).c_str(),
               to_json(request.grid).c_str(), to_json(request.block).c_str(), blocks_run,
               shared_bytes, coalescer.shared.requests, coalescer.shared.bank_conflicts,
               request.site != nullptr, arguments.c_str()));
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
