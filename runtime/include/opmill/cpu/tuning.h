// The numbers that CPU kernels are tuned by at run time. Those that shape the generated code are
// in codegen/passes/schedule_cpu.py.
#pragma once

#include <cstdint>

namespace opmill::cpu::tuning {

// Vectors in the buffer of a strided operand.
constexpr int64_t kStagedVectors = 256;
// A lane folds this many values one after the other. Such parts are then merged in pairs.
constexpr int64_t kFoldedVectors = 128;
// The same within such a part, in a loop that is not unrolled.
constexpr int64_t kChainedVectors = 16;
// The inputs that a costly fold takes at once. A power of two, so that equal ones sum exactly.
constexpr int kBatchedVectors = 16;
// Rows that go through their passes together read no more than this, so they stay in L1.
constexpr int64_t kGroupBytes = 16 << 10;
// The most that a thread's remembered values may take.
constexpr int64_t kRememberedBytes = 512 << 10;

// The most that a panel may span if the next one is prefetched beside it; otherwise a pass
// prefetches this many elements ahead of itself.
constexpr int64_t kPrefetchedBytes = 448 << 10;
constexpr int64_t kPrefetchedElements = 1024;
// Gathered and scattered rows are prefetched if they lie in a tensor larger than this. The
// hardware follows a row once it has seen its start.
constexpr int64_t kCachedBytes = 4 << 20;
constexpr int64_t kPrefetchedRowBytes = 1024;
// How many such rows ahead a tile's copy prefetches.
constexpr int64_t kPrefetchedPieces = 4;
// A table of up to this many vectors is read by shuffles.
constexpr int64_t kShuffledVectors = 8;
// A thread that writes more than its share of the caches, in runs this long, streams its stores,
// unless all that the stage touches fits the last cache.
constexpr int64_t kLastCacheBytes = 32 << 20;
constexpr int64_t kStreamedBytes = 4 << 20;
constexpr int64_t kStreamedRunBytes = 256;
// Rows that are summed across in the kernel's precision before their sum joins one in double.
constexpr int64_t kColumnSumRows = 32;

// With lanes across rows: the vectors of a panel, the bytes it should keep to if it is to be
// read again, and how many strided positions the hardware's prefetchers can follow at once.
constexpr int64_t kWidestPanel = 64;
constexpr int64_t kNarrowestPanel = 16;
constexpr int64_t kPanelBytes = 512 << 10;
constexpr int64_t kStreams = 8;
// One way of an L1 cache, and how many it has at least.
constexpr int64_t kCacheWayBytes = 4096;
constexpr int64_t kCacheWays = 8;
// Threads take panels of their own only if each gets this many contiguous vectors.
constexpr int64_t kVectorsPerThread = 16;
// The least part of each row that a thread of a scatter takes, in elements.
constexpr int64_t kScatteredPerThread = 256;

// Vector instructions that make one more thread worth waking.
constexpr int64_t kWorkPerThread = 16'000;
// How much cheaper another dimension must be for the lanes to leave the key's, and the fewest
// elements for which that is asked.
constexpr double kGainOverKey = 1.5;
constexpr int64_t kArrangedElements = 1024;

// The largest tile of a blocked kernel, and the vectors of one whose lanes are summed.
constexpr int64_t kLongestLine = 4096;
constexpr int64_t kMostLines = 256;
constexpr int64_t kTotalledVectors = 128;
// A tile shrinks until its tables and copies take this much: first to these sides, and then
// further.
constexpr int64_t kTileBytes = 24 << 10;
constexpr int64_t kLinesPerTable = 16;
constexpr int64_t kShortestLine = 128;
// The kernel declines a launch whose tables would take more than this, or would have this many
// elements for each that is read.
constexpr int64_t kLargestTables = 1 << 20;
constexpr int64_t kTableWaste = 4;
// The most that all threads' own copies of some sums may take.
constexpr int64_t kLargestCopies = 2 << 20;
// With this many tiles each, it does not matter if threads have unequal numbers.
constexpr int64_t kTilesPerThread = 8;

// A loop's tile has at most this many vectors, and fewer until what a step uses fits L1, but
// a cache line of lanes.
constexpr int64_t kLoopVectors = 32;
constexpr int64_t kFewestLoopLanes = 16;
constexpr int64_t kLoopStateBytes = 32 << 10;
constexpr int64_t kFewSteps = 3;
// Its stretches have at most this many steps, and fewer until their buffers take this much.
constexpr int64_t kLongestStretch = 64;
constexpr int64_t kStretchBytes = 64 << 10;
// The parts of its sums across rows, where the number of rows and threads may not decide.
constexpr int64_t kFixedParts = 8;
// A routine's threads may take the lanes of a row by stretches of this many vectors.
constexpr int64_t kStretchVectors = 8;
// With fewer lanes across its rows than this, they lie along each segment.
constexpr int64_t kFewestLanes = 4;
// A lane folds this many elements in one chain, and has this many in a piece of a long segment.
constexpr int64_t kChainedElements = 64;
constexpr int64_t kPieceElements = 1024;
// How much more a routine costs whose lanes are strided.
constexpr int kStridedCost = 3;
// The least work of a range of segments, in kWorkPerThread.
constexpr int64_t kWorkPerTask = 4;
// The most such ranges for each thread, and the items for which threads go by their indices.
constexpr int64_t kTasksPerThread = 16;
constexpr int64_t kItemsPerOwner = 32;
// Gathered rows are prefetched so many elements ahead, in a tensor larger than this.
constexpr int64_t kPrefetchedRows = 8;
constexpr int64_t kCachedRowsBytes = 2 << 20;

// So few items are sorted by comparing all pairs.
constexpr int64_t kLongestCounted = 96;

}  // namespace opmill::cpu::tuning
