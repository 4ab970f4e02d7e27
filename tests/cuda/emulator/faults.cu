// A kernel with a choice of faults, to show that the emulator catches each. It reverses an array.
#include <cuda_runtime.h>

#include <cstdio>
#include <string>

extern __shared__ double rlops_shared_memory[];

constexpr int kThreads = 64;

__global__ void Reverse(double* data, const std::string* fault) {
  const int i = threadIdx.x;
  rlops_shared_memory[i + (*fault == "shared")] = data[i + (*fault == "global")];
  if (*fault == "divergence" && i == 5) return;
  if (*fault != "race") __syncthreads();
  data[i] = __shfl_xor_sync(~0u, rlops_shared_memory[(kThreads - 1 - i) ^ 1], 1);
}

int main(int, char** arguments) {
  const std::string fault = arguments[1];
  cudaLaunchConfig_t config = {1, kThreads, kThreads * sizeof(double)};
  cudaStreamCreate(&config.stream);
  double* data;
  cudaMalloc(reinterpret_cast<void**>(&data), kThreads * sizeof(double));
  for (int i = 0; i < kThreads; ++i) data[i] = i;
  cudaLaunchKernelEx(&config, Reverse, data, &fault);
  int wrong = 0;
  for (int i = 0; i < kThreads; ++i) wrong += data[i] != kThreads - 1 - i;
  if (wrong) std::fputs("wrong result\n", stderr);
  cudaFree(data);
  cudaStreamDestroy(config.stream);
  return wrong > 0;
}
