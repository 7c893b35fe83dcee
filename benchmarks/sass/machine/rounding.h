// What float arithmetic and conversions share: rounding modes, and flushing to zero.
#pragma once

#include <cfenv>
#include <cmath>

#include "decoder.h"

namespace sass {

inline int rounding_mode(Decoder& d) {
  constexpr int kModes[] = {FE_TONEAREST, FE_DOWNWARD, FE_UPWARD, FE_TOWARDZERO};
  return kModes[d.choice({"RN", "RM", "RP", "RZ"}, 0)];
}

// The action sits behind a pointer, so the compiler cannot move its arithmetic out of the mode.
inline Action rounded(int mode, Action action) {
  if (mode == FE_TONEAREST) return action;
  return [=](Warp& warp, Mask mask) {
    std::fesetround(mode);
    action(warp, mask);
    std::fesetround(FE_TONEAREST);
  };
}

// Turns a subnormal float32 into a zero of its sign, if the instruction says so.
struct Flush {
  float below;

  explicit Flush(bool flushes) : below(flushes ? 0x1p-126f : 0) {}

  float operator()(float x) const { return std::abs(x) < below ? std::copysign(0.f, x) : x; }
  double operator()(double x) const { return x; }
};

// A GPU has one float32 NaN. A double keeps its payload.
inline float canonical(float x) { return x == x ? x : std::bit_cast<float>(0x7fffffff); }
inline double canonical(double x) { return x; }

}  // namespace sass
