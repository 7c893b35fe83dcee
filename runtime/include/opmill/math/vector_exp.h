// Exponentials of Vec<float>, and the functions built on them.
//
// Here and in the neighbouring files, each polynomial is a minimax fit, for relative error, on the
// interval that its comment gives. An operation that underflows takes a hundred cycles and more on
// x86, so a result that is zero is made by masking, never by multiplying.
#pragma once

#include "opmill/math/vector_basic.h"

namespace opmill::math {

namespace detail {

// Adding this rounds a small float to a whole number, and leaves that in the sum's lowest bits.
inline constexpr float kRounder = 0x1.8p23f;
inline constexpr float kLn2High = 0.6931472f, kLn2Low = -1.9046542e-09f;

// Coefficients go from the constant one up.
template <class V, class T, class... Higher>
OPMILL_INLINE V polynomial(V x, T lowest, Higher... higher) {
  if constexpr (sizeof...(higher) == 0) {
    return lowest;
  } else {
    return fma(polynomial(x, higher...), x, V(lowest));
  }
}

// x + x^3 * polynomial(x^2)
template <class... Coefficients>
OPMILL_INLINE Floats odd_polynomial(Floats x, Coefficients... coefficients) {
  const Floats square = x * x;
  return fma(polynomial(square, coefficients...) * square, x, x);
}

OPMILL_INLINE Floats scale(Floats x, Floats power, Mask keep) {
  return Floats(isa::scale(x.raw, power.raw, keep.flags));
}

// a / b, where b and 1 / b are normal numbers.
OPMILL_INLINE Floats divide_normal(Floats a, Floats b) {
  return Floats(isa::divide_normal(a.raw, b.raw));
}

// x = power * ln(2) + rest
struct ReducedExponent {
  Floats rounded, power, rest;

  OPMILL_INLINE explicit ReducedExponent(Floats x)
      : rounded(fma(x, float(kLog2E), kRounder)),
        power(rounded - kRounder),
        rest(fma(power, -kLn2Low, fma(power, -kLn2High, x))) {}

  // |rest| <= ln(2) / 2
  OPMILL_INLINE Floats exp_of_rest() const {
    return polynomial(rest, 1.0f, 1.0f, 0.49999994f, 0.16666521f, 0.041668266f, 0.008368676f,
                      0.0013820742f);
  }
};

// For x up to 89. Below -104 the result rounds to zero.
OPMILL_INLINE Floats exp_of_bounded(Floats x) {
  const ReducedExponent reduced(x);
  return scale(reduced.exp_of_rest(), reduced.power, !(x < -104.0f));
}

// exp(-|x|)
OPMILL_INLINE Floats decay(Floats x) { return exp_of_bounded(floats_of(bits_of(x) | 0x80000000)); }

// exp(|x|) / 2, which is finite for longer than exp(|x|).
OPMILL_INLINE Floats half_growth(Floats x) {
  const ReducedExponent reduced(at_most(90, abs(x)));
  return scale(reduced.exp_of_rest(), reduced.power - 1.0f, true);
}

// |x| <= 1/2
OPMILL_INLINE Floats exp2_of_fraction(Floats x) {
  return polynomial(x, 1.0f, 0.6931472f, 0.24022648f, 0.055503596f, 0.009618499f, 0.001339097f,
                    0.0001532931f);
}

}  // namespace detail

OPMILL_INLINE Vec<float> exp(Vec<float> x) {
  return detail::exp_of_bounded(detail::at_most(89, x));
}

OPMILL_INLINE Vec<float> exp2(Vec<float> x) {
  const Vec<float> bounded = detail::at_most(129, x);
  const Vec<float> power = (bounded + detail::kRounder) - detail::kRounder;
  return detail::scale(detail::exp2_of_fraction(bounded - power), power, !(x < -151.0f));
}

OPMILL_INLINE Vec<float> expm1(Vec<float> x) {
  const detail::ReducedExponent reduced(detail::at_most(89, detail::at_least(-20, x)));
  const Vec<float> r = reduced.rest;
  // |r| <= ln(2) / 2
  const Vec<float> tail =
      detail::polynomial(r, 0.49999997f, 0.16666546f, 0.041667435f, 0.008366259f, 0.0013870646f);
  // Half of 2^power, which may itself be too large for a float.
  const Vec<float> half = detail::floats_of((detail::bits_of(reduced.rounded) + 126) << 23);
  const Vec<float> result = 2.0f * fma(fma(tail * r, r, r), half, half - 0.5f);
  return where(abs(x) < 0x1p-25f, x, result);
}

OPMILL_INLINE Vec<float> sigmoid(Vec<float> x) {
  const Vec<float> small = detail::decay(x);
  return detail::divide_normal(where(x < 0.0f, small, 1.0f), 1.0f + small);
}

OPMILL_INLINE Vec<float> softplus(Vec<float> x) {
  const Vec<float> small = detail::decay(x);
  // log1p(small) / small, from 0 to 1
  return fma(
      small,
      detail::polynomial(small, 1.0f, -0.4999993f, 0.33330476f, -0.24958248f, 0.1969376f,
                         -0.1535091f, 0.10673291f, -0.057595447f, 0.020169048f, -0.0033108105f),
      relu(x));
}

OPMILL_INLINE Vec<float> tanh(Vec<float> x) {
  const Vec<float> size = detail::at_most(10, abs(x));
  // 0 to 0.625
  const Vec<float> near = detail::odd_polynomial(size, -0.3333328f, 0.13331412f, -0.053737383f,
                                                 0.020631978f, -0.005697483f);
  const detail::ReducedExponent twice(size + size);
  const Vec<float> power = detail::floats_of((detail::bits_of(twice.rounded) + 127) << 23);
  const Vec<float> far = 1.0f - detail::divide_normal(2.0f, fma(twice.exp_of_rest(), power, 1.0f));
  return detail::flip_sign(where(size < 0.625f, near, far), detail::sign_of(x));
}

OPMILL_INLINE Vec<float> cosh(Vec<float> x) {
  const Vec<float> half = detail::half_growth(x);
  return half + 0.25f / half;
}

OPMILL_INLINE Vec<float> sinh(Vec<float> x) {
  const Vec<float> size = abs(x), half = detail::half_growth(x);
  // 0 to 1
  const Vec<float> near =
      detail::odd_polynomial(size, 0.16666667f, 0.0083333105f, 0.00019842896f, 2.7822132e-06f);
  return detail::flip_sign(where(size < 1.0f, near, half - 0.25f / half), detail::sign_of(x));
}

OPMILL_INLINE Vec<float> erf(Vec<float> x) {
  const Vec<float> size = detail::at_most(4, abs(x));
  // erf(size) / size - 1, from 0 to 1
  const Vec<float> excess =
      detail::polynomial(size * size, 0.12837917f, -0.37612626f, 0.11283579f, -0.026853347f,
                         0.005187162f, -0.0007997853f, 7.806903e-05f);
  // log2(erfc(size)), from 1 to 4
  const Vec<float> exponent =
      detail::polynomial(size - 1.0f, -2.6684167f, -3.8072214f, -1.2164017f, -0.059698783f,
                         0.013946083f, -0.002376784f, 0.00019550783f);
  const Vec<float> rounded = exponent + detail::kRounder;
  const Vec<float> power = detail::floats_of((detail::bits_of(rounded) + 127) << 23);
  const Vec<float> fraction = exponent - (rounded - detail::kRounder);
  const Vec<float> far = fma(-power, detail::exp2_of_fraction(fraction), 1.0f);
  return detail::flip_sign(where(size < 1.0f, fma(excess, size, size), far), detail::sign_of(x));
}

// Either tail is the density times a smooth ratio. That keeps the lower one's relative accuracy,
// and the compiler shares the exponential with the derivative's.
OPMILL_INLINE Vec<float> ndtr(Vec<float> x) {
  const Vec<float> size = detail::at_most(14.5f, abs(x));
  const Vec<float> u = detail::divide_normal(size, size + 4.0f);
  // size from 0 to 14.5
  const Vec<float> ratio =
      detail::polynomial(u, 0.5f, -1.595769f, 2.4042287f, -2.1065288f, 0.87213737f, 0.1024008f,
                         -0.19449893f, -0.06619712f, 0.1214688f, -0.037273623f);
  const Vec<float> tail = exp(-0.5f * x * x) * ratio;
  return where(x < 0.0f, tail, 1.0f - tail);
}

}  // namespace opmill::math
