// Executes every cluster of a launch, one after another. ../device.py calls these functions.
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

// A block with its warps.
struct Team {
  Block block;
  std::deque<Warp> warps;

  Team(const Launch& launch, Memory& memory) : block{launch, memory} {
    for (int first = 0; first < launch.threads; first += kWarp) warps.emplace_back(block, first);
  }

  void start(int number) {
    block.number = number;
    // What a kernel reads before it writes is a NaN.
    block.shared.assign(block.launch.shared_bytes, -1);
    for (Warp& warp : warps) warp.start();
  }

  // Returns whether it waits for its cluster. If not, it has exited.
  bool proceed(const Program& program) {
    while (!std::ranges::all_of(warps, &Warp::is_done)) {
      for (Warp& warp : warps) warp.leave_barrier();
      for (Warp& warp : warps) run(warp, program);
      if (std::ranges::any_of(warps, &Warp::awaits_cluster)) return true;
    }
    return false;
  }

  BlockTrace traces() const {
    BlockTrace all;
    for (const Warp& warp : warps) all.push_back(warp.trace);
    return all;
  }
};

void run_cluster(std::deque<Team>& teams, int first, const Program& program) {
  teams[0].block.memory.begin_block();
  for (Team& team : teams) team.start(first++);
  for (bool waits = true; std::exchange(waits, false);) {
    for (Team& team : teams) waits |= team.proceed(program);
  }
}

Cost run_launch(const Launch& launch, Memory& memory) {
  using namespace h100;
  const int resident = resident_blocks(launch);
  if (resident == 0) throw Fault("a block needs more than a multiprocessor has");
  if (launch.blocks % launch.cluster != 0) throw Fault("the grid is not made of whole clusters");
  const Program program(launch);
  std::deque<Team> teams;
  for (int rank = 0; rank < launch.cluster; ++rank) teams.emplace_back(launch, memory);

  const int64_t sectors_before = memory.dram_sectors;
  memory.begin_launch(std::min(launch.blocks, resident * kMultiprocessors) / launch.cluster);
  // The first multiprocessor's blocks stand for the others'. One long block can outlast them all.
  std::vector<BlockTrace> of_first, longest;
  int64_t instructions = 0, most = 0;
  for (int first = 0; first < launch.blocks; first += launch.cluster) {
    run_cluster(teams, first, program);
    for (const Team& team : teams) {
      int64_t own = 0;
      for (const Warp& warp : team.warps) own += warp.trace.size();
      instructions += own;
      if (team.block.number % kMultiprocessors == 0) of_first.push_back(team.traces());
      if (own > most) most = own, longest = {team.traces()};
    }
  }
  Requests requests;
  for (const Team& team : teams) {
    requests.sectors += team.block.requests.sectors;
    requests.bytes += team.block.requests.bytes;
    requests.bytes_in_128_bits += team.block.requests.bytes_in_128_bits;
  }

  const int64_t bytes = (memory.dram_sectors - sectors_before) * kSectorBytes;
  const double issue_us = instructions / (kMultiprocessors * kSchedulers * kCyclesPerMicrosecond);
  const double model_us = std::max({Replay(launch, program, of_first).microseconds(),
                                    Replay(launch, program, longest).microseconds(), issue_us,
                                    bytes / kBytesPerMicrosecond});
  return {instructions, bytes, requests, issue_us, model_us};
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
                                     .stack_pointer = uint32_t(launch->stack_bytes),
                                     .has_clusters = launch->cluster > 1};
  std::memcpy(bank, &constants, sizeof constants);
  try {
    *cost = run_launch(*launch, *memory);
    return nullptr;
  } catch (const std::exception& error) {
    return (message = error.what()).c_str();
  }
}

}  // namespace sass
