// Conversions between number formats, and arithmetic on pairs of 16-bit floats.
#include "rounding.h"

namespace sass {
namespace {

using u32 = uint32_t;
using h100::Pipe;

// A float of 8 or 16 bits.
struct Format {
  int exponent_bits;
  int mantissa_bits;
  bool has_infinity = true;

  int bits() const { return 1 + exponent_bits + mantissa_bits; }
  u32 nan() const { return (1u << (bits() - 1)) - 1; }
  u32 largest() const { return has_infinity ? nan() - (1u << mantissa_bits) : nan() - 1; }
  int least_exponent() const { return 2 - (1 << (exponent_bits - 1)); }

  double decode(u32 code) const {
    const u32 magnitude = code & nan();
    const int binade = std::max(int(magnitude >> mantissa_bits) - 1, 0);
    double value = std::ldexp(magnitude - (binade << mantissa_bits),
                              least_exponent() + binade - mantissa_bits);
    if (magnitude > largest()) value = has_infinity && magnitude == largest() + 1 ? INFINITY : NAN;
    return code >> (bits() - 1) & 1 ? -value : value;
  }

  // To the nearest, and ties to even.
  u32 encode(double x, bool saturates = false) const {
    if (x != x) return nan();
    const uint64_t word = std::bit_cast<uint64_t>(x);
    const int exponent = std::max(int(word >> 52 & 0x7ff) - 1023, least_exponent());
    const double scale = std::bit_cast<double>(uint64_t(1023 + mantissa_bits - exponent) << 52);
    const double magnitude =
        std::rint(std::abs(x) * scale) + ((exponent - least_exponent()) << mantissa_bits);
    const u32 sign = u32(word >> 63) << (bits() - 1);
    return sign | u32(std::min<double>(magnitude, largest() + !saturates));
  }
};

constexpr Format kFormats[] = {{5, 10}, {8, 7}, {4, 3, false}, {5, 2}};
constexpr Format kHalf = kFormats[0], kBFloat = kFormats[1];

Format small_format(Decoder& d) { return kFormats[d.choice({"F16", "BF16", "E4M3", "E5M2"})]; }

// The rounding to a whole number that the instruction names.
auto whole(Decoder& d) {
  const Flush flush(d.has("FTZ"));
  return [=, how = d.choice({"ROUND", "FLOOR", "CEIL", "TRUNC"}, 0)](auto x) {
    x = flush(x);
    return how == 0   ? std::rint(x)
           : how == 1 ? std::floor(x)
           : how == 2 ? std::ceil(x)
                      : std::trunc(x);
  };
}

template <class Decode>
Action in_float_type(Decoder& d, Decode decode) {
  return d.choice({"F32", "F64"}, 0) ? decode(double()) : decode(float());
}

struct IntegerType {
  int bits;
  bool is_signed;

  explicit IntegerType(Decoder& d) {
    const int place = d.choice({"U8", "S8", "U16", "S16", "U32", "S32", "U64", "S64"}, 5);
    bits = 8 << place / 2, is_signed = place % 2;
  }
};

Action round_to_whole(Decoder& d) {
  return in_float_type(d, [&]<class T>(T) {
    const auto out = d.out<T>();
    return lanewise(out, whole(d), d.in<T>());
  });
}

// It saturates. A NaN gives the sign bit alone, or with NTZ zero.
Action float_to_integer(Decoder& d) {
  const IntegerType type(d);
  const uint64_t top = uint64_t(1) << (type.bits - 1), of_nan = d.has("NTZ") ? 0 : top;
  const uint64_t least = type.is_signed ? -top : 0, most = least + 2 * top - 1;
  const auto convert = [=, round = whole(d)](auto x) -> uint64_t {
    const double value = round(x);
    if (value != value) return of_nan;
    if (value <= double(int64_t(least))) return least;
    if (value >= double(most)) return most;
    return type.is_signed ? uint64_t(int64_t(value)) : uint64_t(value);
  };
  const auto out = d.out<uint64_t>();
  return in_float_type(d, [&]<class T>(T) {
    if (type.bits == 64) return lanewise(out, convert, d.in<T>());
    return lanewise(Out<u32>{out.number}, convert, d.in<T>());
  });
}

Action integer_to_float(Decoder& d) {
  const IntegerType type(d);
  const int mode = rounding_mode(d), unused = 64 - type.bits;
  return rounded(mode, in_float_type(d, [&]<class T>(T) {
                   const auto out = d.out<T>();
                   const auto convert = [=](uint64_t x) {
                     x <<= unused;
                     return type.is_signed ? T(int64_t(x) >> unused) : T(x >> unused);
                   };
                   if (type.bits == 64) return lanewise(out, convert, d.in<uint64_t>());
                   return lanewise(out, convert, d.part());
                 }));
}

Action float_to_float(Decoder& d) {
  const int target = d.choice({"F16", "BF16", "F32", "F64"});
  const auto out = d.out<u32>();
  const Flush flush(d.has("FTZ"));
  if (target == 3) {
    d.require("F32");
    return lanewise(Out<double>{out.number}, flush, d.in<float>());
  }
  if (target == 2) {
    d.require("F64");
    const auto narrow = [flush](double x) { return canonical(flush(float(x))); };
    return rounded(rounding_mode(d), lanewise(Out<float>{out.number}, narrow, d.in<double>()));
  }
  const auto encode = [=, format = kFormats[target]](auto x) { return format.encode(flush(x)); };
  return in_float_type(d, [&]<class T>(T) { return lanewise(out, encode, d.in<T>()); });
}

// Converts two numbers at once. The first source gives the upper one.
Action convert_pair(Decoder& d) {
  const Format format = small_format(d);
  const auto out = d.out<u32>();
  if (d.has("UNPACK_B")) {
    const auto widen = [format, from = small_format(d)](u32 pair) {
      return format.encode(from.decode(pair >> 8)) << 16 | format.encode(from.decode(pair));
    };
    return lanewise(out, widen, d.part());
  }
  d.require("F32");
  const bool saturates = d.has("SATFINITE"), merges = d.choice({"PACK_AB", "PACK_AB_MERGE_C"});
  const auto high = d.in<float>(), low = d.in<float>();
  const auto pack = [=](float high, float low, u32 above) {
    return above << 16 | format.encode(high, saturates) << format.bits() |
           format.encode(low, saturates);
  };
  return lanewise(out, pack, high, low, merges ? d.in<u32>() : In<u32>{});
}

// A source of two 16-bit floats, and the bit at which each half of the result reads it.
struct Halves {
  In<u32> bits;
  int shifts[2] = {0, 16};

  explicit Halves(Decoder& d) {
    Operand operand = d.next();
    // An immediate is printed as two numbers, and each carries the bits of both.
    if (operand.kind == Kind::Float) d.next(Kind::Float);
    const std::string_view suffix = std::exchange(operand.suffix, "");
    if (suffix == "H0_H0" || suffix == "H1_H1") {
      shifts[0] = shifts[1] = suffix == "H0_H0" ? 0 : 16;
    } else if (!suffix.empty()) {
      d.refuse("operand");
    }
    constexpr u32 kSigns = 0x80008000;
    const bool negated = std::exchange(operand.negated, false);
    const bool absolute = std::exchange(operand.absolute, false);
    bits = d.in<u32>(operand);
    bits.keep = absolute ? ~kSigns : ~0u, bits.flip = negated ? kSigns : 0;
  }
};

template <class Function, class... Sources>
Action on_halves(Decoder& d, Out<u32> out, Function function, Sources... in) {
  // It only names the unit that computes.
  d.allow({"MMA"});
  const Format format = d.has("BF16_V2") ? kBFloat : kHalf;
  const auto half = [=](int n, auto... words) {
    return function(format.decode(words >> in.shifts[n])...);
  };
  if (d.has("F32")) {
    const auto widened = [=](auto... words) { return canonical(float(half(0, words...))); };
    return lanewise(Out<float>{out.number}, widened, in.bits...);
  }
  const auto both = [=](auto... words) {
    return format.encode(half(1, words...)) << 16 | format.encode(half(0, words...));
  };
  return lanewise(out, both, in.bits...);
}

Action add_halves(Decoder& d) {
  const auto out = d.out<u32>();
  const Halves a(d), b(d);
  return on_halves(d, out, std::plus(), a, b);
}

Action multiply_add_halves(Decoder& d) {
  const auto out = d.out<u32>();
  const Halves a(d), b(d), c(d);
  return on_halves(d, out, [](double a, double b, double c) { return a * b + c; }, a, b, c);
}

}  // namespace

Opcodes conversion_opcodes() {
  return {
      {"F2F", float_to_float, Pipe::Special, h100::kSpecialFunction},
      {"F2FP", convert_pair, Pipe::Integer},
      {"F2I", float_to_integer, Pipe::Special, h100::kSpecialFunction},
      {"FRND", round_to_whole, Pipe::Special, h100::kSpecialFunction},
      {"HADD2", add_halves, Pipe::Multiply},
      {"HFMA2", multiply_add_halves, Pipe::Multiply},
      {"I2F", integer_to_float, Pipe::Special, h100::kSpecialFunction},
      {"I2FP", integer_to_float, Pipe::Integer},
  };
}

}  // namespace sass
