// A scatter's additions. Floats are added with atomics, in no fixed order.
//
// In deterministic mode they are added as integers, whose sum is the same in any order. One sweep
// leaves in each element of the target, which starts as zeros, the largest magnitude that goes to
// it. A second adds the terms in units of a small fraction of that, and a last launch converts.
#pragma once

#include "opmill/cuda/launch.h"

namespace opmill::cuda {

template <class V>
class FixedPoint {
 public:
  using Limb = unsigned long long;
  // Each holds `bits` of every term.
  static constexpr int kLimbs = sizeof(V) / 4;

  OPMILL_DEVICE FixedPoint(V* target, void* scratch, int64_t at, int bits)
      : element_(target + at), limbs_(static_cast<Limb*>(scratch) + at * kLimbs), bits_(bits) {}

  OPMILL_DEVICE void clear() const {
    for (int n = 0; n < kLimbs; ++n) limbs_[n] = 0;
  }

  // As an integer, a NaN is above infinity.
  OPMILL_DEVICE void measure(V term) const {
    using Word = Conditional<kLimbs == 1, unsigned, Limb>;
    atomicMax(reinterpret_cast<Word*>(element_), bit_cast<Word>(term) << 1 >> 1);
  }

  OPMILL_DEVICE void add(V term) const {
    const V largest = *element_;
    if (!math::isfinite(largest)) {
      if (math::isinf(term)) atomicOr(limbs_, term > 0 ? kPositive : kNegative);
      return;
    }
    double rest = scaled(term, bits_ - exponent_above(largest));
    for (int n = 0; n < kLimbs; ++n) {
      const double whole = math::round(rest);
      atomicAdd(limbs_ + n, Limb(int64_t(whole)));
      rest = scaled(rest - whole, bits_);
    }
  }

  OPMILL_DEVICE void convert() const {
    const V largest = *element_;
    if (!math::isfinite(largest)) {
      const V both = (limbs_[0] & kPositive ? largest : 0) - (limbs_[0] & kNegative ? largest : 0);
      if (math::isinf(largest)) *element_ = both;
      return;
    }
    double sum = 0;
    for (int n = kLimbs - 1; n >= 0; --n) sum = double(int64_t(limbs_[n])) + scaled(sum, -bits_);
    *element_ = V(scaled(sum, exponent_above(largest) - bits_));
  }

 private:
  // The infinities that an element has been given.
  static constexpr Limb kPositive = 1, kNegative = 2;

  static OPMILL_DEVICE int exponent_above(double magnitude) {
    return int(bit_cast<uint64_t>(magnitude) >> 52) - 1022;
  }

  // x * 2^power, in two steps because the power itself may be no double.
  static OPMILL_DEVICE double scaled(double x, int power) {
    const auto two_to = [](int n) { return bit_cast<double>(uint64_t(n + 1023) << 52); };
    return x * two_to(power / 2) * two_to(power - power / 2);
  }

  V* const element_;
  Limb* const limbs_;
  const int bits_;
};

template <class Tile, class V, int kOperand>
class Target : public Tensor<Tile, V, kOperand> {
 public:
  using Tensor<Tile, V, kOperand>::Tensor;

  // The tensor has the dtype of V. Out of range, it touches no memory.
  template <class Place, class... Indices>
  OPMILL_DEVICE void atomic_add(const Place& at, int k, V value, Indices... indices) const {
    using Number = Conditional<kFloating<V>, V, unsigned long long>;
    const Grid& grid = this->grid_;
    Number* const data = reinterpret_cast<Number*>(this->operand_.data);
    int64_t found = this->offset(at, k);
    if (!this->present() || !this->find(found, indices...)) return;
    if constexpr (kFloating<V>) {
      if (grid.fixed_bits > 0) {
        const FixedPoint<V> sum(data, grid.scratch, found, grid.fixed_bits);
        return grid.pass == 0 ? sum.measure(value) : sum.add(value);
      }
    }
    atomicAdd(data + found, Number(value));
  }
};

template <class V>
__global__ void __launch_bounds__(tuning::kThreads)
    sweep_fixed_point(V* target, void* scratch, int64_t count, int bits, bool converts) {
  const int64_t step = int64_t(gridDim.x) * tuning::kThreads;
#pragma unroll 1
  for (int64_t at = blockIdx.x * tuning::kThreads + threadIdx.x; at < count; at += step) {
    const FixedPoint<V> sum(target, scratch, at, bits);
    converts ? sum.convert() : sum.clear();
  }
}

// The elements of a scatter's target, which is dense.
OPMILL_HOST int64_t elements_of(const Operand& target, const Launch& launch) {
  int64_t count = target.present;
  for (int dim = 0; dim < launch.dims; ++dim) count *= target.stride[dim] ? launch.size[dim] : 1;
  for (int axis = 0; axis < target.indexed; ++axis) count *= target.index_size[axis];
  return count;
}

// Operand `kTarget` holds V, and each element of the stage adds kTerms to it.
template <class V, int kTarget, int kTerms, int kOperands, class... Uniforms>
OPMILL_HOST void launch_scatter(const char* name, Kernel<kOperands, Uniforms...> kernel,
                                const Shape& shape, const Launch& launch, Uniforms... uniforms) {
  Grid grid = plan_grid(launch, shape, nullptr);
  if constexpr (kFloating<V>) {
    const Operand& target = launch.operands[kTarget];
    if (const int64_t count = launch.deterministic ? elements_of(target, launch) : 0) {
      using Sum = FixedPoint<V>;
      grid.scratch = launch.host->scratch(count * Sum::kLimbs * sizeof(typename Sum::Limb));
      // A limb has room for every term of a row. Only a very long one changes the unit.
      grid.fixed_bits = 62 - larger(ceil_log2(launch.length * kTerms), 24);
      const auto sweep = [&](bool converts) {
        const unsigned blocks =
            unsigned(smaller<int64_t>(ceil_div(count, tuning::kThreads), 1 << 16));
        cuda::launch(name, sweep_fixed_point<V>, blocks, tuning::kThreads, 0, launch.stream,
                     reinterpret_cast<V*>(target.data), grid.scratch, count, grid.fixed_bits,
                     converts);
      };
      sweep(false);
      for (; grid.pass < 2; ++grid.pass) launch_grid(name, kernel, launch, grid, 0, uniforms...);
      return sweep(true);
    }
  }
  launch_grid(name, kernel, launch, grid, 0, uniforms...);
}

}  // namespace opmill::cuda
