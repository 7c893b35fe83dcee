// Executes every block of a launch, one after another. ../device.py calls these functions.
#include "replay.h"
#include "windows.h"

#define SASS_EXPORT extern "C" __attribute__((visibility("default")))

namespace sass {
namespace {

struct Cost {
  int64_t warp_instructions;
  int64_t dram_bytes;
  Requests requests;
  double issue_us;
  double model_us;
};

// Until it has exited, or waits for its block.
void run(Warp& warp, const Program& program) {
  const Step* step = nullptr;
  try {
    while (warp.resume()) {
      while (warp.active) {
        if (size_t(warp.next) >= program.steps.size()) throw Fault("a jump outside the kernel");
        warp.trace.push_back({uint32_t(warp.next)});
        step = &program.steps[warp.next++];
        const Mask mask = warp.active & (step->is_guarded() ? lanes_where(step->guard, warp) : ~0u);
        if (mask) step->action(warp, mask);
      }
    }
  } catch (const Fault& fault) {
    throw fault_in(step->instruction, fault);
  }
  warp.trace.back().meets_block = !warp.is_done();
}

void run_block(Block& block, std::deque<Warp>& warps, const Program& program) {
  block.memory.begin_block();
  // What a kernel reads before it writes is a NaN.
  block.shared.assign(block.launch.shared_bytes, -1);
  for (Warp& warp : warps) warp.start();
  while (!std::ranges::all_of(warps, &Warp::is_done)) {
    for (Warp& warp : warps) run(warp, program);
    for (Warp& warp : warps) warp.leave_barrier();
  }
}

Cost run_launch(const Launch& launch, Memory& memory) {
  using namespace h100;
  const int resident = resident_blocks(launch);
  if (resident == 0) throw Fault("a block needs more than a multiprocessor has");
  const Program program(launch);
  Block block{launch, memory};
  std::deque<Warp> warps;
  for (int first = 0; first < launch.threads; first += kWarp) warps.emplace_back(block, first);
  const auto traces = [&] {
    BlockTrace all;
    for (const Warp& warp : warps) all.push_back(warp.trace);
    return all;
  };

  const int64_t sectors_before = memory.dram_sectors;
  memory.begin_launch(std::min(launch.blocks, resident * kMultiprocessors));
  // The first multiprocessor's blocks stand for the others'. One long block can outlast them all.
  std::vector<BlockTrace> of_first, longest;
  int64_t instructions = 0, most = 0;
  for (; block.number < launch.blocks; ++block.number) {
    run_block(block, warps, program);
    int64_t own = 0;
    for (const Warp& warp : warps) own += warp.trace.size();
    instructions += own;
    if (block.number % kMultiprocessors == 0) of_first.push_back(traces());
    if (own > most) most = own, longest = {traces()};
  }

  const int64_t bytes = (memory.dram_sectors - sectors_before) * kSectorBytes;
  const double issue_us = instructions / (kMultiprocessors * kSchedulers * kCyclesPerMicrosecond);
  const double model_us = std::max({Replay(launch, program, of_first).microseconds(),
                                    Replay(launch, program, longest).microseconds(), issue_us,
                                    bytes / kBytesPerMicrosecond});
  return {instructions, bytes, block.requests, issue_us, model_us};
}

}  // namespace

SASS_EXPORT double sass_microseconds_to_move(int64_t bytes) {
  return bytes / h100::kBytesPerMicrosecond;
}

SASS_EXPORT Memory* sass_open() { return new Memory; }

SASS_EXPORT void sass_close(Memory* memory) { delete memory; }

SASS_EXPORT void sass_forbid_all(Memory* memory) { memory->forbid_all(); }

SASS_EXPORT void sass_allow(Memory* memory, uint64_t begin, uint64_t end, bool writable) {
  memory->allow(begin, end, writable);
}

// Fills in the start of `bank`, which is the launch's bank 0. Returns what went wrong, or null.
SASS_EXPORT const char* sass_launch(Memory* memory, const Launch* launch, char* bank, Cost* cost) {
  static thread_local std::string message;
  const DriverConstants constants = {.block = {uint32_t(launch->threads), 1, 1},
                                     .grid = {uint32_t(launch->blocks), 1, 1},
                                     .stack_pointer = uint32_t(launch->stack_bytes)};
  std::memcpy(bank, &constants, sizeof constants);
  try {
    *cost = run_launch(*launch, *memory);
    return nullptr;
  } catch (const std::exception& error) {
    return (message = error.what()).c_str();
  }
}

}  // namespace sass
