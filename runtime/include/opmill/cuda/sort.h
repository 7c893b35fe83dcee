// Finds the positions of each row's first elements, in order.
//
// An element becomes an *item*: an integer key, with NaN the largest and the two zeros alike, and
// its position. No two items of a row are equal, so any method gives the stable order. A warp picks
// a few from a short row in its registers. Otherwise blocks sort *runs*, and launches merge those
// in pairs. No run keeps more items than are wanted.
#pragma once

#include "opmill/cuda/elements.h"
#include "opmill/cuda/launch.h"

namespace opmill::cuda {

OPMILL_DEVICE int32_t key_of(float x) {
  const int32_t bits = bit_cast<int32_t>(x + 0.0f);
  return x == x ? bits ^ (bits >> 31 & INT32_MAX) : INT32_MAX;
}
OPMILL_DEVICE int64_t key_of(double x) {
  const int64_t bits = bit_cast<int64_t>(x + 0.0);
  return x == x ? bits ^ (bits >> 63 & INT64_MAX) : INT64_MAX;
}
OPMILL_DEVICE int64_t key_of(int64_t x) { return x; }

template <class Key>
struct alignas(2 * sizeof(Key)) Item {
  Key key, position;

  // It comes after every real one.
  static OPMILL_DEVICE Item none() {
    const Key largest = sizeof(Key) == 4 ? INT32_MAX : INT64_MAX;
    return {largest, largest};
  }
  OPMILL_DEVICE bool operator<(Item other) const {
    return key < other.key || (key == other.key && position < other.position);
  }
};

// Operand `from` is indexed along the elements, and `to` along the positions that are wanted.
struct Sorting {
  Operand from, to;
  int dims;
  int64_t size[kMaxDims], rows;
  bool descending;

  OPMILL_INLINE int64_t length() const { return from.index_size[0]; }
  OPMILL_INLINE int64_t wanted() const { return to.index_size[0]; }

  OPMILL_DEVICE int64_t offset(const Operand& operand, int64_t row) const {
    int64_t found = 0;
    for (int dim = 0; dim + 1 < dims; ++dim)
      found += take_digit(row, size[dim]) * operand.stride[dim];
    return found + row * operand.stride[dims - 1];
  }

  template <class V, Dtype kDtype, class Key>
  OPMILL_DEVICE Item<Key> load(int64_t row_offset, int64_t position) const {
    if (position >= length()) return Item<Key>::none();
    const Key key = key_of(load_at<V, kDtype>(from, row_offset + position * from.index_stride[0]));
    return {descending ? ~key : key, Key(position)};
  }

  OPMILL_DEVICE void store(int64_t row, int64_t place, int64_t position) const {
    store_at<kAnyDtype>(to, offset(to, row) + place * to.index_stride[0], position);
  }
};

// A row's runs of `span` elements each, as they lie in scratch memory.
template <class Key>
struct Runs {
  Item<Key>* items;
  int64_t span, count, room;

  static Runs of(const Sorting& sorting, int64_t span) {
    return {nullptr, span, ceil_div(sorting.length(), span), smaller(span, sorting.wanted())};
  }
  OPMILL_DEVICE int64_t held(const Sorting& sorting, int64_t run) const {
    return run < count ? smaller(room, sorting.length() - run * span) : 0;
  }
  OPMILL_DEVICE Item<Key>* at(int64_t row, int64_t run) const {
    return items + (row * count + run) * room;
  }

  // A single run is the result.
  OPMILL_DEVICE void store(const Sorting& sorting, int64_t row, int64_t run, int64_t place,
                           Item<Key> item) const {
    if (place >= held(sorting, run)) return;
    count == 1 ? sorting.store(row, place, item.position) : void(at(row, run)[place] = item);
  }
};

// The dtype is a number here: nvcc cannot spell kAnyDtype, which has no name in the enum, in a
// kernel's stub.
template <class V, int kDtype, class Key>
__global__ void __launch_bounds__(tuning::kSortThreads)
    pick_in_warps(const __grid_constant__ Sorting sorting) {
  const int lane = threadIdx.x % kWarp;
  for (const int64_t thread : across_grid(sorting.rows * kWarp)) {
    const int64_t row = thread / kWarp, first = sorting.offset(sorting.from, row);
    Item<Key> items[tuning::kPickedPerLane];
#pragma unroll
    for (int n = 0; n < tuning::kPickedPerLane; ++n)
      items[n] = sorting.load<V, Dtype(kDtype), Key>(first, n * kWarp + lane);
    Key found = 0;
    for (int place = 0; place < sorting.wanted(); ++place) {
      Item<Key> best = items[0];
#pragma unroll
      for (int n = 1; n < tuning::kPickedPerLane; ++n) best = items[n] < best ? items[n] : best;
#pragma unroll
      for (int bit = 1; bit < kWarp; bit *= 2) {
        const Item<Key> other = {__shfl_xor_sync(kWholeWarp, best.key, bit),
                                 __shfl_xor_sync(kWholeWarp, best.position, bit)};
        best = other < best ? other : best;
      }
#pragma unroll
      for (int n = 0; n < tuning::kPickedPerLane; ++n)
        items[n] = items[n].position == best.position ? Item<Key>::none() : items[n];
      found = place == lane ? best.position : found;
    }
    if (lane < sorting.wanted()) sorting.store(row, lane, found);
  }
}

// A block takes `count` items, of one run or several, through a bitonic network.
template <class V, int kDtype, class Key>
__global__ void __launch_bounds__(tuning::kSortThreads)
    sort_runs(const __grid_constant__ Sorting sorting, Runs<Key> runs, int count) {
  Item<Key>* const items = dynamic_shared<Item<Key>>();
  const int span = int(runs.span), each = count / span;
  for (int64_t first = int64_t(blockIdx.x) * each; first < sorting.rows * runs.count;
       first += int64_t(gridDim.x) * each) {
    for (int n = threadIdx.x; n < count; n += blockDim.x) {
      int64_t row = first + n / span;
      const int64_t position = take_digit(row, runs.count) * span + n % span;
      items[n] = row < sorting.rows ? sorting.load<V, Dtype(kDtype), Key>(
                                          sorting.offset(sorting.from, row), position)
                                    : Item<Key>::none();
    }
    __syncthreads();
    for (int sorted = 1; sorted < span; sorted *= 2) {
      for (int apart = sorted; apart > 0; apart /= 2) {
        for (int pair = threadIdx.x; pair < count / 2; pair += blockDim.x) {
          const int low = 2 * pair - (pair & (apart - 1));
          const int high = low ^ (apart == sorted ? 2 * apart - 1 : apart);
          const Item<Key> a = items[low], b = items[high];
          if (b < a) items[low] = b, items[high] = a;
        }
        __syncthreads();
      }
    }
    for (int n = threadIdx.x; n < count; n += blockDim.x) {
      int64_t row = first + n / span;
      const int64_t run = take_digit(row, runs.count);
      if (row < sorting.rows) runs.store(sorting, row, run, n % span, items[n]);
    }
  }
}

// Each item goes after those of its own run, and of the other, that precede it.
template <class Key>
__global__ void __launch_bounds__(tuning::kSortThreads)
    merge_runs(const __grid_constant__ Sorting sorting, Runs<Key> from, Runs<Key> to) {
  for (int64_t row : across_grid(sorting.rows * from.count * from.room)) {
    const int64_t place = take_digit(row, from.room), run = take_digit(row, from.count);
    if (place >= from.held(sorting, run)) continue;
    const Item<Key> item = from.at(row, run)[place];
    int64_t low = 0;
    for (int64_t high = from.held(sorting, run ^ 1); low < high;) {
      const int64_t middle = (low + high) / 2;
      const Item<Key> other = from.at(row, run ^ 1)[middle];
      other < item ? low = middle + 1 : high = middle;
    }
    to.store(sorting, row, run / 2, place + low, item);
  }
}

template <class V, Dtype kDtype, class Key>
OPMILL_HOST void launch_sort(const char* name, const Launch& launch, const Sorting& sorting) {
  constexpr int kThreads = tuning::kSortThreads;
  const int64_t length = sorting.length(), rows = sorting.rows;
  if (length <= tuning::kPickedPerLane * kWarp &&
      sorting.wanted() <= smaller<int64_t>(length / 4, kWarp)) {
    return cuda::launch(name, pick_in_warps<V, int(kDtype), Key>,
                        blocks_for(rows * kWarp, kThreads), kThreads, 0, launch.stream, sorting);
  }
  const int span = power_of_two_for(length, tuning::kLongestRun);
  int64_t room = 0;
  for (int64_t each = span; each < length; each *= 2) {
    const Runs<Key> level = Runs<Key>::of(sorting, each);
    room = larger(room, rows * level.count * level.room);
  }
  Item<Key>* const scratch =
      room ? static_cast<Item<Key>*>(launch.host->scratch(2 * room * sizeof(Item<Key>))) : nullptr;
  Runs<Key> runs = Runs<Key>::of(sorting, span);
  runs.items = scratch;
  const int count = span * power_of_two_for(rows * runs.count, larger(2 * kThreads / span, 1));
  cuda::launch(name, sort_runs<V, int(kDtype), Key>, blocks_for(rows * runs.count, count / span),
               larger(smaller(count / 2, kThreads), kWarp), count * sizeof(Item<Key>),
               launch.stream, sorting, runs, count);
  while (runs.count > 1) {
    Runs<Key> merged = Runs<Key>::of(sorting, 2 * runs.span);
    merged.items = runs.items == scratch ? scratch + room : scratch;
    cuda::launch(name, merge_runs<Key>, blocks_for(rows * runs.count * runs.room, kThreads),
                 kThreads, 0, launch.stream, sorting, runs, merged);
    runs = merged;
  }
}

template <class V, Dtype kDtype>
OPMILL_HOST void sort_rows(const char* name, const Launch& launch, bool descending) {
  Sorting sorting = {launch.operands[0], launch.operands[1], launch.kept_dims, {},
                     launch.rows,        descending};
  if (!sorting.to.present || sorting.wanted() == 0) return;
  for (int dim = 0; dim < launch.kept_dims; ++dim) sorting.size[dim] = launch.size[dim];
  if constexpr (kSame<V, float>) {
    if (sorting.length() < INT32_MAX) return launch_sort<V, kDtype, int32_t>(name, launch, sorting);
  }
  launch_sort<V, kDtype, int64_t>(name, launch, sorting);
}

}  // namespace opmill::cuda
