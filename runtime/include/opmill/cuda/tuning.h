// The numbers that apply once a call's dtypes and sizes are known. They follow published kernels
// and the model of benchmarks/cuda_cost.py; none was tuned on a GPU. Those that need only the
// formula are in passes/schedule_cuda.py.
#pragma once

namespace opmill::cuda::tuning {

// The block of a select, and of a kernel whose threads lie across the rows.
constexpr int kThreads = 256;
// A block of several short rows.
constexpr int kFewThreads = 128;
// Neighbouring threads along a row cover at least this many elements, or fill a warp.
constexpr int kAdjacentElements = 64;
// A run with fewer packs would be mostly edges.
constexpr int kFewestPeeledPacks = 4;

// The threads of a reduction, for each multiprocessor. With fewer than the first, rows get more.
constexpr int kFewestThreads = 256;
constexpr int kBusyThreads = 1024;
// With more than the second, a thread that holds nothing makes up to this many iterations.
constexpr int kIterationsPerMerge = 4;
// Those that a multiprocessor runs at once, however many registers the largest block's have.
constexpr int kResidentThreads = 512;

// Where threads lie across the rows: how many lie side by side at the least,
constexpr int kAdjacentRows = 32;
constexpr int kAdjacentRowsInMerge = 8;
// and how many packs each takes before a row gets another thread.
constexpr int kPacksAcross = 4;

// The registers for the packs that a thread holds, and for the values of the rows that it takes
// together. Each fold of a block must also fit 48 KiB of shared memory.
constexpr int kHeldWords = 72;
constexpr int kRowWordsAcross = 64;
constexpr int kFoldWordsAcross = 48;
// The folds of a pass are merged together if all a stage's fit the first. The second bounds those
// whose merge in a warp is unrolled.
constexpr int kJoinedWords = 8;
constexpr int kUnrolledFoldWords = 3;
// A thread takes twice the elements if they fit these.
constexpr int kLightWords = 48;

// The most packs that a thread adds in one chain. It bounds the rounding error of a sum.
constexpr int kLongestChain = 128;
// The fewest packs over which a map shares the work that it does once a row.
constexpr int kPacksPerRowStep = 4;

// With fewer blocks than multiprocessors, rows are split into this many blocks for each of them,
constexpr int kBlocksPerMultiprocessor = 4;
// if each would get this many elements, or if a thread has this many times its usual packs.
constexpr int kElementsWorthSplitting = 4096;
constexpr int kLoadWorthSplitting = 4;
// Each thread still takes this many elements, so that the saved folds stay small beside the input.
constexpr int kFewestElements = 4;
// A row of up to this many elements goes to one cluster, even if that leaves the device idle.
constexpr int kLongestInCluster = 262144;

// A select has at most this many blocks, and a counter for each.
constexpr int kSelectParts = 2048;

// The largest block of a loop, and the elements of a row's state that each thread should have.
constexpr int kLoopThreads = 256;
constexpr int64_t kElementsPerMember = 4;
// The bytes that a thread may need to exchange a fold there.
constexpr int kLargestLoopFold = 16;
// The steps of a stretch. A tile gives up rows before it goes below the second.
constexpr int64_t kLongestStretch = 32;
constexpr int64_t kShortestStretch = 4;
// The loads that a thread of a loop has in flight.
constexpr int kLoopLoads = 16;
// The parts of its sums across rows, where the number of rows may not decide.
constexpr int64_t kFixedParts = 32;
// Its blocks' checkpoints may take this much, or twice its largest operand.
constexpr int64_t kLoopScratchBytes = 64 << 20;

// A routine's block. One of several segments is smaller, since it stays until the longest is done.
constexpr int kRoutineThreads = 256;
constexpr int kSegmentThreads = 64;
// What each member of a team takes of a usual segment, and of a piece of a long one.
constexpr int64_t kSegmentElements = 16;
constexpr int64_t kPieceElements = 64;
// The packs of a write's pass that each member takes.
constexpr int64_t kPassPacks = 2;

// A sort's block, the longest run that one sorts, and the items of a lane where a warp picks.
constexpr int kSortThreads = 256;
constexpr int kLongestRun = 2048;
constexpr int kPickedPerLane = 8;

}  // namespace opmill::cuda::tuning
