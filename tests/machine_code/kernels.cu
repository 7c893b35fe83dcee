// Small kernels whose counts and faults are known.
#include <cassert>

#define KERNEL extern "C" __global__ void

__device__ int own() { return blockIdx.x * blockDim.x + threadIdx.x; }

KERNEL copy(float4* to, const float4* from) { to[own()] = from[own()]; }

KERNEL copy_strided(float* to, const float* from, int stride) { to[own()] = from[own() * stride]; }

// Each load needs the one before it.
KERNEL chase(int* end, const int* next, int steps) {
  int at = 0;
  for (int step = 0; step < steps; ++step) at = next[at];
  *end = at;
}

KERNEL count(float* sums, double* wide_sums, unsigned long long* counts, const int* bins) {
  atomicAdd(sums + bins[own()], 0.5f);
  atomicAdd(wide_sums + bins[own()], 0.25);
  atomicAdd(counts + bins[own()], 1);
}

// The lanes leave the loop one by one, and meet again at the barrier.
KERNEL collatz_reversed(int* out) {
  __shared__ int found[96];
  int steps = 0;
  for (int n = own() + 1; n != 1; ++steps) n = n % 2 ? 3 * n + 1 : n / 2;
  found[threadIdx.x] = steps;
  __syncthreads();
  out[own()] = __shfl_xor_sync(0xffffffff, found[95 - threadIdx.x], 1);
}

KERNEL asserts(int limit) { assert(own() < limit); }

KERNEL unknown_instruction(unsigned* out) { *out = __match_any_sync(0xffffffff, out[own()]); }

KERNEL unknown_modifier(int* out) { out[own()] = __syncthreads_count(*out); }
