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
    likes_.assign(length, false);
    spans_.resize(op_.written ? length * std::popcount(op_.front.lists) : 0);
    const auto rehearse = [&](int64_t task) {
      survey(starts_[task], starts_[task + 1]);
      run_positions(starts_[task], starts_[task + 1], {.rehearses = true, .crew = &crew_});
    };
    if (on_cpu_) {
      crew_.run(works_.size(), rehearse);
    } else {
      for (size_t task = 0; task < works_.size(); ++task) rehearse(task);
    }
    if (op_.written) require_separate_writes();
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

  // The bytes between a tensor's first and last.
  struct Span {
    const char *first = nullptr, *last = nullptr;
    int32_t argument, place;
  };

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

  static bool is_alike(const at::Tensor* a, const at::Tensor* b) {
    return a && b && a->key_set() == b->key_set() && a->layout() == c10::kStrided &&
           !a->is_nested() && a->dtype() == b->dtype() && a->device() == b->device() &&
           a->sizes() == b->sizes() && a->strides() == b->strides();
  }

  Span span_of(int argument, int64_t place) const {
    const at::Tensor* tensor = tensor_in(at(argument, place));
    if (!tensor || tensor->layout() != c10::kStrided || tensor->is_nested() || tensor->numel() == 0)
      return {};
    const Memory memory = memory_of(*tensor);
    return {memory.data, memory.last_byte(), argument, int32_t(place)};
  }

  void survey(int64_t first, int64_t last) {
    for (int64_t place = first; place < last; ++place) {
      bool like = place > first;
      int64_t row = 0;
      for (uint64_t rest = op_.front.lists; rest; rest &= rest - 1, row += length) {
        const Arguments items = items_[lowest(rest)];
        like = like && is_alike(tensor_in(items[place]), tensor_in(items[place - 1]));
        if (op_.written) spans_[row + place] = span_of(lowest(rest), place);
      }
      likes_[place] = like;
    }
  }

  void run_positions(int64_t first, int64_t last, Company company,
                     Results* results = nullptr) const {
    Stack scalars = arguments_at(first);
    Pointers tensors = tensors_in(scalars);
    const auto program = [&](program::Call& call) { binding_.wrappers.program(call, scalars); };
    const Invocation invocation = {tensors, program};
    company.lists = items_.data();
    for (int64_t place = first, unlike = first; place < last; ++place) {
      for (uint64_t rest = op_.front.lists; rest; rest &= rest - 1)
        tensors[lowest(rest)] = tensor_in(items_[lowest(rest)][place]);
      if (op_.front.draws) scalars.back() = place;
      for (unlike = std::max(unlike, place + 1); unlike < last && likes_[unlike];) ++unlike;
      company.place = place, company.likes = company.crew ? unlike - place - 1 : 0;
      try {
        Forward forward(binding_, invocation, {}, company);
        Tensors made = forward.run();
        for (size_t n = 0; results && n < made.size(); ++n)
          (*results)[n][place] = std::move(made[n]);
        place += forward.likes_served();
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

  // Within and across positions, and with the plain arguments.
  void require_separate_writes() {
    for (size_t n = 0; n < arguments_.size(); ++n) {
      if (!contains(op_.front.lists, n)) spans_.push_back(span_of(n, 0));
    }
    std::erase_if(spans_, [](const Span& span) { return !span.first; });
    // Tensors are often made in order, which a merge sort is quick on.
    std::stable_sort(spans_.begin(), spans_.end(),
                     [](auto& a, auto& b) { return a.first < b.first; });
    // The spans that may reach further: those that are read, and those that are written.
    std::vector<const Span*> open[2];
    const char* reach = nullptr;
    for (const Span& span : spans_) {
      const bool is_written = contains(op_.written, span.argument);
      if (span.first > reach) open[0].clear(), open[1].clear();
      for (int kind = !is_written; span.first <= reach && kind < 2; ++kind) {
        std::erase_if(open[kind], [&](const Span* other) { return other->last < span.first; });
        for (const Span* other : open[kind])
          is_written ? require_separate(span, *other) : require_separate(*other, span);
      }
      open[is_written].push_back(&span);
      reach = std::max(reach, span.last);
    }
  }

  void require_separate(const Span& written, const Span& other) const {
    const auto memory = [&](const Span& own) {
      return memory_of(at(own.argument, own.place).toTensor());
    };
    if (!overlaps(memory(written), memory(other))) return;
    const bool is_listed = contains(op_.front.lists, other.argument);
    throw at_position(
        contains(op_.front.lists, written.argument) ? written.place : other.place,
        {c10::str(item(op_.arguments, written.argument), " is written, but shares memory with ",
                  item(op_.arguments, other.argument),
                  is_listed ? c10::str(" at position ", other.place) : "")});
  }

  const Binding& binding_;
  const table::Op& op_;
  const Arguments arguments_;
  c10::SmallVector<Arguments, 16> items_;
  c10::Device device_ = c10::kCPU;
  bool on_cpu_ = true;
  // Where each task's positions start, and its work.
  std::vector<int64_t> starts_, works_;
  // Whether a position's tensors differ from the one's before only in their addresses.
  std::vector<char> likes_;
  std::vector<Span> spans_;
  Crew crew_;
};

}  // namespace opmill::host
