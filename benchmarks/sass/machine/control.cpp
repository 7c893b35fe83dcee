// Branches, barriers, and what the lanes of a warp do together.
#include "decoder.h"
#include "windows.h"

namespace sass {
namespace {

using u32 = uint32_t;
using h100::Pipe;

int first_lane(Mask mask) { return std::countr_zero(mask); }

// A second predicate, beside the guard.
In<Flag> condition(Decoder& d) { return d.next_is(Kind::Predicate) ? d.flag() : In<Flag>{{kTrue}}; }

Action nothing(Decoder&) {
  return [](Warp&, Mask) {};
}

Action exit(Decoder& d) {
  return
      [exits = condition(d)](Warp& warp, Mask mask) { warp.exit(mask & lanes_where(exits, warp)); };
}

Action branch(Decoder& d) {
  if (d.has("DIV")) {
    const auto expected = d.in<u32>();
    return [=, target = d.target()](Warp& warp, Mask mask) {
      if (expected.of(warp)(0) & warp.alive() & ~warp.active) warp.jump(mask, target);
    };
  }
  const auto taken = condition(d);
  return [=, target = d.target()](Warp& warp, Mask mask) {
    warp.jump(mask & lanes_where(taken, warp), target);
  };
}

// To the byte that each lane's register names, plus an offset from the kernel's start or from here.
template <bool kFromHere>
Action jump_to_register(Decoder& d) {
  if (!kFromHere) d.require("REL"), d.require("NODEC");
  const auto place = d.in<u32>();
  return [=, offset = d.number()](Warp& warp, Mask mask) {
    const auto byte = place.of(warp);
    const int base = kFromHere ? warp.next : 0;
    while (mask) {
      const u32 chosen = byte(first_lane(mask));
      Mask same = 0;
      for_lanes(mask, [&](int lane) { same |= Mask(byte(lane) == chosen) << lane; });
      warp.jump(same, base + (int32_t(chosen) + offset) / kInstructionBytes);
      mask &= ~same;
    }
  };
}

// The caller has put the return address in a register.
Action call(Decoder& d) {
  d.require("NOINC");
  if (d.choice({"REL", "ABS"}) == 0) {
    return [target = d.target()](Warp& warp, Mask mask) { warp.jump(mask, target); };
  }
  // listing.py lets a kernel name one function outside itself: __assertfail(message, ...).
  d.next(Kind::Register);
  return [](Warp& warp, Mask mask) {
    const uint64_t message = In<uint64_t>{{4}, {5}}.of(warp)(first_lane(mask));
    throw Fault(std::string("device assertion: ") + warp.block.memory.check(message, 1, false));
  };
}

Action load_address(Decoder& d) {
  const auto out = d.out<uint64_t>();
  return [=, address = d.number()](Warp& warp, Mask mask) { out.fill(warp, mask, address); };
}

Action trap(Decoder& d) {
  d.require("TRAP");
  d.number();
  return [](Warp&, Mask) { throw Fault("a trap"); };
}

Action begin_divergence(Decoder& d) {
  const auto barrier = d.out<u32>();
  d.target();
  return [=](Warp& warp, Mask mask) { barrier.fill(warp, mask, mask); };
}

Action end_divergence(Decoder& d) {
  return [barrier = d.in<u32>().low](Warp& warp, Mask mask) { warp.join(mask, barrier.of(warp)); };
}

// The lanes will not come to the barrier's BSYNC.
Action leave_divergence(Decoder& d) {
  const auto leaves = condition(d);
  return [=, barrier = d.out<u32>().number](Warp& warp, Mask mask) {
    mask &= lanes_where(leaves, warp);
    for (u32& awaited : warp.registers[barrier]) awaited &= ~mask;
  };
}

Action synchronise_warp(Decoder& d) {
  const Word lanes = d.has("ALL") ? d.constant(kAllLanes) : d.in<u32>().low;
  if (d.has("COLLECTIVE")) d.target();
  return [=](Warp& warp, Mask mask) { warp.join(mask, lanes.of(warp)); };
}

Action synchronise_block(Decoder& d) {
  d.require("SYNC");
  d.allow({"DEFER_BLOCKING"});
  if (d.number() != 0) d.refuse("operand");
  return [](Warp& warp, Mask mask) { warp.wait_for_block(mask); };
}

Action synchronise_cluster(Decoder&) {
  return [](Warp& warp, Mask mask) { warp.wait_for_cluster(mask); };
}

// One thread runs at a time here, so memory is always in order.
Action fence(Decoder& d) {
  d.allow({"ALL", "CTA", "GPU", "IVALL"});
  return nothing(d);
}

Action shuffle(Decoder& d) {
  enum Mode { kIndex, kUp, kDown, kButterfly };
  const int mode = d.choice({"IDX", "UP", "DOWN", "BFLY"});
  const Out<Flag> in_range = d.flag_out();
  const auto out = d.out<u32>();
  const auto value = d.in<u32>(), distance = d.in<u32>(), limits = d.in<u32>();
  return [=](Warp& warp, Mask mask) {
    Out<u32>::Values values, flags;
    for (int lane = 0; lane < kWarp; ++lane) {
      const int step = distance.of(warp)(lane) % kWarp, packed = limits.of(warp)(lane);
      const int segment = packed >> 8 & 31, start = lane & segment;
      const int limit = start | (packed & 31 & ~segment);
      const int from = mode == kIndex  ? start | (step & ~segment)
                       : mode == kUp   ? lane - step
                       : mode == kDown ? lane + step
                                       : lane ^ step;
      flags[lane] = mode == kUp ? from >= limit : from <= limit;
      values[lane] = value.of(warp)(flags[lane] ? from : lane);
    }
    out.write(warp, mask, values);
    in_range.write(warp, mask, flags);
  };
}

Action vote(Decoder& d) {
  const bool needs_all = d.choice({"ANY", "ALL"});
  const auto ballot = d.next_is(Kind::Register) ? d.out<u32>() : Out<u32>{};
  const Out<Flag> verdict = d.flag_out();
  return [=, agrees = d.flag()](Warp& warp, Mask mask) {
    const Mask votes = mask & lanes_where(agrees, warp);
    ballot.fill(warp, mask, votes);
    verdict.fill(warp, mask, needs_all ? votes == mask : votes != 0);
  };
}

Action make_uniform(Decoder& d) {
  const auto out = d.out<u32>();
  return [=, value = d.in<u32>()](Warp& warp, Mask mask) {
    out.fill(warp, mask, value.of(warp)(first_lane(mask)));
  };
}

Action clear_pair(Decoder& d) {
  const auto out = d.out<uint64_t>();
  if (std::string_view(d.next(Kind::Name).suffix) != "SRZ") d.refuse("operand");
  return [=](Warp& warp, Mask mask) { out.fill(warp, mask, 0); };
}

Action read_special(Decoder& d) {
  using Read = u32 (*)(const Warp&, int lane);
  constexpr std::pair<std::string_view, Read> kRegisters[] = {
      {"SR_TID.X", [](const Warp& warp, int lane) -> u32 { return warp.first_thread + lane; }},
      {"SR_CTAID.X", [](const Warp& warp, int) -> u32 { return warp.block.number; }},
      {"SR_LANEID", [](const Warp&, int lane) -> u32 { return lane; }},
      {"SR_LTMASK", [](const Warp&, int lane) -> u32 { return (1u << lane) - 1; }},
      {"SR_SWINHI", [](const Warp&, int) -> u32 { return kSharedWindow >> 32; }},
      // The block's place in its cluster, which only moves its shared memory.
      {"SR_CgaCtaId", [](const Warp&, int) -> u32 { return 0; }},
  };
  const auto out = d.out<u32>();
  const std::string_view wanted = d.next(Kind::Name).suffix;
  for (const auto& [name, read] : kRegisters) {
    if (name != wanted) continue;
    return [out, read = read](Warp& warp, Mask mask) {
      Out<u32>::Values values;
      for (int lane = 0; lane < kWarp; ++lane) values[lane] = read(warp, lane);
      out.write(warp, mask, values);
    };
  }
  d.refuse("operand");
}

}  // namespace

Opcodes control_opcodes() {
  return {
      {"BAR", synchronise_block, Pipe::Control},
      {"BPT", trap, Pipe::Control},
      {"BRA", branch, Pipe::Control},
      {"BREAK", leave_divergence, Pipe::Control},
      {"BRX", jump_to_register<true>, Pipe::Control},
      {"BSSY", begin_divergence, Pipe::Control},
      {"BSYNC", end_divergence, Pipe::Control},
      {"CALL", call, Pipe::Control},
      {"CCTL", fence, Pipe::Memory},
      {"CGABAR_ARV", nothing, Pipe::Control},
      {"CGABAR_WAIT", synchronise_cluster, Pipe::Control},
      {"CGAERRBAR", nothing, Pipe::Control},
      {"CS2R", clear_pair, Pipe::Integer},
      {"ENDCOLLECTIVE", nothing, Pipe::Control},
      {"ERRBAR", nothing, Pipe::Control},
      {"EXIT", exit, Pipe::Control},
      {"LEPC", load_address, Pipe::Control},
      {"MEMBAR", fence, Pipe::Memory},
      {"NOP", nothing, Pipe::Control},
      {"R2UR", make_uniform, Pipe::Uniform},
      {"RET", jump_to_register<false>, Pipe::Control},
      {"S2R", read_special, Pipe::Control, h100::kShared},
      {"S2UR", read_special, Pipe::Control, h100::kShared},
      {"SHFL", shuffle, Pipe::Memory, h100::kShared},
      {"VOTE", vote, Pipe::Integer},
      {"VOTEU", vote, Pipe::Uniform},
      {"WARPSYNC", synchronise_warp, Pipe::Control},
      {"YIELD", nothing, Pipe::Control},
  };
}

}  // namespace sass
