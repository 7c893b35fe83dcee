// Runs a loop along an axis on the CPU's threads. opmill/loop.h has the words.
//
// The lanes lie along loop kLanesLoop. Unless that is 0, a tile is one row.
#pragma once

#include "opmill/cpu/kernels.h"
#include "opmill/cpu/loop_copies.h"
#include "opmill/cpu/loop_views.h"

namespace opmill::cpu {

template <class Instance, class Stage, int kLanesLoop>
class LoopTile : public loop::Walk<Stage> {
  using Walk = loop::Walk<Stage>;
  using Role = loop::Role;
  using Walk::plan_;

  template <int kNumber>
  using Element =
      typename loop::ElementFor<Stage::kShape.buffers[kNumber].kind, RealOf<Instance>>::Type;

 public:
  using Plan = typename Walk::Plan;
  using Real = RealOf<Instance>;
  static constexpr const auto& kShape = Stage::kShape;
  static constexpr int kLanesAlong = kLanesLoop;
  static constexpr bool kAcrossRows = kLanesLoop == 0;

  LoopTile(const Plan& plan, const Launch& launch, char* memory, int64_t first_unit,
           int64_t end_unit)
      : Walk(plan, launch.operands, memory, memory + plan.near_bytes, first_unit, end_unit, 1) {}

  static void arrange(Plan& plan, int64_t vectors) {
    plan.rows = kAcrossRows ? vectors * kLanes : 1;
    // Lines that lie a power of two apart would share a few sets of the cache.
    plan.sizes.pitch = (vectors | (vectors > 2)) * kLanes;
    plan.arrange(kShape, sizeof(Real), kLanesLoop,
                 [](loop::Buffer buffer) { return buffer.has(kLanesLoop); });
  }

  [[gnu::noinline]] bool next() {
    if (this->rows_ > 0) copy<false, false>();
    if (!this->next_tile()) return false;
    for (int n = 0; n < kShape.operands; ++n)
      offsets_[n] = this->offset(this->operands_[n], repeats_[n]);
    copy<true, false>();
    return true;
  }

  [[gnu::noinline]] bool next_stretch() {
    if (this->has_stepped()) copy<false, true>();
    if (!this->move_on()) return false;
    copy<true, true>();
    return true;
  }

  OPMILL_INLINE loop::Sizes sizes() const {
    loop::Sizes own = plan_.sizes;
    own.lanes = kAcrossRows ? this->rows_ : own[kLanesLoop];
    return own;
  }

  template <int kNumber>
  OPMILL_INLINE auto view(const loop::Sizes& sizes, char* frame) const {
    Element<kNumber>* const data =
        reinterpret_cast<Element<kNumber>*>(frame + plan_.offsets[kNumber]);
    return BufferView<Element<kNumber>, kShape.buffers[kNumber].loops, kLanesLoop>{data, sizes};
  }
  template <int kNumber>
  OPMILL_INLINE auto view(const loop::Sizes& sizes) const {
    return view<kNumber>(sizes, this->near_);
  }

  template <class T, int kOperand, unsigned kLoops>
  OPMILL_INLINE IndexedView<T, kOperandDtype<Instance, kOperand>, kLoops, kLanesLoop, Plan>
  indexed() const {
    return {plan_, this->operands_[kOperand], offsets_[kOperand]};
  }

 private:
  // The inputs or the outputs, of a stretch or of the whole tile.
  template <bool kInputs, bool kInTime>
  OPMILL_INLINE void copy() const {
    loop::each_number<Walk::kBuffers>([&](auto number) OPMILL_INLINE_LAMBDA {
      constexpr int kNumber = decltype(number)::value;
      constexpr loop::Buffer kBuffer = kShape.buffers[kNumber];
      if constexpr ((kInputs ? kBuffer.is_input() : kBuffer.is_output()) &&
                    kBuffer.has(loop::kTime) == kInTime) {
        const Operand& operand = this->operands_[kBuffer.operand];
        auto* const dense = reinterpret_cast<Element<kNumber>*>(this->template buffer<kNumber>());
        if constexpr (kInputs && kBuffer.within >= 0) {
          // As share_loop clears the other inputs.
          const int64_t count = this->plan_.elements(kBuffer, kLanesLoop, kBuffer.has(kLanesLoop));
          if (!operand.present || sizes().lanes % kLanes != 0)
            __builtin_memset(dense, 0, count * sizeof *dense);
        }
        if (!operand.present || (kInputs && kInTime && !this->loads(kBuffer.advances))) return;
        if (kBuffer.role == Role::Write && repeats_[kBuffer.operand]) return;
        constexpr Move kMove = kBuffer.role == Role::Read    ? Move::Load
                               : kBuffer.role == Role::Write ? Move::Store
                               : kBuffer.role == Role::Sum   ? Move::Add
                                                             : Move::Count;
        using V = VectorOf<Element<kNumber>>;
        constexpr bool kNative = kMove == Move::Add || kMove == Move::Count;
        constexpr Dtype kDtype = kNative ? kDtypeOf<V> : kOperandDtype<Instance, kBuffer.operand>;
        char* const memory = kMove == Move::Add ? this->sums(operand, kNumber) : operand.data;
        const int64_t time = kInTime ? this->first_time() * operand.stride[loop::kTime] : 0;
        move_box<kMove, V, kDtype>(box_of(kBuffer, operand), operand.dtype, memory,
                                   offsets_[kBuffer.operand] + time, dense);
      }
    });
  }

  [[gnu::noinline]] Box box_of(loop::Buffer buffer, const Operand& operand) const {
    Box box;
    int64_t step = 1;
    if (buffer.has(kLanesLoop)) {
      box.add(sizes().lanes, operand.stride[plan_.ends[kLanesLoop] - 1], 1);
      step = plan_.sizes.pitch;
    }
    for (int own = kShape.loops - 1; own >= loop::kTime; --own) {
      if (own == kLanesLoop || !buffer.has(own)) continue;
      for (int dim = plan_.ends[own - 1]; dim < plan_.ends[own]; ++dim) {
        const int64_t size = own == loop::kTime ? this->end_ - this->begin_ : plan_.dim_sizes[dim];
        box.add(size, operand.stride[dim], step);
        step *= size;
      }
    }
    if (box.dims == 0) box.add(1, 1, 1);
    return box;
  }

  int64_t offsets_[kShape.operands];
  bool repeats_[kShape.operands];
};

// Whether the lanes are better along that inner loop.
inline bool has_too_few_rows(const Launch& launch, int loop) {
  const int64_t length = launch.size[launch.ends[loop] - 1];
  if (launch.independent_rows) return length >= kLanes;
  const int64_t filling = kLanes * (length >= kLanes ? launch.host->threads() : 1);
  return launch.size[0] < filling && length > min(launch.size[0], kLanes - 1);
}

// Returns the number of threads.
template <class Tile>
[[gnu::noinline, gnu::cold]] int64_t plan_loop(typename Tile::Plan& plan, const Launch& launch) {
  double work = double(Tile::kShape.cost) / kLanes;
  for (int dim = 0; dim < launch.dims; ++dim)
    work *= max(launch.size[dim], dim == 0 && Tile::kAcrossRows ? kLanes : 1);
  const int64_t threads =
      clamp(work < 1e15 ? work / tuning::kWorkPerThread : 1e6, 1, launch.host->threads());
  const int64_t all = divide_up(plan.sizes[Tile::kLanesAlong], kLanes),
                steps = max(plan.sizes[loop::kTime], 1);
  int64_t vectors = all;
  if (Tile::kAcrossRows) {
    plan.stretch = 1;
    // With so few steps the state is only passing through, and long lines copy sooner.
    const int64_t most = steps < tuning::kFewSteps ? tuning::kPanelBytes : tuning::kLoopStateBytes;
    for (vectors = min(all, tuning::kLoopVectors); vectors * kLanes > tuning::kFewestLoopLanes;
         vectors = divide_up(vectors, 2)) {
      Tile::arrange(plan, vectors);
      if (plan.near_bytes + 2 * Tile::kShape.has_two_runs * plan.frame_bytes[0] <= most) break;
    }
    int64_t tiles = divide_up(all, vectors);
    const int64_t outer = plan.outer(plan.first_outer, plan.dims);
    if (!launch.independent_rows && outer % threads != 0 &&
        outer < tuning::kTilesPerThread * threads)
      tiles = min(all, divide_up(tiles, threads) * threads);
    vectors = divide_up(all, tiles);
  }
  for (plan.stretch = min(tuning::kLongestStretch, steps);;
       plan.stretch = divide_up(plan.stretch, 2)) {
    Tile::arrange(plan, vectors);
    // A shorter one could not be transposed in whole squares.
    const int64_t most = plan.stretch > kLanes ? tuning::kStretchBytes : tuning::kLargestTables;
    if (plan.staged_bytes <= most || plan.stretch == 1) break;
  }
  plan.count(Tile::kShape);
  const bool is_even =
      plan.separate % threads == 0 || plan.separate >= tuning::kTilesPerThread * threads;
  plan.parts = min(plan.combined, launch.independent_rows ? tuning::kFixedParts
                                  : is_even               ? 1
                                                          : threads);
  plan.measure_copies(Tile::kShape, launch);
  return min(threads, plan.separate * plan.parts);
}

// Adds the parts' copies of the sums to their operands, in a fixed order.
template <class Tile>
[[gnu::noinline]] void add_parts(const typename Tile::Plan& plan, const Launch& launch) {
  using Real = typename Tile::Real;
  for (int n = 0; n < Tile::kBuffers; ++n) {
    if (Tile::kShape.buffers[n].role != loop::Role::Sum) continue;
    const Operand& operand = launch.operands[Tile::kShape.buffers[n].operand];
    for (int64_t part = 0; part + 1 < plan.parts; ++part) {
      Real* const own =
          reinterpret_cast<Real*>(plan.copies + part * plan.copy_bytes + plan.copy_offsets[n]);
      move_line<Move::Add, Vec<Real>, kDtypeOf<Vec<Real>>>(operand.dtype, operand.data, 1, own,
                                                           plan.extent(operand));
    }
  }
}

// Calls run(tile) on each thread.
template <class Tile, class Run>
OPMILL_INLINE void share_loop(const Launch& launch, const Run& run) {
  typename Tile::Plan plan(launch, Tile::kShape.loops);
  const int64_t threads = plan_loop<Tile>(plan, launch);
  const int64_t copies = (plan.parts - 1) * plan.copy_bytes,
                each = plan.near_bytes + plan.far_bytes;
  char* const memory = static_cast<char*>(launch.host->scratch(threads * each + copies));
  plan.copies = static_cast<char*>(__builtin_memset(memory + threads * each, 0, copies));
  auto work = [&](int64_t part) {
    const int64_t units = plan.separate * plan.parts;
    const auto start = [&](int64_t own) {
      return units / threads * own + min(units % threads, own);
    };
    // Absent inputs read as 0, and dead lanes must not meet a slow subnormal.
    __builtin_memset(memory + part * each, 0, plan.buffer_bytes);
    Tile tile(plan, launch, memory + part * each, start(part), start(part + 1));
    run(tile);
  };
  if (threads == 1) work(0);
  if (threads > 1)
    launch.host->parallel(
        threads, [](void* work_, int64_t part) { call<decltype(work)>(work_, part); }, &work);
  add_parts<Tile>(plan, launch);
}

}  // namespace opmill::cpu
