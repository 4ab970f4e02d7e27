// Runs the CPU kernels as XLA's custom calls: through its foreign function interface where
// TensorFlow exports that, and through the registry of plain functions that older releases have.
#include <algorithm>
#include <utility>

#include "rlops/cc/glue/thread_limit.h"
#include "rlops/cc/glue/xla_call.h"
#include "rlops/cc/kernels/cpu/runtime/dispatch.h"

namespace rlops {
namespace {

void FillWithNaN(Op op, const XlaCall& given) {
  for (int i = 0; i < given.output_count; ++i) {
    const ffi::Buffer& output = given.outputs[i];
    int64_t count = 1;
    for (int axis = 0; axis < output.rank; ++axis) count *= output.dims[axis];
    if (SpecOf(op).outputs[i].type != Type::kReal) {
      std::fill_n(static_cast<int32_t*>(output.data), count, -1);
    } else if (given.is_double()) {
      std::fill_n(static_cast<double*>(output.data), count, kNaN<double>);
    } else {
      std::fill_n(static_cast<float*>(output.data), count, kNaN<float>);
    }
  }
}

// Under XLA a bad value is reported by the NaN in its row, as stock ops do there.
Faults RunKernel(Op op, const XlaCall& given, Call& call) {
  call.operands.threads = LastThreadLimit();
  const Faults faults = ChosenInstructionSet().kernel(op, given.is_double())(call.operands);
  if (faults & kNothingWritten) FillWithNaN(op, given);
  return faults;
}

ffi::Error* Handle(Op op, ffi::CallFrame& frame) {
  if (AnswerVersion(frame)) return nullptr;
  const XlaCall given = XlaCall::From(frame);
  Call call(op);
  if (!given.Bind(op, call)) return NewError(frame, ffi::kInvalidArgument, call.error());
  if (RunKernel(op, given, call) & kOutOfMemory) {
    return NewError(frame, ffi::kResourceExhausted, call.Describe(kOutOfMemory, ""));
  }
  return nullptr;
}

// A plain function gets only pointers, so its first input holds the options, the number of other
// inputs, and then the rank and sizes of each input and output. It has no way to fail but NaN.
void HandlePlainly(Op op, void* result, void** inputs) {
  const auto* header = static_cast<const int64_t*>(*inputs++);
  const auto next_buffer = [&](void* data) {
    const ffi::Buffer buffer{{}, 0, data, header[0], header + 1};
    header += 1 + buffer.rank;
    return buffer;
  };
  XlaCall given;
  given.options = *header++;
  given.input_count = std::min<int64_t>(*header++, kMaxInputs);
  given.output_count = SpecOf(op).output_count();
  void** outputs = given.output_count == 1 ? &result : static_cast<void**>(result);
  for (int i = 0; i < given.input_count; ++i) given.inputs[i] = next_buffer(inputs[i]);
  for (int i = 0; i < given.output_count; ++i) given.outputs[i] = next_buffer(outputs[i]);
  Call call(op);
  if (!given.Bind(op, call)) return FillWithNaN(op, given);
  RunKernel(op, given, call);
}

// A handler is given no closure, so each op needs its own.
template <int... kOps>
int RegisterAll(std::integer_sequence<int, kOps...>) {
  const bool typed = (RegisterHandler(SpecOf(Op(kOps)).name, "Host",
                                      [](ffi::CallFrame* f) { return Handle(Op(kOps), *f); }) &&
                      ...);
  const bool plain = (RegisterPlainly(SpecOf(Op(kOps)).name,
                                      [](void* y, void** x) { HandlePlainly(Op(kOps), y, x); }) &&
                      ...);
  return typed + 2 * plain;
}

const int kRoutes = RegisterAll(std::make_integer_sequence<int, kOpCount>());

}  // namespace
}  // namespace rlops

#pragma GCC visibility push(default)
extern "C" {

// The ways in which XLA took the handlers, as bits: 1 for the typed interface, 2 for plain
// functions.
int rlops_xla_routes() { return rlops::kRoutes; }

// The shape of an op's `index`-th input or output as its spec has it; null after the last.
const char* rlops_shape_pattern(const char* op, bool of_output, int index) {
  for (int i = 0; i < rlops::kOpCount; ++i) {
    const rlops::Spec& spec = rlops::SpecOf(rlops::Op(i));
    if (std::string_view(op) != spec.name) continue;
    if (index >= (of_output ? spec.output_count() : spec.input_count())) return nullptr;
    return of_output ? spec.outputs[index].shape : spec.inputs[index].shape;
  }
  return nullptr;
}

}  // extern "C"
#pragma GCC visibility pop
