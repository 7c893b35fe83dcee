// The numbers that apply once a call's dtypes and sizes are known. They follow published kernels,
// and none was tuned on a GPU. Those that need only the formula are in passes/schedule_cuda.py.
#pragma once

namespace opmill::cuda::tuning {

// The block of a select, and of a kernel whose threads lie across the rows.
constexpr int kThreads = 256;
// A block of several short rows.
constexpr int kFewThreads = 128;
// Neighbouring threads along a row cover at least this many elements, or fill a warp.
constexpr int kAdjacentElements = 64;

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

// A select has at most this many blocks, and a counter for each.
constexpr int kSelectParts = 16384;

}  // namespace opmill::cuda::tuning
