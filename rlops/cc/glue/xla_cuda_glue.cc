#include "rlops/cc/glue/xla_cuda_glue.h"

#include <utility>

#include "rlops/cc/kernels/cuda/table.h"

namespace rlops {
namespace {

class XlaQueue final : public CudaQueue {
 public:
  XlaQueue(const ffi::CallFrame& frame, void* stream) : CudaQueue(stream), frame_(frame) {}

  void* Scratch(int64_t bytes) override {
    ffi::AllocateArguments request{
        {sizeof request}, frame_.context, size_t(bytes), alignof(std::max_align_t)};
    refusal_ = frame_.api->allocate(&request);
    if (!refusal_) scratch_ = request.data, scratch_bytes_ = bytes;
    return scratch_;
  }

  // Gives the scratch back, which XLA reuses only for work that comes later on the same stream.
  // Returns XLA's own error if it refused either step.
  ffi::Error* Finish() {
    if (!scratch_) return refusal_;
    ffi::FreeArguments request{{sizeof request}, frame_.context, scratch_bytes_, scratch_};
    return frame_.api->free(&request);
  }

 private:
  const ffi::CallFrame& frame_;
  ffi::Error* refusal_ = nullptr;
  void* scratch_ = nullptr;
  size_t scratch_bytes_ = 0;
};

// A handler is given no closure, so each op needs its own. One that XLA refuses fails the check in
// rlops/_core/native/cuda.py, and is never called.
template <int kOp>
void Register() {
  if (!FindCudaKernel(Op(kOp), false)) return;
  RegisterHandler(SpecOf(Op(kOp)).name, "CUDA",
                  [](ffi::CallFrame* f) { return HandleOnCuda(Op(kOp), *f); });
}

template <int... kOps>
bool RegisterAll(std::integer_sequence<int, kOps...>) {
  (Register<kOps>(), ...);
  return true;
}

[[maybe_unused]] const bool kRegistered = RegisterAll(std::make_integer_sequence<int, kOpCount>());

}  // namespace

ffi::Error* HandleOnCuda(Op op, ffi::CallFrame& frame) {
  if (AnswerVersion(frame)) return nullptr;
  const XlaCall given = XlaCall::From(frame);
  Call call(op);
  if (!given.Bind(op, call)) return NewError(frame, ffi::kInvalidArgument, call.error());

  ffi::GetStreamArguments request{{sizeof request}, frame.context};
  if (ffi::Error* refusal = frame.api->get_stream(&request)) return refusal;
  XlaQueue queue(frame, request.stream);
  FindCudaKernel(op, given.is_double())(call.operands, queue);
  if (ffi::Error* refusal = queue.Finish()) return refusal;
  if (!queue.error) return nullptr;
  return NewError(frame, ffi::kInternal,
                  std::string(SpecOf(op).name) + ": CUDA: " + queue.error + ".");
}

}  // namespace rlops
