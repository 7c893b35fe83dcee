// Logarithms and powers of Vec<float>.
#pragma once

#include "opmill/math/vector_convert.h"
#include "opmill/math/vector_exp.h"

namespace opmill::math {

namespace detail {

// x = 2^exponent * (1 + rest). The exponent carries the infinities.
struct ReducedLogarithm {
  Floats exponent, rest;

  OPMILL_INLINE explicit ReducedLogarithm(Floats x) {
    rest = Floats(isa::split_exponent(x.raw, exponent.raw)) - 1.0f;
  }

  // (log1p(rest) - rest) / rest, from -1/4 to 1/2
  OPMILL_INLINE Floats bend() const {
    return rest * polynomial(rest, -0.5f, 0.3333345f, -0.250001f, 0.19990812f, -0.16647068f,
                             0.14478545f, -0.1316362f, 0.10467407f, -0.045099203f);
  }

  // The logarithm to any base, given those of e and of 2. The latter comes in two positive parts:
  // the first is short, so that its multiples are exact, and an infinity stays one.
  OPMILL_INLINE Floats in_base(double of_e, float of_two_high, float of_two_low) const {
    const float high = float(of_e), low = float(of_e - high);
    const Floats small = rest * fma(bend(), high, low);
    return fma(rest, high, exponent * of_two_high) + fma(exponent, of_two_low, small);
  }
};

}  // namespace detail

OPMILL_INLINE Vec<float> log(Vec<float> x) {
  const detail::ReducedLogarithm reduced(x);
  return fma(reduced.exponent, detail::kLn2High, fma(reduced.bend(), reduced.rest, reduced.rest));
}

OPMILL_INLINE Vec<float> log2(Vec<float> x) {
  const detail::ReducedLogarithm reduced(x);
  // Where the exponent cancels the rest, their sum is exact.
  const Vec<float> small = fma(reduced.bend(), float(detail::kLog2E), float(detail::kLog2E - 1));
  return fma(reduced.rest, small, reduced.exponent + reduced.rest);
}

OPMILL_INLINE Vec<float> log10(Vec<float> x) {
  return detail::ReducedLogarithm(x).in_base(0.43429448190325183, 0.30078125f, 2.4874566e-4f);
}

OPMILL_INLINE Vec<float> log1p(Vec<float> x) {
  const Vec<float> sum = 1.0f + x;
  const detail::ReducedLogarithm reduced(sum);
  // What rounding the sum took from its logarithm; NaN where that is infinite.
  const Vec<float> lost = (x - (sum - 1.0f)) / sum;
  const Vec<float> small = fma(reduced.bend(), reduced.rest, where(lost == lost, lost, 0.0f));
  return copysign(fma(reduced.exponent, detail::kLn2High, reduced.rest + small), x);
}

OPMILL_INLINE Vec<float> atanh(Vec<float> x) { return 0.5f * (log1p(x) - log1p(-x)); }

namespace detail {

// log1p(grown), where that tends to 2 * x and so may be too large for a float.
OPMILL_INLINE Floats log1p_of_doubled(Floats x, Doubles grown) {
  const Mask huge = x > 0x1p100f;
  return log1p(where(huge, x, to_floats(grown))) + where(huge, kLn2High, 0.0f);
}

}  // namespace detail

OPMILL_INLINE Vec<float> asinh(Vec<float> x) {
  const Vec<double> size = convert<double>(abs(x));
  const Vec<double> grown = size + (sqrt(size * size + 1.0) - 1.0);
  return copysign(detail::log1p_of_doubled(abs(x), grown), x);
}

OPMILL_INLINE Vec<float> acosh(Vec<float> x) {
  const Vec<double> wide = convert<double>(x);
  const Vec<double> grown = (wide - 1.0) + sqrt(wide * wide - 1.0);
  return where(x < 1.0f, float(detail::kNan), detail::log1p_of_doubled(x, grown));
}

// The exponent multiplies the logarithm's error by up to 150, so that part is done in double.
OPMILL_INLINE Vec<float> pow(Vec<float> base, Vec<float> exponent) {
  const detail::ReducedLogarithm reduced(abs(base));
  const Vec<double> rest = convert<double>(reduced.rest), s = rest / (rest + 2.0);
  // log2((1 + s) / (1 - s)) / s, for |s| <= 1/5
  const Vec<double> slope =
      detail::polynomial(s * s, 2.8853900818357445, 0.9617966218401888, 0.5770923357299577,
                         0.411206655142995, 0.3483887202738606);
  const Vec<double> goal =
      fma(s, slope, convert<double>(reduced.exponent)) * convert<double>(exponent);
  const Vec<float> power = round(detail::at_most(129, convert<float>(goal)));
  const Vec<float> fraction = detail::at_most(1, convert<float>(goal - convert<double>(power)));
  const Vec<float> size =
      detail::scale(detail::exp2_of_fraction(fraction), power, !(power < -151.0f));

  const Mask whole = trunc(exponent) == exponent;
  const Mask odd = whole & (trunc(exponent * 0.5f) != exponent * 0.5f);
  const Mask imaginary = (base < 0.0f) & isfinite(base) & !whole;
  const Vec<float> result = where((exponent == 0.0f) | (abs(base) == 1.0f), 1.0f, size);
  return where(imaginary, float(detail::kNan), where(odd, copysign(result, base), result));
}

// For an exponent that all elements share. Like torch, it knows the common ones.
template <class T>
OPMILL_INLINE Vec<T> pow_of_scalar(Vec<T> base, Vec<T> exponent) {
  const T power = exponent[0];
  if (power == 2) return base * base;
  if (power == 1) return base;
  if (power == 0) return T(1);
  if (power == 3) return base * base * base;
  if (power == -1) return T(1) / base;
  if (power == -2) return T(1) / (base * base);
  if (power == 0.5) return sqrt(base);
  if (power == -0.5) return rsqrt(base);
  return pow(base, exponent);
}

}  // namespace opmill::math
