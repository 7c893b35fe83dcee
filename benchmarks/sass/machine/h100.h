// The modelled GPU: an H100 SXM. The sizes and rates are NVIDIA's published ones. The latencies
// are estimates, and none has been checked against a card.
#pragma once

#include <cstdint>

namespace sass::h100 {

constexpr int kMultiprocessors = 132;
constexpr int kSchedulers = 4;
constexpr double kCyclesPerMicrosecond = 1700;
constexpr double kBytesPerMicrosecond = 3.0e6;
// What one multiprocessor can take from L2, however idle the others are.
constexpr double kMostBytesPerCycle = 64;

// For each multiprocessor.
constexpr int kMostBlocks = 32;
constexpr int kMostWarps = 64;
constexpr int kRegisters = 65536;
constexpr int kRegisterStep = 8;
constexpr int kSharedBytes = 228 * 1024;

constexpr int kSectorBytes = 32;
// Half of the 50 MB, since each of L2's two partitions keeps its own copy.
constexpr int64_t kL2Bytes = 25 << 20;
constexpr int64_t kL1Bytes = 128 << 10;

// Latencies, in cycles.
constexpr int kDram = 650;
constexpr int kL2 = 260;
constexpr int kL1 = 35;
constexpr int kConstant = 30;
constexpr int kShared = 25;
constexpr int kSpecialFunction = 18;
constexpr int kOther = 12;
constexpr int kOperandRead = 10;
constexpr int kBranch = 6;
constexpr int kBarrier = 20;
// With its fence, and a read from L2 after it.
constexpr int kClusterBarrier = 700;
constexpr int kBlockStart = 100;

// A scheduler's units.
enum class Pipe { Float, Multiply, Integer, Double, Special, Memory, Control, Uniform, Count };

// How long a warp's instruction holds each: 32 over the unit's lanes.
constexpr int kPipeCycles[] = {1, 2, 2, 2, 8, 4, 1, 2};

}  // namespace sass::h100
