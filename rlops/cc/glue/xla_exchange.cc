// A custom call by which a loop that XLA runs on a CPU hands arrays to the thread that started it,
// and takes new ones back. rlops/_core/native/exchange.py is the other side.
#include <cfenv>
#include <cstring>
#include <utility>
#include <vector>

#include "rlops/cc/glue/xla_call.h"

namespace rlops {
namespace {

constexpr std::string_view kName = "RlopsExchange";

struct Array {
  void* data;
  size_t bytes;
};

// The host's copies of the call's inputs, and then of its outputs. The first output is a bool,
// which says whether `respond` has filled the others.
struct Exchange {
  const Array* arrays;
  int input_count, output_count;
  void (*respond)();
};

// XLA may move a loop to a thread of its pool. There the call does nothing, and the loop ends.
thread_local const Exchange* current = nullptr;
// XLA flushes denormal numbers to zero. The host's code must compute as it does outside the loop.
thread_local std::fenv_t hosts_arithmetic;

void Run(void* const* inputs, void* const* outputs) {
  *static_cast<bool*>(outputs[0]) = false;
  if (!current) return;
  const auto [arrays, input_count, output_count, respond] = *current;
  const Array* answers = arrays + input_count;
  for (int i = 0; i < input_count; ++i) std::memcpy(arrays[i].data, inputs[i], arrays[i].bytes);
  *static_cast<bool*>(answers[0].data) = false;
  std::fenv_t own;
  std::fegetenv(&own);
  std::fesetenv(&hosts_arithmetic);
  respond();
  std::fesetenv(&own);
  for (int i = 0; i < output_count; ++i) std::memcpy(outputs[i], answers[i].data, answers[i].bytes);
}

std::vector<void*> Pointers(const ffi::Buffers& given) {
  std::vector<void*> pointers(given.size);
  for (int64_t i = 0; i < given.size; ++i) pointers[i] = given.buffers[i]->data;
  return pointers;
}

ffi::Error* Handle(ffi::CallFrame* frame) {
  if (!AnswerVersion(*frame)) Run(Pointers(frame->inputs).data(), Pointers(frame->outputs).data());
  return nullptr;
}

// There are always several outputs, so `results` is a list.
void HandlePlainly(void* results, void** inputs) { Run(inputs, static_cast<void**>(results)); }

[[maybe_unused]] const bool kTyped = RegisterHandler(kName, "Host", Handle);
[[maybe_unused]] const bool kPlain = RegisterPlainly(kName, HandlePlainly);

}  // namespace
}  // namespace rlops

#pragma GCC visibility push(default)
extern "C" {

// Sets who answers the calls on this thread, and returns who did before.
const void* rlops_swap_exchange(const void* exchange) {
  std::fegetenv(&rlops::hosts_arithmetic);
  return std::exchange(rlops::current, static_cast<const rlops::Exchange*>(exchange));
}

}  // extern "C"
#pragma GCC visibility pop
