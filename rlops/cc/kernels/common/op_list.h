// The one list of native ops. The enum, the specs and the CPU's kernels are all held to it.
#ifndef RLOPS_CC_KERNELS_COMMON_OP_LIST_H_
#define RLOPS_CC_KERNELS_COMMON_OP_LIST_H_

// Applies X to each name. The op `Gae` is `kGae` here, `RunGae` on the CPU, and `RlopsGae` in
// ops/specs.cc and to TensorFlow.
#define RLOPS_FOR_EACH_OP(X) \
  X(Recurrence)              \
  X(Gae)                     \
  X(Vtrace)                  \
  X(RetraceTarget)           \
  X(BackwardSweep)           \
  X(GreedyTarget)            \
  X(ActionTdLoss)            \
  X(ActionTdLossGrad)        \
  X(Project)                 \
  X(ProjectGrad)             \
  X(CategoricalTarget)       \
  X(ActionCrossEntropy)      \
  X(ActionCrossEntropyGrad)  \
  X(QuantileLoss)            \
  X(QuantileLossGrad)        \
  X(LogProbEntropy)          \
  X(LogProbEntropyGrad)      \
  X(Kl)                      \
  X(KlFirstGrad)             \
  X(KlSecondGrad)            \
  X(CrossEntropy)            \
  X(CrossEntropyGrad)        \
  X(Surrogate)               \
  X(SurrogateGrad)           \
  X(SequenceSurrogate)       \
  X(SequenceSurrogateGrad)   \
  X(RatioStatistics)         \
  X(MaskedMean)              \
  X(MaskedMeanGrad)          \
  X(Standardize)             \
  X(StandardizeGrad)         \
  X(SquashedSample)          \
  X(SquashedSampleGrad)      \
  X(SquashedLogProb)         \
  X(SquashedLogProbGrad)     \
  X(HlGauss)                 \
  X(PuctLeaf)                \
  X(GumbelLeaf)              \
  X(ExpandAndBackUp)         \
  X(TdLoss)                  \
  X(TdLossGrad)              \
  X(ActionTarget)            \
  X(LambdaReturn)

namespace rlops {

#define RLOPS_ENUMERATOR(Name) k##Name,
enum Op { RLOPS_FOR_EACH_OP(RLOPS_ENUMERATOR) kOpCount };
#undef RLOPS_ENUMERATOR

}  // namespace rlops

#endif  // RLOPS_CC_KERNELS_COMMON_OP_LIST_H_
