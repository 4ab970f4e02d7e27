// Holds one call's tensors to its op's spec, so that no kernel can leave its arrays. It knows
// nothing of TensorFlow: the CPU glue, the CUDA glue and the tests all go through it.
#ifndef RLOPS_CC_GLUE_CALL_H_
#define RLOPS_CC_GLUE_CALL_H_

#include <string>

#include "rlops/cc/ops/specs.h"

namespace rlops {

constexpr int kMaxRank = 32;

struct Dims {
  int rank = 0;
  int64_t sizes[kMaxRank];

  // The number of elements, or −1 if the sizes other than 0 multiply to more than memory can hold.
  int64_t Elements() const;
};

class Call {
 public:
  // Errors start with `caller`, or with the op's name if that is empty.
  explicit Call(Op op, std::string_view caller = "");

  // Gives input `i`; an optional one that is absent is left out. `dims.rank` may exceed kMaxRank,
  // which is refused. After a refusal, `error` says why.
  bool SetInput(int i, const void* data, const Dims& dims);

  // Checks what no single input shows, once all are set.
  bool Finish();

  Dims OutputDims(int i) const;

  // Words the faults that the kernel returned. `argument` names its indices, support or discounts,
  // and then, parted by bars, Retrace's two policies.
  std::string Describe(Faults faults, std::string_view argument) const;

  // Sets `error`, and returns false.
  bool Refuse(const std::string& reason);

  const std::string& error() const { return error_; }

  // The caller fills in `outputs`, `wide_actions`, `flag` and `threads`.
  Operands operands = {};

 private:
  bool Bind(std::string_view pattern, const Dims& dims);

  const Spec& spec_;
  std::string_view caller_;
  bool bound_[26] = {}, has_leading_ = false;
  Dims leading_;
  std::string error_;
};

}  // namespace rlops

#endif  // RLOPS_CC_GLUE_CALL_H_
