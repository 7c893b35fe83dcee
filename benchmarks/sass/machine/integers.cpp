// Moves, integer arithmetic and logic.
#include "decoder.h"

namespace sass {
namespace {

using u32 = uint32_t;
using u64 = uint64_t;
using h100::Pipe;

// The adder takes -x as ~x + 1, so subtracting zero carries.
u64 take_carry(In<u32>& source) { return std::exchange(source.carry, 0); }

Flagged<u32> with_carries(u64 sum) { return {u32(sum), sum >> 32 >= 1, sum >> 32 >= 2}; }

// Flipping the top bit of both sides turns a signed comparison into an unsigned one.
u32 sign_bias(Decoder& d) { return d.choice({"U32", "S32"}, 1) ? 0x80000000 : 0; }

Action move(Decoder& d) {
  const auto out = d.out<u32>();
  return lanewise(out, [](u32 a) { return a; }, d.in<u32>());
}

Action select(Decoder& d) {
  const auto out = d.out<u32>();
  const auto a = d.in<u32>(), b = d.in<u32>();
  return lanewise(out, [](u32 a, u32 b, Flag p) { return p ? a : b; }, a, b, d.flag());
}

Action add(Decoder& d) {
  const auto out = d.out<u32>();
  const auto a = d.in<u32>(), b = d.in<u32>();
  return lanewise(out, std::plus(), a, b);
}

Action add_three(Decoder& d) {
  const bool extends = d.has("X");
  const FlaggedOut<u32> out{d.out<u32>(), d.flag_out(), d.flag_out()};
  auto a = d.in<u32>(), b = d.in<u32>(), c = d.in<u32>();
  const u64 ones = take_carry(a) + take_carry(b) + take_carry(c);
  const auto p = d.carry(extends), q = d.carry(extends);
  const auto sum = [ones](u32 a, u32 b, u32 c, Flag p, Flag q) {
    return with_carries(ones + a + b + c + p + q);
  };
  return lanewise(out, sum, a, b, c, p, q);
}

Action multiply_add(Decoder& d) {
  // These only tell the reader what the multiplier is used for.
  d.allow({"MOV", "SHL", "IADD"});
  const bool is_signed = !d.has("U32"), extends = d.has("X"), is_high = d.has("HI");
  if (!is_high && !d.has("WIDE")) {
    const auto out = d.out<u32>();
    const auto a = d.in<u32>(), b = d.in<u32>(), c = d.in<u32>();
    const auto sum = [](u32 a, u32 b, u32 c, Flag p) { return a * b + c + p; };
    return lanewise(out, sum, a, b, c, d.carry(extends));
  }
  const FlaggedOut<u64> out{d.out<u64>(), d.flag_out()};
  const auto a = d.in<u32>(), b = d.in<u32>();
  auto c = d.in<u64>();
  const u64 one = std::exchange(c.carry, 0);
  const auto p = d.carry(extends);
  const auto wide = [=](u32 a, u32 b, u64 c, Flag p) {
    const u64 product = is_signed ? int64_t(int32_t(a)) * int32_t(b) : u64(a) * b;
    const u64 partial = product + c, sum = partial + p + one;
    return Flagged<u64>{sum, partial < c || sum < partial};
  };
  if (!is_high) return lanewise(out, wide, a, b, c, p);
  const auto high = [=](auto... sources) {
    const Flagged<u64> sum = wide(sources...);
    return Flagged<u32>{u32(sum.value >> 32), sum.first};
  };
  return lanewise(FlaggedOut<u32>{{out.value.number}, out.first}, high, a, b, c, p);
}

// LEA adds the low or the high word of a shifted pair. A sign on the pair applies after the shift.
Action shift_add(Decoder& d) {
  const bool is_high = d.has("HI"), extends = d.has("X"), extends_sign = d.has("SX32");
  const FlaggedOut<u32> out{d.out<u32>(), d.flag_out()};
  auto low = d.in<u32>(), base = d.in<u32>();
  const auto high = is_high && !extends_sign ? d.in<u32>() : In<u32>{};
  if (high.flip) d.refuse("operand");
  const int shift = d.number();
  const u64 ones = take_carry(low) + take_carry(base);
  const u32 flip = std::exchange(low.flip, 0);
  const auto sum = [=](u32 low, u32 base, u32 high, Flag p) {
    const u64 pair = extends_sign ? u64(int32_t(low)) : u64(high) << 32 | low;
    return with_carries(ones + (u32(pair << shift >> 32 * is_high) ^ flip) + base + p);
  };
  return lanewise(out, sum, low, base, high, d.carry(extends));
}

Action funnel_shift(Decoder& d) {
  const bool is_right = d.choice({"L", "R"}), wraps = d.has("W"), is_high = d.has("HI");
  const int type = d.choice({"U32", "S32", "U64", "S64"});
  const u32 width = type < 2 ? 32 : 64;
  const bool is_signed = type % 2;
  const auto out = d.out<u32>();
  const auto low = d.in<u32>(), count = d.in<u32>(), high = d.in<u32>();
  const auto shift = [=](u32 low, u32 count, u32 high) {
    count = wraps ? count & (width - 1) : std::min(count, width);
    const u64 sign = is_right && is_signed ? -u64(high >> 31) : 0;
    const u64 pair = (u64(high) << 32 | low) ^ sign;
    const u64 shifted = count == 64 ? 0 : is_right ? pair >> count : pair << count;
    return u32((shifted ^ sign) >> 32 * is_high);
  };
  return lanewise(out, shift, low, count, high);
}

// Bit 4a + 2b + c of the table is the result for the bits a, b and c.
u32 look_up(u32 table, u32 a, u32 b, u32 c) {
  const auto row = [table](int n) { return -(table >> n & 1); };
  const auto pick = [](u32 bit, u32 one, u32 zero) { return (bit & one) | (~bit & zero); };
  return pick(a, pick(b, pick(c, row(7), row(6)), pick(c, row(5), row(4))),
              pick(b, pick(c, row(3), row(2)), pick(c, row(1), row(0))));
}

Action logic(Decoder& d) {
  d.require("LUT");
  const Out<Flag> nonzero = d.flag_out();
  const FlaggedOut<u32> out{d.out<u32>(), nonzero};
  const auto a = d.in<u32>(), b = d.in<u32>(), c = d.in<u32>();
  const auto function = [table = u32(d.number())](u32 a, u32 b, u32 c, Flag p) {
    const u32 bits = look_up(table, a, b, c);
    return Flagged<u32>{bits, (bits != 0) | p};
  };
  return lanewise(out, function, a, b, c, d.flag());
}

Action predicate_logic(Decoder& d) {
  d.require("LUT");
  const FlaggedOut<u32> out{{}, d.flag_out(), d.flag_out()};
  const auto a = d.flag(), b = d.flag(), c = d.flag();
  const u32 first = d.number(), second = d.number();
  const auto function = [=](Flag a, Flag b, Flag c) {
    const int row = 4 * a + 2 * b + c;
    return Flagged<u32>{0, first >> row & 1, second >> row & 1};
  };
  return lanewise(out, function, a, b, c);
}

// With EX it compares the high words of a pair, and takes the low words' answer for a tie.
Action compare(Decoder& d) {
  const int outcomes = comparison(d);
  const u32 bias = sign_bias(d);
  const bool extends = d.has("EX");
  const auto combine = combination(d);
  const FlaggedOut<u32> out{{}, d.flag_out(), d.flag_out()};
  const auto a = d.in<u32>(), b = d.in<u32>(), p = d.flag(), low = d.carry(extends);
  const auto function = [=](u32 a, u32 b, Flag p, Flag low) {
    const Flag found = extends && a == b ? low : holds(outcomes, a ^ bias, b ^ bias);
    return Flagged<u32>{0, combine(found, p), combine(found ^ 1, p)};
  };
  return lanewise(out, function, a, b, p, low);
}

template <bool kAdds>
Action minimum_or_maximum(Decoder& d) {
  const u32 bias = sign_bias(d);
  const auto out = d.out<u32>();
  const auto a = d.in<u32>(), added = kAdds ? d.in<u32>() : In<u32>{}, b = d.in<u32>();
  const auto pick = [bias](u32 a, u32 added, u32 b, Flag smaller) {
    return Flag(((a + added) ^ bias) < (b ^ bias)) == smaller ? a + added : b;
  };
  return lanewise(out, pick, a, added, b, d.flag());
}

// Each nibble of the selector picks a byte of the pair, or with its top bit that byte's sign.
Action permute(Decoder& d) {
  const auto out = d.out<u32>();
  const auto low = d.in<u32>(), selector = d.in<u32>(), high = d.in<u32>();
  const auto pick = [](u32 low, u32 selector, u32 high) {
    u32 result = 0;
    for (int n = 0; n < 4; ++n) {
      const u32 nibble = selector >> 4 * n;
      const u32 byte = (nibble & 4 ? high : low) >> 8 * (nibble & 3) & 0xff;
      result |= (nibble & 8 ? (byte >> 7) * 0xff : byte) << 8 * n;
    }
    return result;
  };
  return lanewise(out, pick, low, selector, high);
}

Action absolute(Decoder& d) {
  const auto out = d.out<u32>();
  return lanewise(out, [](u32 a) { return a >> 31 ? -a : a; }, d.in<u32>());
}

Action extend_sign(Decoder& d) {
  const bool is_signed = !d.has("U32");
  const auto out = d.out<u32>();
  const auto a = d.in<u32>(), width = d.in<u32>();
  const auto extend = [is_signed](u32 a, u32 width) {
    const u64 range = u64(1) << std::min(width, 32u), sign = is_signed ? range / 2 : 0;
    return u32(((a & (range - 1)) ^ sign) - sign);
  };
  return lanewise(out, extend, a, width);
}

Action find_leading_one(Decoder& d) {
  d.require("U32");
  const bool from_top = d.has("SH");
  const auto out = d.out<u32>();
  const auto find = [from_top](u32 a) -> u32 {
    return a == 0 ? -1 : from_top ? std::countl_zero(a) : 31 - std::countl_zero(a);
  };
  return lanewise(out, find, d.in<u32>());
}

Action count_ones(Decoder& d) {
  const auto out = d.out<u32>();
  return lanewise(out, [](u32 a) { return std::popcount(a); }, d.in<u32>());
}

Action reverse_bits(Decoder& d) {
  const auto out = d.out<u32>();
  const auto reverse = [](u32 a) {
    u32 result = 0;
    for (int n = 0; n < 32; ++n) result |= (a >> n & 1) << (31 - n);
    return result;
  };
  return lanewise(out, reverse, d.in<u32>());
}

constexpr int kPredicates = kTrue - kFirstPredicate;

void require_predicate_file(Decoder& d) {
  if (std::string_view(d.next(Kind::Name).suffix) != "PR") d.refuse("operand");
}

Action save_predicates(Decoder& d) {
  const int shift = 8 * d.choice({"B0", "B1", "B2", "B3"}, 0);
  const auto out = d.out<u32>();
  require_predicate_file(d);
  const auto others = d.in<u32>();
  const u32 chosen = d.number() << shift;
  return [=](Warp& warp, Mask mask) {
    Out<u32>::Values values{};
    for_lanes(mask, [&](int lane) {
      u32 bits = 0;
      for (int n = 0; n < kPredicates; ++n) bits |= warp.registers[kFirstPredicate + n][lane] << n;
      values[lane] = (bits << shift & chosen) | (others.of(warp)(lane) & ~chosen);
    });
    out.write(warp, mask, values);
  };
}

Action restore_predicates(Decoder& d) {
  require_predicate_file(d);
  const auto bits = d.part();
  const u32 chosen = d.number();
  return [=](Warp& warp, Mask mask) {
    for (int n = 0; n < kPredicates; ++n) {
      for_lanes(chosen >> n & 1 ? mask : 0, [&](int lane) {
        warp.registers[kFirstPredicate + n][lane] = bits.of(warp)(lane) >> n & 1;
      });
    }
  };
}

}  // namespace

Opcodes integer_opcodes() {
  return {
      {"BREV", reverse_bits, Pipe::Special, h100::kSpecialFunction},
      {"FLO", find_leading_one, Pipe::Special, h100::kSpecialFunction},
      {"IABS", absolute, Pipe::Integer},
      {"IADD3", add_three, Pipe::Integer},
      {"IMAD", multiply_add, Pipe::Multiply},
      {"ISETP", compare, Pipe::Integer},
      {"LEA", shift_add, Pipe::Integer},
      {"LOP3", logic, Pipe::Integer},
      {"MOV", move, Pipe::Integer},
      {"P2R", save_predicates, Pipe::Integer},
      {"PLOP3", predicate_logic, Pipe::Integer},
      {"POPC", count_ones, Pipe::Special, h100::kSpecialFunction},
      {"PRMT", permute, Pipe::Integer},
      {"R2P", restore_predicates, Pipe::Integer},
      {"SEL", select, Pipe::Integer},
      {"SGXT", extend_sign, Pipe::Integer},
      {"SHF", funnel_shift, Pipe::Integer},
      {"VIADD", add, Pipe::Multiply},
      {"VIADDMNMX", minimum_or_maximum<true>, Pipe::Integer},
      {"VIMNMX", minimum_or_maximum<false>, Pipe::Integer},
  };
}

}  // namespace sass
