// Shares the positions of an op's lists among torch's threads, in one parallel region.
#pragma once

#include <ATen/Parallel.h>
#include <ATen/ThreadLocalState.h>

#include <atomic>
#include <mutex>
#include <thread>

namespace opmill::host {

class Crew {
 public:
  // Calls work(task) for each task below `count`. Threads take them in turn.
  template <class Work>
  void run(int64_t count, Work work) {
    if (count < 2 || at::get_num_threads() < 2 || at::in_parallel_region()) {
      for (int64_t task = 0; task < count; ++task) work(task);
      return;
    }
    const at::ThreadLocalState state;
    std::atomic<int64_t> next = 0, done = 0;
    std::mutex failing;
    std::exception_ptr error;
    int64_t failed = count;
    at::parallel_for(0, std::min<int64_t>(count, at::get_num_threads()), 1, [&](int64_t, int64_t) {
      const bool is_caller = std::this_thread::get_id() == caller_;
      std::optional<at::ThreadLocalStateGuard> guard;
      if (!is_caller) guard.emplace(state);
      for (int64_t task; (task = next++) < count; ++done) {
        try {
          work(task);
        } catch (...) {
          // The error is that of the first task to fail, whichever thread was quicker.
          const std::lock_guard<std::mutex> lock(failing);
          if (task < failed) failed = task, error = std::current_exception();
        }
        if (is_caller) serve();
      }
      while (is_caller && done < count) serve(), std::this_thread::yield();
    });
    if (error) std::rethrow_exception(error);
  }

  // Runs `errand` on the thread that made the crew. That one may hold Python's lock.
  void on_caller(c10::function_ref<void()> errand) {
    if (std::this_thread::get_id() == caller_) return errand();
    const std::lock_guard<std::mutex> lock(asking_);
    waiting_ = &errand;
    while (waiting_) std::this_thread::yield();
    if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
  }

 private:
  void serve() {
    if (!waiting_) return;
    try {
      (*waiting_)();
    } catch (...) {
      failure_ = std::current_exception();
    }
    waiting_ = nullptr;
  }

  const std::thread::id caller_ = std::this_thread::get_id();
  std::mutex asking_;
  std::atomic<const c10::function_ref<void()>*> waiting_ = nullptr;
  std::exception_ptr failure_;
};

}  // namespace opmill::host
