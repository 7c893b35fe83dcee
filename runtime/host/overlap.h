// Whether strided tensors share memory, exactly: two halves of one buffer do not.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace opmill::host {

struct View {
  int rank;
  const int64_t* sizes;
  const int64_t* strides;
};

struct Memory {
  const char* data;
  int64_t item_size;
  View view;

  bool empty() const { return std::count(view.sizes, view.sizes + view.rank, 0) > 0; }

  const char* last_byte() const {
    int64_t last = 0;
    for (int dim = 0; dim < view.rank; ++dim) last += (view.sizes[dim] - 1) * view.strides[dim];
    return data + (last + 1) * item_size - 1;
  }
};

namespace overlap {

// `step` may be taken 0 to `most` times.
struct Term {
  int64_t step;
  int64_t most;
};

inline void add_terms(const Memory& memory, std::vector<Term>& terms) {
  for (int dim = 0; dim < memory.view.rank; ++dim) {
    const int64_t most = memory.view.sizes[dim] - 1;
    if (most > 0) terms.push_back({memory.view.strides[dim] * memory.item_size, most});
  }
  terms.push_back({1, memory.item_size - 1});
}

// Whether the terms, largest first, can add up to `target`. A search that is too long says yes.
inline bool reaches(const Term* term, const Term* end, int64_t target, int64_t& steps) {
  if (term == end || term->step == 0) return target == 0;
  int64_t rest = 0;
  for (const Term* later = term + 1; later != end; ++later) rest += later->step * later->most;
  for (int64_t times = std::min(term->most, target / term->step);
       times >= 0 && target - times * term->step <= rest; --times) {
    if (--steps < 0 || reaches(term + 1, end, target - times * term->step, steps)) return true;
  }
  return false;
}

}  // namespace overlap

inline bool overlaps(const Memory& a, const Memory& b) {
  if (a.empty() || b.empty() || a.last_byte() < b.data || b.last_byte() < a.data) return false;
  std::vector<overlap::Term> terms, merged;
  overlap::add_terms(a, terms);
  overlap::add_terms(b, terms);
  std::sort(terms.begin(), terms.end(), [](auto x, auto y) { return x.step > y.step; });
  for (const overlap::Term& term : terms) {
    if (!merged.empty() && merged.back().step == term.step) {
      merged.back().most += term.most;
    } else {
      merged.push_back(term);
    }
  }
  // A byte of `a`, counted up from its first, is a byte of `b`, counted down from its last.
  int64_t steps = 1 << 20;
  return overlap::reaches(merged.data(), merged.data() + merged.size(), b.last_byte() - a.data,
                          steps);
}

// Each stride must step over all that the smaller ones span.
inline bool overlaps_itself(const Memory& memory) {
  const View& view = memory.view;
  for (int dim = 0; dim < view.rank && !memory.empty(); ++dim) {
    int64_t span = 0;
    for (int other = 0; other < view.rank; ++other) {
      if (other != dim && view.strides[other] <= view.strides[dim]) {
        span += (view.sizes[other] - 1) * view.strides[other];
      }
    }
    if (view.sizes[dim] > 1 && view.strides[dim] <= span) return true;
  }
  return false;
}

}  // namespace opmill::host
