#include <ATen/ATen.h>
#include <mma.h>

#include <cub/cub.cuh>

__global__ void multiply(unsigned* out) {
  nvcuda::wmma::fragment<nvcuda::wmma::accumulator, 16, 16, 16, float> sums;
  asm volatile("mov.u32 %0, %%clock;" : "=r"(*out));
  __nanosleep(5);
}

at::Tensor lacking(at::Tensor x) {
  cudaGraphLaunch(nullptr, nullptr);
  cub::DeviceRadixSort::SortKeys();
  multiply<<<1, 32>>>(nullptr);
  return x;
}
