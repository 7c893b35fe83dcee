// Trigonometry on Vec<float>. Where some lanes need the C library, the others keep their own
// results, so that no value depends on its neighbours.
#pragma once

#include "opmill/math/vector_convert.h"
#include "opmill/math/vector_exp.h"
#include "opmill/math/vector_lanewise.h"

namespace opmill::math {

namespace detail {

inline constexpr float kPiHigh = 3.1415927f, kPiMiddle = -8.742278e-08f, kPiLow = -3.430249e-15f;
// Three floats of pi reduce angles up to this one accurately.
inline constexpr float kLargestAngle = 0x1p20f;

// sin(size + Shift * pi / 2). Both polynomials are the same for either shift, so that the compiler
// shares them between a sine and a cosine.
template <int Shift>
OPMILL_INLINE Floats shifted_sin(Floats size) {
  const Floats rounded = fma(size, float(2 / kPi), kRounder), turns = rounded - kRounder;
  const Floats rest =
      fma(turns, -kPiLow / 2, fma(turns, -kPiMiddle / 2, fma(turns, -kPiHigh / 2, size)));
  // |rest| <= 0.83, which allows for the rounding of 2 / pi
  const Floats sine = odd_polynomial(rest, -0.1666665f, 0.00833184f, -0.00019473687f);
  const Floats cosine =
      polynomial(rest * rest, 1.0f, -0.5f, 0.041666638f, -0.0013886951f, 2.4392235e-05f);
  const isa::U32 quadrant = bits_of(rounded) + Shift;
  return flip_sign(where(signbit(floats_of(quadrant << 31)), cosine, sine), (quadrant & 2) << 30);
}

// 0 to 1
OPMILL_INLINE Floats atan_of_slope(Floats x) {
  return odd_polynomial(x, -0.333333f, 0.19998534f, -0.14264102f, 0.10951506f, -0.08401582f,
                        0.05792723f, -0.031148937f, 0.0108996965f, -0.0017904058f);
}

// quarter_turns * pi / 2 - angle
OPMILL_INLINE Floats from_turn(Floats quarter_turns, Floats angle) {
  return fma(quarter_turns, kPiHigh / 2, fma(quarter_turns, kPiMiddle / 2, -angle));
}

// asin(|x|) is root + excess up to 1/2, and beyond that pi / 2 less twice as much.
struct ReducedArcsine {
  Mask steep;
  Floats root, excess;

  OPMILL_INLINE explicit ReducedArcsine(Floats x) : steep(abs(x) > 0.5f) {
    const Floats square = where(steep, fma(abs(x), -0.5f, 0.5f), x * x);
    root = where(steep, sqrt(square), abs(x));
    // root from 0 to 1/2
    excess = root * (square * polynomial(square, 0.16666752f, 0.0749531f, 0.04546902f, 0.024185503f,
                                         0.042157013f));
  }

  // quarter_turns * pi / 2 + times * (root + excess)
  OPMILL_INLINE Floats from_turn(Floats quarter_turns, Floats times) const {
    // Subtracting a large root from 1.5 is exact.
    return fma(times, root, quarter_turns * 1.5f) +
           fma(times, excess, quarter_turns * float(kPi / 2 - 1.5));
  }
};

}  // namespace detail

OPMILL_INLINE Vec<float> sin(Vec<float> x) {
  const Vec<float> result = detail::flip_sign(detail::shifted_sin<0>(abs(x)), detail::sign_of(x));
  const Mask reduced = abs(x) < detail::kLargestAngle;
  if (detail::usually(reduced)) return result;
  return where(reduced, result, detail::each_lane<float, float, sin>(x));
}

OPMILL_INLINE Vec<float> cos(Vec<float> x) {
  const Vec<float> result = detail::shifted_sin<1>(abs(x));
  const Mask reduced = abs(x) < detail::kLargestAngle;
  if (detail::usually(reduced)) return result;
  return where(reduced, result, detail::each_lane<float, float, cos>(x));
}

// Lambert's continued fraction, in double because a quotient of two floats is off by three ulps.
OPMILL_INLINE Vec<float> tan(Vec<float> x) {
  using detail::kPiHigh, detail::kPiLow, detail::kPiMiddle, detail::kRounder, detail::polynomial;
  const Vec<float> rounded = fma(abs(x), float(2 / detail::kPi), kRounder),
                   turns = rounded - kRounder;
  const Vec<double> rest = convert<double>(fma(turns, -kPiHigh / 2, abs(x))) -
                           convert<double>(turns) * ((double(kPiMiddle) + kPiLow) / 2);
  const Vec<double> rise = rest * polynomial(rest * rest, 135135.0, -17325.0, 378.0, -1.0);
  const Vec<double> run = polynomial(rest * rest, 135135.0, -62370.0, 3150.0, -28.0);
  const Mask odd = signbit(detail::floats_of(detail::bits_of(rounded) << 31));
  const Vec<float> slope = convert<float>(where(odd, -run, rise) / where(odd, rise, run));
  const Vec<float> result = detail::flip_sign(slope, detail::sign_of(x));
  const Mask reduced = abs(x) < detail::kLargestAngle;
  if (detail::usually(reduced)) return result;
  return where(reduced, result, detail::each_lane<float, float, tan>(x));
}

OPMILL_INLINE Vec<float> asin(Vec<float> x) {
  const detail::ReducedArcsine reduced(x);
  const Vec<float> size =
      where(reduced.steep, reduced.from_turn(1.0f, -2.0f), reduced.root + reduced.excess);
  return copysign(size, x);
}

OPMILL_INLINE Vec<float> acos(Vec<float> x) {
  const detail::ReducedArcsine reduced(x);
  const Vec<float> sign = copysign(1.0f, x);
  return reduced.from_turn(where(reduced.steep, 1.0f - sign, 1.0f),
                           where(reduced.steep, sign + sign, -sign));
}

OPMILL_INLINE Vec<float> atan(Vec<float> x) {
  const Vec<float> size = abs(x);
  const Mask steep = size > 1.0f;
  const Vec<float> angle = detail::atan_of_slope(where(steep, 1.0f / size, size));
  return copysign(where(steep, detail::from_turn(1.0f, angle), angle), x);
}

OPMILL_INLINE Vec<float> atan2(Vec<float> y, Vec<float> x) {
  const Mask steep = abs(y) > abs(x), left = signbit(x);
  const Vec<float> rise = where(steep, abs(x), abs(y)), run = where(steep, abs(y), abs(x));
  // Two zeros have the slope 0, and two infinities the slope 1.
  const Vec<float> slope = where(rise == run, where(run == 0.0f, 0.0f, 1.0f), rise / run);
  const Vec<float> angle = detail::atan_of_slope(slope);
  const Vec<float> quarter_turns = where(steep, 1.0f, where(left, 2.0f, 0.0f));
  return copysign(detail::from_turn(quarter_turns, where(steep ^ left, angle, -angle)), y);
}

OPMILL_INLINE Vec<float> hypot(Vec<float> a, Vec<float> b) {
  const Vec<float> squares = fma(a, a, b * b), result = sqrt(squares);
  const Mask in_range = ((squares > 0x1p-100f) & isfinite(squares)) | (abs(a) + abs(b) == 0.0f);
  if (detail::usually(in_range)) return result;
  return where(in_range, result, detail::each_lane<float, hypot>(a, b));
}

}  // namespace opmill::math
