// Reads one instruction's modifiers and operands. Whatever its decoding leaves unread is an error.
#pragma once

#include <cstring>
#include <deque>
#include <string>
#include <string_view>
#include <utility>

#include "operands.h"

namespace sass {

inline const char* constant_at(const Launch& launch, int bank, int64_t offset, int bytes) {
  if (bank >= kBankCount || offset < 0 || offset + bytes > launch.banks[bank].size) {
    throw Fault("a read outside the constants");
  }
  return launch.banks[bank].data + offset;
}

class Decoder {
 public:
  // `constants` must live as long as the action does.
  Decoder(const Launch& launch, int place, std::deque<Lanes>& constants)
      : launch_(launch), instruction_(launch.code[place]), constants_(constants) {
    std::string_view rest = instruction_.name;
    for (size_t dot; (dot = rest.rfind('.')) != rest.npos; rest = rest.substr(0, dot)) {
      modifiers_.insert(modifiers_.begin(), rest.substr(dot + 1));
    }
    opcode = rest;
  }

  std::string_view opcode;

  [[noreturn]] void refuse(const std::string& what) const { throw Fault("unknown " + what); }

  void finish() const {
    if (!modifiers_.empty()) refuse("modifier " + std::string(modifiers_[0]));
    if (operands_left() > 0) refuse("operand");
  }

  bool has(std::string_view modifier) {
    const auto found = std::find(modifiers_.begin(), modifiers_.end(), modifier);
    if (found == modifiers_.end()) return false;
    modifiers_.erase(found);
    return true;
  }

  // The place in `choices` of the first modifier that is among them, or `otherwise`.
  int choice(std::initializer_list<std::string_view> choices, int otherwise = -1) {
    for (const std::string_view modifier : modifiers_) {
      const auto found = std::find(choices.begin(), choices.end(), modifier);
      if (found != choices.end()) return has(modifier), found - choices.begin();
    }
    if (otherwise < 0) refuse("form");
    return otherwise;
  }

  void require(std::string_view modifier) { choice({modifier}); }

  // For modifiers that change no value.
  void allow(std::initializer_list<std::string_view> hints) {
    for (const std::string_view hint : hints) has(hint);
  }

  int operands_left() const { return instruction_.operand_count - read_; }

  bool next_is(Kind kind) const {
    return operands_left() > 0 && instruction_.operands[read_].kind == kind;
  }

  Operand next() {
    if (operands_left() == 0) refuse("form");
    return instruction_.operands[read_++];
  }

  Operand next(Kind kind) {
    if (!next_is(kind)) refuse("operand");
    return next();
  }

  int64_t number() { return next(Kind::Integer).value; }

  int target() { return number() / kInstructionBytes; }

  template <class T>
  Out<T> out() {
    const Operand operand = next(Kind::Register);
    if (*operand.suffix) refuse("operand");
    return {operand.number == kZero ? kDiscarded : operand.number};
  }

  // Where the operand is optional, its absence discards the flag.
  Out<Flag> flag_out() {
    const int number = next_is(Kind::Predicate) ? next().number : kTrue;
    return {number == kTrue ? kDiscarded : number};
  }

  In<Flag> flag() { return flag(next()); }

  In<Flag> flag(const Operand& operand) const {
    const bool is_sign = std::string_view(operand.suffix) == "SIGN";
    if (operand.kind != Kind::Predicate && !is_sign) refuse("operand");
    return {.low = {operand.number}, .shift = is_sign ? 31 : 0, .flip = operand.inverted};
  }

  // Zero, unless the instruction takes a carry.
  In<Flag> carry(bool takes_one) { return takes_one ? flag() : In<Flag>{}; }

  template <class T>
  In<T> in() {
    return in<T>(next());
  }

  template <class T>
  In<T> in(const Operand& operand) {
    if (*operand.suffix) refuse("operand");
    In<T> source;
    if (operand.kind == Kind::Register) {
      source.low = {operand.number};
      source.high = {operand.number == kZero ? kZero : operand.number + 1};
    } else {
      const uint64_t bits = constant_bits(operand, sizeof(T));
      source.low = constant(bits), source.high = constant(bits >> 32);
    }
    if constexpr (std::is_floating_point_v<T>) {
      constexpr Bits<T> kSign = Bits<T>(1) << (8 * sizeof(T) - 1);
      if (operand.inverted) refuse("operand");
      if (operand.absolute) source.keep = ~kSign;
      if (operand.negated) source.flip = kSign;
    } else {
      if (operand.absolute) refuse("operand");
      if (operand.negated || operand.inverted) source.flip = -1;
      source.carry = operand.negated;
    }
    return source;
  }

  // The operand's bits from the byte or the half that its suffix names.
  In<uint32_t> part() {
    Operand operand = next();
    const std::string_view suffix = std::exchange(operand.suffix, "");
    In<uint32_t> source = in<uint32_t>(operand);
    if (suffix == "B1" || suffix == "B2" || suffix == "B3") {
      source.shift = 8 * (suffix[1] - '0');
    } else if (suffix == "H1") {
      source.shift = 16;
    } else if (!suffix.empty()) {
      refuse("operand");
    }
    return source;
  }

  Word constant(uint32_t bits) {
    constants_.emplace_back().fill(bits);
    return {kZero, &constants_.back()};
  }

 private:
  uint64_t constant_bits(const Operand& operand, int bytes) const {
    // An instruction holds only the upper half of a double.
    if (operand.kind == Kind::Float) return uint64_t(operand.value) << 8 * (bytes - 4);
    if (operand.kind == Kind::Integer) return operand.value;
    if (operand.kind != Kind::Constant || operand.number != kZero || operand.uniform != kZero) {
      refuse("operand");
    }
    uint64_t bits = 0;
    std::memcpy(&bits, constant_at(launch_, operand.bank, operand.value, bytes), bytes);
    return bits;
  }

  const Launch& launch_;
  const Instruction& instruction_;
  std::deque<Lanes>& constants_;
  std::vector<std::string_view> modifiers_;
  int read_ = 0;
};

// A row of the instruction set. One with a U before its name works on uniform registers.
struct Opcode {
  std::string_view name;
  Action (*decode)(Decoder&);
  h100::Pipe pipe;
  // Where a scoreboard waits for the result. The stall counts cover the other instructions.
  int latency = h100::kOther;
};

using Opcodes = std::vector<Opcode>;

Opcodes integer_opcodes();
Opcodes float_opcodes();
Opcodes conversion_opcodes();
Opcodes memory_opcodes();
Opcodes control_opcodes();

// The AND, OR or XOR with which a comparison takes in a further predicate.
inline auto combination(Decoder& d) {
  return [how = d.choice({"AND", "OR", "XOR"})](Flag a, Flag b) -> Flag {
    return how == 0 ? a & b : how == 1 ? a | b : a ^ b;
  };
}

// A comparison is the set of outcomes for which it holds.
enum Outcome { kLess = 1, kEqual = 2, kGreater = 4, kUnordered = 8 };

template <class T>
Flag holds(int outcomes, T a, T b) {
  return (outcomes & (a < b ? kLess : a == b ? kEqual : a > b ? kGreater : kUnordered)) != 0;
}

inline int comparison(Decoder& d) {
  return d.choice({"F", "LT", "EQ", "LE", "GT", "NE", "GE", "NUM", "NAN", "LTU", "EQU", "LEU",
                   "GTU", "NEU", "GEU", "T"});
}

}  // namespace sass
