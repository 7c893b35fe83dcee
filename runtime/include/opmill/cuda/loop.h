// Runs a loop along an axis on a GPU. opmill/loop.h has the words.
//
// A block takes a tile at a time. Neighbouring threads have neighbouring rows, and each row has
// *members*, which share the elements of its nests. The buffers lie in shared memory if they fit.
#pragma once

#include "opmill/cuda/elements.h"
#include "opmill/cuda/launch.h"
#include "opmill/loop.h"

namespace opmill::cuda {

// The members of a row that fold one element of a nest. All threads of a block take the same turns.
struct Team {
  int64_t element;
  Strided terms;
  // The elements that are left for the row, the teams, and this one's number among them.
  int64_t left;
  int teams, number;
  // The bits of threadIdx.x in which its threads differ.
  unsigned mask;
  bool is_live;
  int64_t term_count;

  OPMILL_DEVICE bool has_work() {
    terms.last = has_element() ? term_count : 0;
    return left > 0;
  }
  OPMILL_DEVICE void advance() { element += teams, left -= teams; }

  // Returns whether this thread is the one to store the totals.
  template <class... Folds>
  OPMILL_DEVICE bool merge(Folds&... folds) const {
    if (mask) ((folds = reduce_block(folds, mask)), ...);
    return has_element() && terms.first == 0;
  }

 private:
  OPMILL_DEVICE bool has_element() const { return is_live && number < left; }
};

// `data` is at the thread's own row. An access gives a position along each other loop.
template <class T, unsigned kLoops, bool kHasLanes>
struct BufferView {
  T* data;
  loop::Sizes sizes;

  template <class... Positions>
  OPMILL_DEVICE T load(Positions... positions) const {
    return at(positions...);
  }
  template <class... Positions>
  OPMILL_DEVICE void store(T value, Positions... positions) const {
    at(positions...) = value;
  }

  // Out of range it reads as 0.
  template <class... Indices>
  OPMILL_DEVICE T gather(Indices... indices) const {
    int loop = 0;
    const auto next_size = [&] {
      do ++loop;
      while (!(kLoops >> loop & 1));
      return sizes[loop];
    };
    return (... && (uint64_t(indices) < uint64_t(next_size()))) ? at(indices...) : T(0);
  }

 private:
  template <class... Positions>
  OPMILL_DEVICE T& at(Positions... positions) const {
    return data[loop::flattened<kLoops, 0>(sizes, int64_t(0), positions...) *
                (kHasLanes ? sizes.pitch : 1)];
  }
};

template <class T, Dtype kDtype, unsigned kLoops, class Plan>
struct IndexedView {
  const Plan& plan;
  const Operand& operand;
  int64_t offset;

  template <class... Positions>
  OPMILL_DEVICE IndexedView at(Positions... positions) const {
    return {plan, operand, offset + plan.template along<kLoops, 0>(operand, positions...)};
  }

  // Out of range it reads as 0.
  template <class... Indices>
  OPMILL_DEVICE T load(Indices... indices) const {
    int64_t found = offset;
    int axis = 0;
    const auto advance = [&](int64_t index) {
      if (uint64_t(index) >= uint64_t(operand.index_size[axis])) return false;
      return found += index * operand.index_stride[axis++], true;
    };
    return (advance(indices) && ...) ? load_at<T, kDtype>(operand, found) : T(0);
  }
};

template <int kBuffers, int kOperands>
struct LoopArguments {
  loop::Plan<kBuffers> plan;
  // Powers of two, by their exponents.
  int row_bits, member_bits, stretch_bits;
  // Where the buffers start in shared memory, or -1 if they are in `scratch` with the rest.
  int shared_offset;
  char* scratch;
  int64_t scratch_bytes;
  Operand operands[kOperands];
};

// Only an input is shared by the rows of a tile.
OPMILL_INLINE constexpr bool has_lanes(loop::Buffer buffer) {
  return buffer.has(0) || !buffer.is_input();
}

template <class Instance, class Stage, class Float>
class LoopTile : public loop::Walk<Stage> {
  using Walk = loop::Walk<Stage>;
  using Role = loop::Role;
  using Walk::plan_;
  static constexpr int kLoops = Stage::kShape.loops;

  template <int kNumber>
  struct Own {
    using Element = typename loop::ElementFor<Stage::kShape.buffers[kNumber].kind, Float>::Type;
    static constexpr Role kRole = Stage::kShape.buffers[kNumber].role;
    static constexpr unsigned kAxes = Stage::kShape.buffers[kNumber].loops;
    static constexpr int kOperand = Stage::kShape.buffers[kNumber].operand;
    static constexpr bool kAdvances = Stage::kShape.buffers[kNumber].advances;
    static constexpr bool kIsInput = Stage::kShape.buffers[kNumber].is_input();
    static constexpr bool kHasLanes = has_lanes(Stage::kShape.buffers[kNumber]);
    static constexpr bool kInTime = kAxes >> loop::kTime & 1;
  };

 public:
  using Real = Float;
  using Shape = Stage;
  using Arguments = LoopArguments<Walk::kBuffers, Stage::kShape.operands>;

  OPMILL_DEVICE explicit LoopTile(const Arguments& own)
      : Walk(own.plan, own.operands,
             own.shared_offset < 0 ? far(own) + own.plan.far_bytes
                                   : dynamic_shared<char>() + own.shared_offset,
             far(own), blockIdx.x, own.plan.separate * own.plan.parts, gridDim.x),
        row_bits_(own.row_bits),
        member_bits_(kLoops == 2 ? 0 : own.member_bits),
        stretch_bits_(own.stretch_bits) {}

  OPMILL_DEVICE bool next() {
    __syncthreads();
    if (this->rows_ > 0) copy<false, false>();
    if (!this->next_tile()) return false;
    // An input may lie in the same frame as an output.
    __syncthreads();
    copy<true, false>();
    __syncthreads();
    return true;
  }

  OPMILL_DEVICE bool next_stretch() {
    __syncthreads();
    if (this->has_stepped()) copy<false, true>();
    if (!this->move_on()) return false;
    copy<true, true>();
    __syncthreads();
    return true;
  }

  OPMILL_DEVICE loop::Sizes sizes() const { return plan_.sizes; }

  template <int kNumber>
  OPMILL_DEVICE auto view(const loop::Sizes& sizes, char* frame) const {
    using B = Own<kNumber>;
    auto* const data = reinterpret_cast<typename B::Element*>(frame + plan_.offsets[kNumber]);
    return BufferView<typename B::Element, B::kAxes, B::kHasLanes>{
        data + (B::kHasLanes ? row() : 0), sizes};
  }
  template <int kNumber>
  OPMILL_DEVICE auto view(const loop::Sizes& sizes) const {
    return view<kNumber>(sizes, this->near_);
  }

  template <class T, int kOperand, unsigned kAxes>
  OPMILL_DEVICE IndexedView<T, kOperandDtype<Instance, kOperand>, kAxes, typename Walk::Plan>
  indexed() const {
    const Operand& operand = this->operands_[kOperand];
    bool repeats;
    return {plan_, operand, this->offset(operand, repeats) + row() * operand.stride[0]};
  }

  OPMILL_DEVICE Strided elements(int64_t count) const {
    return {member(), is_live() ? count : 0, 1 << member_bits_};
  }

  OPMILL_DEVICE Team team(int64_t elements, int64_t terms) const {
    int bits = member_bits_;
    while (bits > 0 && (elements > 1 << (member_bits_ - bits) || terms <= 1 << (bits - 1))) --bits;
    const int size = 1 << bits, number = member() >> bits;
    return {number, {member() & (size - 1), 0, size}, elements,  1 << (member_bits_ - bits),
            number, unsigned(size - 1) << row_bits_,  is_live(), terms};
  }

  OPMILL_DEVICE void wait_for_row() const {
    if (member_bits_ > 0) __syncthreads();
  }

 private:
  static OPMILL_DEVICE char* far(const Arguments& own) {
    return own.scratch + blockIdx.x * own.scratch_bytes;
  }
  OPMILL_DEVICE int row() const { return threadIdx.x & ((1 << row_bits_) - 1); }
  OPMILL_DEVICE int member() const { return kLoops == 2 ? 0 : threadIdx.x >> row_bits_; }
  OPMILL_DEVICE bool is_live() const { return row() < this->rows_; }

  // The inputs or the outputs, of a stretch or of the whole tile.
  template <bool kInputs, bool kInTime, int kNumber = 0>
  OPMILL_DEVICE void copy() const {
    if constexpr (kNumber < Walk::kBuffers) {
      using B = Own<kNumber>;
      if constexpr (B::kOperand >= 0 && B::kIsInput == kInputs && B::kInTime == kInTime) {
        if (!(kInputs && kInTime) || this->loads(B::kAdvances)) copy_one<kNumber>();
      }
      copy<kInputs, kInTime, kNumber + 1>();
    }
  }

  // Neighbouring threads take neighbouring rows, or neighbouring steps if those are nearer.
  template <int kNumber>
  OPMILL_DEVICE void copy_one() const {
    using B = Own<kNumber>;
    using T = typename B::Element;
    const Operand& operand = this->operands_[B::kOperand];
    bool repeats;
    const int64_t apart = operand.stride[0], later = B::kInTime ? operand.stride[loop::kTime] : 0;
    const int64_t first = this->offset(operand, repeats) + this->first_time() * later;
    if (!B::kIsInput && (!operand.present || (B::kRole == Role::Write && repeats))) return;
    const int64_t rows = B::kHasLanes && (B::kIsInput || apart != 0) ? this->rows_ : 1;
    const int64_t steps = B::kInTime ? this->end_ - this->begin_ : 1;
    int64_t inner = 1;
#pragma unroll
    for (int own = loop::kTime + 1; own < kLoops; ++own)
      inner *= B::kAxes >> own & 1 ? plan_.sizes[own] : 1;
    const bool along_time =
        B::kInTime && (later == 1 || (later != 0 && later < apart && inner == 1));
    T* const dense = reinterpret_cast<T*>(this->template buffer<kNumber>());
    constexpr bool kIsMoved = B::kRole == Role::Read || B::kRole == Role::Write;
    if constexpr (kIsMoved && B::kInTime && B::kHasLanes && B::kAxes >> 2 == 0) {
      copy_plane<kNumber>(dense, first, rows, steps, along_time);
    } else {
      copy_items<kNumber>(dense, first, rows, steps, inner, along_time);
    }
  }

  template <int kNumber, class T>
  OPMILL_DEVICE void copy_items(T* dense, int64_t first, int64_t rows, int64_t steps, int64_t inner,
                                bool along_time) const {
    using B = Own<kNumber>;
    const Operand& operand = this->operands_[B::kOperand];
    const int64_t apart = operand.stride[0], later = B::kInTime ? operand.stride[loop::kTime] : 0;
    const int64_t pitch = B::kHasLanes ? plan_.sizes.pitch : 1;
#pragma unroll 2
    for (int64_t item : Strided{threadIdx.x, rows * steps * inner, blockDim.x}) {
      int64_t step = along_time ? take_digit(item, steps) : 0;
      const int64_t row = take_digit(item, rows);
      int64_t element = item;
      if (!along_time) element = B::kAxes >> 2 ? take_digit(item, inner) : 0, step = item;
      T* const own = dense + (step * inner + element) * pitch + row;
      int64_t offset = first + row * apart + step * later;
#pragma unroll
      for (int axis = kLoops - 1; axis > loop::kTime; --axis) {
        if (!(B::kAxes >> axis & 1)) continue;
        const bool is_outermost = !(B::kAxes & ((1 << axis) - 4));
        offset += plan_.along(operand, axis,
                              is_outermost ? element : take_digit(element, plan_.sizes[axis]));
      }
      if constexpr (B::kRole == Role::Position) {
        *own = offset;
      } else if constexpr (B::kRole == Role::Read) {
        *own = load_at<T, kOperandDtype<Instance, B::kOperand>>(operand, offset);
      } else if constexpr (B::kRole == Role::Write) {
        store_at<kOperandDtype<Instance, B::kOperand>>(operand, offset, *own);
      } else {
        T total = *own;
        for (int64_t other = rows; other < this->rows_; ++other) total += own[other];
        reinterpret_cast<T*>(this->sums(operand, kNumber))[offset] += total;
      }
    }
  }

  // A buffer of steps and rows alone. A thread keeps to one row or one step, so it never divides,
  // and it starts several loads before it waits for any.
  template <int kNumber, class T>
  OPMILL_DEVICE void copy_plane(T* dense, int64_t offset, int rows, int steps,
                                bool along_time) const {
    using B = Own<kNumber>;
    constexpr Dtype kDtype = kOperandDtype<Instance, B::kOperand>;
    constexpr int kBatch = kDtype == kAnyDtype ? 1 : tuning::kLoopLoads;
    const Operand& operand = this->operands_[B::kOperand];
    const int bits = along_time ? stretch_bits_ : row_bits_, pitch = plan_.sizes.pitch;
    const int kept = threadIdx.x & ((1 << bits) - 1), first = threadIdx.x >> bits;
    const int row = along_time ? first : kept, step = along_time ? kept : first;
    if (row >= rows || step >= steps) return;
    const int turn_bits = row_bits_ + member_bits_ - bits;
    int left = (((along_time ? rows : steps) - first - 1) >> turn_bits) + 1;
    const int dense_step = (along_time ? 1 : pitch) << turn_bits;
    const int64_t offset_step = operand.stride[along_time ? 0 : loop::kTime] << turn_bits;
    dense += step * pitch + row;
    offset += row * operand.stride[0] + step * operand.stride[loop::kTime];
    const auto copy_batch = [&](auto count) {
      T values[count.value];
#pragma unroll
      for (int n = 0; n < count.value; ++n) {
        values[n] = B::kIsInput ? load_at<T, kDtype>(operand, offset + n * offset_step)
                                : dense[n * dense_step];
      }
#pragma unroll
      for (int n = 0; n < count.value; ++n) {
        if constexpr (B::kIsInput) {
          dense[n * dense_step] = values[n];
        } else {
          store_at<kDtype>(operand, offset + n * offset_step, values[n]);
        }
      }
      dense += count.value * dense_step, offset += count.value * offset_step, left -= count.value;
    };
#pragma unroll 1
    while (left >= kBatch) copy_batch(loop::Number<kBatch>());
#pragma unroll 1
    while (kBatch > 1 && left > 0) copy_batch(loop::Number<1>());
  }

  const int row_bits_, member_bits_, stretch_bits_;
};

// With no `parts` it clears `sums`. Else it adds those, which lie `apart`, in a fixed order.
template <class Real>
__global__ void __launch_bounds__(tuning::kLoopThreads)
    add_parts(Real* sums, int64_t count, const Real* copies, int64_t parts, int64_t apart) {
  for (const int64_t n : across_grid(count)) {
    Real total = parts ? sums[n] : 0;
    for (int64_t part = 0; part < parts; ++part) total += copies[part * apart + n];
    sums[n] = total;
  }
}

// Picks the rows and members of a block, and its memory. Returns its bytes of shared memory.
template <class Tile>
OPMILL_HOST int64_t shape_block(typename Tile::Arguments& own, const Launch& launch) {
  constexpr auto kShape = Tile::Shape::kShape;
  auto& plan = own.plan;
  int64_t largest = 1;
  for (const loop::Buffer& buffer : kShape.buffers) {
    int64_t elements = 1;
    for (int axis = loop::kTime + 1; axis < kShape.loops; ++axis)
      elements *= buffer.has(axis) ? plan.sizes[axis] : 1;
    largest = larger(largest, elements);
  }
  // A row's bits depend on its members, so in this mode the other rows have no say in those.
  const int64_t rows = launch.independent_rows && !kShape.combines_lanes ? kWarp : plan.sizes[0];
  const int wanted =
      power_of_two_for(ceil_div(largest, tuning::kElementsPerMember), tuning::kLoopThreads);
  for (int tall = power_of_two_for(rows, kWarp);; tall /= 2) {
    const int members =
        kShape.loops == 2 ? 1 : larger(smaller(wanted, tuning::kLoopThreads / tall), kWarp / tall);
    own.row_bits = ceil_log2(kShape.loops == 2 ? kWarp : tall),
    own.member_bits = ceil_log2(members);
    own.shared_offset = members > 1 ? (members << own.row_bits) * tuning::kLargestLoopFold : 0;
    plan.rows = 1 << own.row_bits, plan.sizes.pitch = plan.rows | (plan.rows > 8);
    const int64_t steps = larger<int64_t>(plan.sizes[loop::kTime], 1);
    // With fewer rows, a stretch need not be so short.
    const int64_t shortest =
        smaller<int64_t>(steps, tall > 1 && kShape.loops > 2 ? tuning::kShortestStretch : 1);
    for (plan.stretch = smaller(steps, tuning::kLongestStretch); plan.stretch >= shortest;
         plan.stretch /= 2) {
      plan.arrange(kShape, sizeof(typename Tile::Real), 0, has_lanes);
      if (own.shared_offset + plan.near_bytes <= int64_t(kMaxSharedBytes))
        return own.shared_offset + plan.near_bytes;
    }
    if (tall > 1 && kShape.loops > 2) continue;
    plan.stretch = 1;
    plan.arrange(kShape, sizeof(typename Tile::Real), 0, has_lanes);
    const int64_t folds = own.shared_offset;
    own.shared_offset = -1;
    return folds;
  }
}

// One launch, and two more if blocks add to copies of some sums.
template <class Tile, class... Uniforms>
OPMILL_HOST void launch_loop(const char* name,
                             void (*kernel)(typename Tile::Arguments, Uniforms...),
                             const Launch& launch, Uniforms... uniforms) {
  using Real = typename Tile::Real;
  constexpr auto kShape = Tile::Shape::kShape;
  typename Tile::Arguments own = {{launch, kShape.loops}, 0, 0, 0, 0, nullptr, 0, {}};
  __builtin_memcpy(own.operands, launch.operands, sizeof own.operands);
  auto& plan = own.plan;
  const int64_t shared_bytes = shape_block<Tile>(own, launch);
  own.stretch_bits = ceil_log2(plan.stretch);
  plan.count(kShape);
  plan.measure_copies(kShape, launch);
  int64_t largest = 0;
  for (int n = 0; n < launch.operand_count; ++n)
    largest =
        larger(largest, plan.extent(launch.operands[n]) * item_size(launch.operands[n].dtype));
  const int64_t resident = multiprocessors() * tuning::kBlocksPerMultiprocessor;
  const int64_t affordable = 1 + largest / larger<int64_t>(plan.copy_bytes, 1);
  const int64_t parts = launch.independent_rows
                            ? tuning::kFixedParts
                            : smaller(ceil_div(resident, plan.separate), affordable);
  plan.parts = smaller(plan.combined, parts);

  own.scratch_bytes = plan.far_bytes + (own.shared_offset < 0 ? plan.near_bytes : 0);
  const int64_t most = larger<int64_t>(
      larger(2 * largest, tuning::kLoopScratchBytes) / larger<int64_t>(own.scratch_bytes, 1), 1);
  const unsigned blocks = blocks_for(smaller(plan.separate * plan.parts, most), 1);
  own.scratch = static_cast<char*>(launch.host->scratch(blocks * own.scratch_bytes));
  const int64_t apart = plan.copy_bytes / sizeof(Real), copied = (plan.parts - 1) * apart;
  plan.copies = copied ? static_cast<char*>(launch.host->scratch(copied * sizeof(Real))) : nullptr;
  const auto add = [&](char* sums, int64_t count, const char* copies, int64_t copy_count) {
    if (count == 0) return;
    cuda::launch(name, add_parts<Real>, blocks_for(count, tuning::kLoopThreads),
                 tuning::kLoopThreads, 0, launch.stream, reinterpret_cast<Real*>(sums), count,
                 reinterpret_cast<const Real*>(copies), copy_count, apart);
  };
  add(plan.copies, copied, nullptr, 0);
  cuda::launch(name, kernel, blocks, 1 << (own.row_bits + own.member_bits), shared_bytes,
               launch.stream, own, uniforms...);
  for (int n = 0; n < Tile::kBuffers && copied; ++n) {
    if (kShape.buffers[n].role != loop::Role::Sum) continue;
    const Operand& operand = launch.operands[kShape.buffers[n].operand];
    add(operand.data, plan.extent(operand), plan.copies + plan.copy_offsets[n], plan.parts - 1);
  }
}

}  // namespace opmill::cuda
