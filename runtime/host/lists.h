// Runs an op's core for each position of its lists, on real tensors.
#pragma once

#include <numeric>

#include "forward.h"

namespace opmill::host {

inline Refusal at_position(int64_t place, Refusal refusal) {
  refusal.message = "at position " + std::to_string(place) + " of the lists, " + refusal.message;
  return refusal;
}

// The arguments of an op with lists: the front's, and the seed if it draws.
class Lists {
 public:
  Lists(const Binding& binding, Arguments arguments)
      : binding_(binding), op_(binding.op), arguments_(arguments), items_(arguments.size()) {
    const int first = lowest(op_.front.lists);
    length = arguments[first].toListRef().size();
    for (uint64_t rest = op_.front.lists; rest; rest &= rest - 1) {
      const int n = lowest(rest);
      items_[n] = arguments[n].toListRef();
      if (int64_t(items_[n].size()) == length) continue;
      throw Refusal{c10::str(item(op_.arguments, n), " has ", items_[n].size(), " tensor(s), but ",
                             item(op_.arguments, first), " has ", length, ", so position ",
                             std::min<int64_t>(length, items_[n].size()), " is missing from one")};
    }
  }

  const c10::IValue& at(int argument, int64_t place) const {
    return contains(op_.front.lists, argument) ? items_[argument][place] : arguments_[argument];
  }

  // Those of the core.
  Stack arguments_at(int64_t place) const {
    Stack stack;
    for (size_t n = 0; n < arguments_.size(); ++n) stack.push_back(at(n, place));
    if (op_.front.draws) stack.push_back(place);
    return stack;
  }

  // Calls visit(tensor, argument, place) for each tensor in these arguments, a plain one once.
  template <class Visit>
  void each_tensor(uint64_t arguments, Visit visit) const {
    for (size_t n = 0; n < arguments_.size(); ++n) {
      const int64_t count = contains(op_.front.lists, n) ? length : 1;
      for (int64_t place = 0; contains(arguments, n) && place < count; ++place) {
        if (const at::Tensor* tensor = tensor_in(at(n, place))) visit(*tensor, int(n), place);
      }
    }
  }

  // Raises what any position would, and writes nothing.
  void check() {
    if (length == 0) return;
    plan();
    // The first task looks across the positions. Its error counts only if they are sound.
    const int64_t tasks = works_.size();
    std::exception_ptr shared_memory;
    const auto all = [&](int64_t task) {
      if (task > 0)
        return run_positions(starts_[task - 1], starts_[task], {.rehearses = true, .crew = &crew_});
      try {
        require_separate_positions();
      } catch (...) {
        shared_memory = std::current_exception();
      }
    };
    if (on_cpu_ && tasks > 1) {
      crew_.run(tasks + 1, all);
    } else {
      for (int64_t task = 0; task <= tasks; ++task) all(task);
    }
    if (shared_memory) std::rethrow_exception(shared_memory);
  }

  // For each result, a tensor for each position.
  std::vector<std::vector<at::Tensor>> run() {
    check();
    Results results(count(op_.results), std::vector<at::Tensor>(length));
    if (length == 0) return results;
    // A plain argument that is written goes from each position to the next.
    const bool in_order = op_.written & ~op_.front.lists;
    if (in_order) {
      run_positions(0, length, {}, &results);
    } else if (on_cpu_) {
      run_on_threads(results);
    } else {
      run_together(results);
    }
    return results;
  }

  int64_t length;

 private:
  using Results = std::vector<std::vector<at::Tensor>>;

  // What a position costs beside its elements, and what a thread takes at once, in elements.
  static constexpr int64_t kCallWork = 2000, kTaskWork = 1 << 16;

  const at::Tensor* leader(int64_t place) const {
    return tensor_in(at(lowest(op_.front.lists), place));
  }

  // Cuts the positions into tasks.
  void plan() {
    if (leader(0)) device_ = leader(0)->device();
    on_cpu_ = device_.is_cpu() && !emulating;
    starts_ = {0}, works_ = {0};
    for (int64_t place = 0; place < length; ++place) {
      const at::Tensor* tensor = leader(place);
      if (tensor && tensor->device() != device_) {
        throw at_position(place, {c10::str(item(op_.arguments, lowest(op_.front.lists)), " is on ",
                                           tensor->device(), ", but the first is on ", device_)});
      }
      const int64_t work = kCallWork + (tensor ? tensor->numel() : 0);
      if (works_.back() > 0 && works_.back() + work > kTaskWork)
        starts_.push_back(place), works_.push_back(0);
      works_.back() += work;
    }
    starts_.push_back(length);
  }

  void run_positions(int64_t first, int64_t last, Company company, Results* results = nullptr) const {
    Stack scalars = arguments_at(first);
    Pointers tensors = tensors_in(scalars);
    const auto program = [&](program::Call& call) { binding_.wrappers.program(call, scalars); };
    const Invocation invocation = {tensors, program};
    for (int64_t place = first; place < last; ++place) {
      for (uint64_t rest = op_.front.lists; rest; rest &= rest - 1)
        tensors[lowest(rest)] = tensor_in(items_[lowest(rest)][place]);
      if (op_.front.draws) scalars.back() = place;
      try {
        Tensors made = Forward(binding_, invocation, {}, company).run();
        for (size_t n = 0; results && n < made.size(); ++n) (*results)[n][place] = std::move(made[n]);
      } catch (const Refusal& refusal) {
        throw at_position(place, refusal);
      }
    }
  }

  // A tensor that would leave the other threads waiting gets them all to itself.
  void run_on_threads(Results& results) {
    const int64_t total = std::accumulate(works_.begin(), works_.end(), int64_t(0));
    const int64_t largest = std::max(total / (8 * at::get_num_threads()), kTaskWork);
    std::vector<int64_t> shared;
    const auto run = [&](int64_t task) {
      run_positions(starts_[task], starts_[task + 1], {.crew = &crew_}, &results);
    };
    for (size_t task = 0; task < works_.size(); ++task)
      works_[task] > largest ? run(task) : shared.push_back(task);
    crew_.run(shared.size(), [&](int64_t n) { run(shared[n]); });
  }

  void run_together(Results& results) const {
    const c10::OptionalDeviceGuard guard(device_);
    Queue queue;
    ending_emulation(binding_, queue.emulator, [&] {
      run_positions(0, length, {.queue = &queue}, &results);
      queue.flush();
    });
  }

  // Each position has checked its own tensors against each other.
  void require_separate_positions() const {
    struct Span {
      const char *first, *last;
      const at::Tensor* tensor;
      int32_t argument;
      int32_t place;
    };
    if (!(op_.written & op_.front.lists)) return;
    std::vector<Span> spans;
    spans.reserve(length * std::popcount(op_.front.lists));
    each_tensor(op_.front.lists, [&](const at::Tensor& tensor, int argument, int64_t place) {
      const Memory memory = memory_of(tensor);
      if (!memory.empty())
        spans.push_back({memory.data, memory.last_byte(), &tensor, argument, int32_t(place)});
    });
    // Tensors are often made in order, which a merge sort is quick on.
    std::stable_sort(spans.begin(), spans.end(), [](auto& a, auto& b) { return a.first < b.first; });
    // The spans that may reach further: those that are read, and those that are written.
    std::vector<const Span*> open[2];
    for (const Span& span : spans) {
      const bool is_written = contains(op_.written, span.argument);
      for (int kind = !is_written; kind < 2; ++kind) {
        std::erase_if(open[kind], [&](const Span* other) { return other->last < span.first; });
        for (const Span* other : open[kind]) {
          if (other->place == span.place || !overlaps(memory_of(*other->tensor), memory_of(*span.tensor)))
            continue;
          const Span &written = is_written ? span : *other, &rest = is_written ? *other : span;
          throw at_position(written.place,
                            {c10::str(item(op_.arguments, written.argument),
                                      " is written, but shares memory with ",
                                      item(op_.arguments, rest.argument), " at position ", rest.place)});
        }
      }
      open[is_written].push_back(&span);
    }
  }

  const Binding& binding_;
  const table::Op& op_;
  const Arguments arguments_;
  c10::SmallVector<Arguments, 16> items_;
  c10::Device device_ = c10::kCPU;
  bool on_cpu_ = true;
  // Where each task's positions start, and its work.
  std::vector<int64_t> starts_, works_;
  Crew crew_;
};

}  // namespace opmill::host
