// Arithmetic in float32 and float64.
#include "rounding.h"

namespace sass {
namespace {

using h100::Pipe;

template <class T, class Function, class... Sources>
Action arithmetic(Decoder& d, Out<T> out, Function function, Sources... in) {
  const bool flushes = d.has("FTZ"), saturates = d.has("SAT");
  const int mode = rounding_mode(d);
  if (!flushes && !saturates) {
    return rounded(mode,
                   lanewise(out, [=](auto... x) { return canonical(function(x...)); }, in...));
  }
  const auto limited = [=, flush = Flush(flushes)](auto... x) {
    const T result = flush(function(flush(x)...));
    return saturates ? (result > 0 ? std::min(result, T(1)) : T(0)) : canonical(result);
  };
  return rounded(mode, lanewise(out, limited, in...));
}

template <class T>
Action add(Decoder& d) {
  const auto out = d.out<T>();
  const auto a = d.in<T>(), b = d.in<T>();
  return arithmetic(d, out, std::plus(), a, b);
}

template <class T>
Action multiply(Decoder& d) {
  const int exponent = d.choice({"D8", "D4", "D2", "M1", "M2", "M4", "M8"}, 3) - 3;
  const auto out = d.out<T>();
  const auto a = d.in<T>(), b = d.in<T>();
  if (exponent == 0) return arithmetic(d, out, std::multiplies(), a, b);
  const auto scaled = [scale = std::ldexp(1.0, exponent)](T a, T b) { return T(scale * a * b); };
  return arithmetic(d, out, scaled, a, b);
}

template <class T>
Action multiply_add(Decoder& d) {
  const auto out = d.out<T>();
  const auto a = d.in<T>(), b = d.in<T>(), c = d.in<T>();
  return arithmetic(d, out, [](T a, T b, T c) { return std::fma(a, b, c); }, a, b, c);
}

Action select(Decoder& d) {
  const auto out = d.out<float>();
  const auto a = d.in<float>(), b = d.in<float>();
  return lanewise(out, [](float a, float b, Flag p) { return p ? a : b; }, a, b, d.flag());
}

// Whether `a` is the minimum, or the maximum. A NaN loses, and -0 is below +0.
template <class T>
bool wins(T a, T b, bool smaller) {
  if (a != a || b != b) return a == a;
  return (a == b ? std::signbit(a) : a < b) == smaller;
}

Action minimum_or_maximum(Decoder& d) {
  const bool keeps_nan = d.has("NAN");
  const Flush flush(d.has("FTZ"));
  const auto out = d.out<float>();
  const auto a = d.in<float>(), b = d.in<float>();
  const auto pick = [=](float a, float b, Flag smaller) {
    if (keeps_nan && (a != a || b != b)) return canonical(a + b);
    return canonical(flush(wins(a, b, smaller) ? a : b));
  };
  return lanewise(out, pick, a, b, d.flag());
}

template <class T>
Action compare(Decoder& d) {
  const Flush flush(d.has("FTZ"));
  const auto combine = combination(d);
  const FlaggedOut<uint32_t> out{{}, d.flag_out(), d.flag_out()};
  const auto a = d.in<T>(), b = d.in<T>();
  // Doubles have no minimum of their own: this says which to select, and whether both are NaN.
  if (const bool smaller = d.has("MIN"); smaller || d.has("MAX")) {
    const auto function = [=](T a, T b, Flag p) {
      return Flagged<uint32_t>{0, combine(wins(a, b, smaller), p), combine(a != a && b != b, p)};
    };
    return lanewise(out, function, a, b, d.flag());
  }
  const auto function = [=, outcomes = comparison(d)](T a, T b, Flag p) {
    const Flag found = holds(outcomes, flush(a), flush(b));
    return Flagged<uint32_t>{0, combine(found, p), combine(found ^ 1, p)};
  };
  return lanewise(out, function, a, b, d.flag());
}

Action compare_to_float(Decoder& d) {
  d.require("BF");
  const Flush flush(d.has("FTZ"));
  const auto combine = combination(d);
  const auto out = d.out<float>();
  const auto a = d.in<float>(), b = d.in<float>();
  const auto function = [=, outcomes = comparison(d)](float a, float b, Flag p) {
    return combine(holds(outcomes, flush(a), flush(b)), p) ? 1.f : 0.f;
  };
  return lanewise(out, function, a, b, d.flag());
}

// Whether a / b needs the slow path, since a step of the quick one could leave the normal range.
// NVIDIA does not publish the bounds. They decide only which path is counted: both are exact.
Action check_division(Decoder& d) {
  const Out<Flag> out = d.flag_out();
  const auto a = d.in<float>(), b = d.in<float>();
  const auto is_hard = [](float a, float b) -> Flag {
    const auto exponent = [](float x) { return (std::bit_cast<int32_t>(x) >> 23 & 0xff) - 127; };
    const int above = exponent(a), below = exponent(b), quotient = above - below;
    return (above <= -103) | (above >= 128) | (below <= -126) | (below >= 125) |
           (quotient <= -125) | (quotient >= 127);
  };
  return lanewise(out, is_hard, a, b);
}

// The hardware's approximations are off by up to 2 ulp. These are as exact as the host's.
Action special_function(Decoder& d) {
  constexpr double kTurn = 2 * M_PI;
  using Function = float (*)(float);
  constexpr Function kFunctions[] = {
      [](float x) { return 1 / x; },
      [](float x) { return float(1 / std::sqrt(double(x))); },
      [](float x) { return std::sqrt(x); },
      [](float x) { return std::exp2(x); },
      [](float x) { return std::log2(x); },
      [](float x) { return float(std::sin(kTurn * x)); },
      [](float x) { return float(std::cos(kTurn * x)); },
      [](float x) { return std::tanh(x); },
  };
  const auto out = d.out<float>();
  const auto a = d.in<float>();
  // These two take the upper word of a double, and give that of the result.
  if (const bool is_root = d.has("RSQ64H"); is_root || d.has("RCP64H")) {
    const auto estimate = [is_root](float word) {
      const auto flush = [](double x) {
        return std::abs(x) < 0x1p-1022 ? std::copysign(0., x) : x;
      };
      const double x = flush(std::bit_cast<double>(uint64_t(std::bit_cast<uint32_t>(word)) << 32));
      const double result = flush(1 / (is_root ? std::sqrt(x) : x));
      return std::bit_cast<float>(uint32_t(std::bit_cast<uint64_t>(result) >> 32));
    };
    return lanewise(out, estimate, a);
  }
  const Function function =
      kFunctions[d.choice({"RCP", "RSQ", "SQRT", "EX2", "LG2", "SIN", "COS", "TANH"})];
  const Flush flush(true);
  return lanewise(out, [=](float x) { return canonical(flush(function(flush(x)))); }, a);
}

}  // namespace

Opcodes float_opcodes() {
  return {
      {"DADD", add<double>, Pipe::Double},
      {"DFMA", multiply_add<double>, Pipe::Double},
      {"DMUL", multiply<double>, Pipe::Double},
      {"DSETP", compare<double>, Pipe::Double},
      {"FADD", add<float>, Pipe::Float},
      {"FCHK", check_division, Pipe::Special, h100::kSpecialFunction},
      {"FFMA", multiply_add<float>, Pipe::Float},
      {"FMNMX", minimum_or_maximum, Pipe::Integer},
      {"FMUL", multiply<float>, Pipe::Float},
      {"FSEL", select, Pipe::Integer},
      {"FSET", compare_to_float, Pipe::Integer},
      {"FSETP", compare<float>, Pipe::Integer},
      {"MUFU", special_function, Pipe::Special, h100::kSpecialFunction},
  };
}

}  // namespace sass
