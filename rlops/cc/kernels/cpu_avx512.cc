#include "rlops/cc/kernels/cpu.h"

#ifdef __AVX512F__
#include "rlops/cc/kernels/cpu_table.h"
rlops::CpuKernel rlops::Avx512Kernel(Op op, bool is_double) { return FindKernel(op, is_double); }
#else
rlops::CpuKernel rlops::Avx512Kernel(Op, bool) { return nullptr; }
#endif
