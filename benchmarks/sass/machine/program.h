// A kernel's instructions, decoded for one launch.
#pragma once

#include <map>

#include "decoder.h"

namespace sass {

struct Step {
  const Instruction& instruction;
  In<Flag> guard;
  Action action;
  h100::Pipe pipe;
  int latency;

  bool is_guarded() const { return guard.low.number != kTrue || guard.flip; }
};

inline Fault fault_in(const Instruction& instruction, const Fault& fault) {
  return Fault(std::string(fault.what()) + ", in `" + instruction.text + "`");
}

class Program {
 public:
  std::vector<Step> steps;

  explicit Program(const Launch& launch) {
    for (const auto family :
         {integer_opcodes, float_opcodes, conversion_opcodes, memory_opcodes, control_opcodes}) {
      for (const Opcode& opcode : family()) opcodes_.emplace(opcode.name, opcode);
    }
    for (int place = 0; place < launch.instruction_count; ++place) {
      try {
        steps.push_back(decode(launch, place));
      } catch (const Fault& fault) {
        throw fault_in(launch.code[place], fault);
      }
    }
  }

 private:
  Step decode(const Launch& launch, int place) {
    Decoder decoder(launch, place, constants_);
    const bool is_uniform = decoder.opcode.starts_with('U');
    const auto found = opcodes_.find(decoder.opcode.substr(is_uniform));
    if (found == opcodes_.end()) decoder.refuse("instruction");
    const Opcode& opcode = found->second;
    Action action = opcode.decode(decoder);
    decoder.finish();
    return {launch.code[place], decoder.flag(launch.code[place].guard), std::move(action),
            is_uniform ? h100::Pipe::Uniform : opcode.pipe, opcode.latency};
  }

  std::map<std::string_view, Opcode> opcodes_;
  std::deque<Lanes> constants_;
};

}  // namespace sass
