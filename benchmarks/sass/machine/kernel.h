// A disassembled kernel, as Python hands it over. ../listing.py mirrors these structs.
#pragma once

#include <cstdint>
#include <stdexcept>

namespace sass {

constexpr int kWarp = 32;
constexpr int kInstructionBytes = 16;

// Registers of all kinds share one file. A predicate holds 0 or 1, a convergence barrier a mask
// of lanes, and a uniform register the same value in every lane.
constexpr int kZero = 255;
constexpr int kFirstUniform = 256;
constexpr int kFirstPredicate = 320;
constexpr int kTrue = 327;
constexpr int kFirstUniformPredicate = 328;
constexpr int kFirstBarrier = 336;
// Takes what is written to RZ or PT.
constexpr int kDiscarded = 352;
constexpr int kRegisterCount = 353;

enum class Kind : int32_t { Register, Predicate, Integer, Float, Constant, Address, Name };

struct Operand {
  Kind kind;
  // A constant or an address is at register + uniform + value.
  int32_t number;
  int32_t uniform;
  int32_t bank;
  int64_t value;
  bool negated;
  bool inverted;
  bool absolute;
  // What follows a register's dot, as in R2.H1_H1 or [R2.64]. Or a special register's name.
  const char* suffix;
};

struct Instruction {
  const char* text;
  // With its modifiers, as in IMAD.WIDE.U32.
  const char* name;
  Operand guard;
  const Operand* operands;
  int32_t operand_count;
  // What the compiler tells the scheduler: the cycles before the warp's next instruction, the
  // scoreboards that are held until the result is written and the sources are read, and a mask
  // of those that must be free first.
  int32_t stall;
  int32_t write_scoreboard;
  int32_t read_scoreboard;
  int32_t waits_for;
};

struct Bank {
  const char* data;
  int64_t size;
};

constexpr int kBankCount = 5;

struct Launch {
  const Instruction* code;
  int32_t instruction_count;
  int32_t registers;
  int32_t stack_bytes;
  // With the part that the system reserves at its start.
  int32_t shared_bytes;
  int32_t blocks;
  int32_t threads;
  // The neighbouring blocks that run together.
  int32_t cluster;
  Bank banks[kBankCount];
};

struct Fault : std::runtime_error {
  using std::runtime_error::runtime_error;
};

}  // namespace sass
