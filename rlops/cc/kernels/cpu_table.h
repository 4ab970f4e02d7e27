// Every CPU kernel, for the instruction set of the source that includes this.
//
// The cpu_*.h headers keep their code in an unnamed namespace and instantiate no function of the
// standard library, so that nothing compiled for one instruction set can be linked into another.
#ifndef RLOPS_CC_KERNELS_CPU_TABLE_H_
#define RLOPS_CC_KERNELS_CPU_TABLE_H_

#include "rlops/cc/kernels/cpu.h"
#include "rlops/cc/kernels/cpu_categorical.h"
#include "rlops/cc/kernels/cpu_projection.h"
#include "rlops/cc/kernels/cpu_quantile.h"
#include "rlops/cc/kernels/cpu_returns.h"
#include "rlops/cc/kernels/cpu_td.h"

namespace rlops {
namespace {

// In the order of `Op`.
template <typename T>
constexpr CpuKernel kKernels[] = {
    RunRecurrence<T>,
    RunGae<T>,
    RunVtrace<T>,
    RunRetraceTarget<T>,
    RunBackwardSweep<T>,
    RunGreedyTarget<T>,
    RunActionTdLoss<T>,
    RunActionTdLossGrad<T>,
    RunProject<T>,
    RunProjectGrad<T>,
    RunCategoricalTarget<T>,
    RunActionCrossEntropy<T>,
    RunActionCrossEntropyGrad<T>,
    RunQuantileLoss<T>,
    RunQuantileLossGrad<T>,
};
static_assert(sizeof kKernels<float> == kOpCount * sizeof(CpuKernel));

CpuKernel FindKernel(Op op, bool is_double) {
  return is_double ? kKernels<double>[op] : kKernels<float>[op];
}

}  // namespace
}  // namespace rlops

#endif  // RLOPS_CC_KERNELS_CPU_TABLE_H_
