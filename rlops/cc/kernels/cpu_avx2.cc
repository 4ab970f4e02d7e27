#include "rlops/cc/kernels/cpu.h"

#ifdef __AVX2__
#include "rlops/cc/kernels/cpu_table.h"
rlops::CpuKernel rlops::Avx2Kernel(Op op, bool is_double) { return FindKernel(op, is_double); }
#else
rlops::CpuKernel rlops::Avx2Kernel(Op, bool) { return nullptr; }
#endif
