// A libFuzzer target over the kernels' shapes and values. Whatever the input, a call is refused or
// stays inside its arrays, and every instruction set reports the same faults.
#include <fuzzer/FuzzedDataProvider.h>

#include "tests/native/problem.h"

namespace rlops {
namespace {

double Number(FuzzedDataProvider& data, bool is_double) {
  const int8_t small = data.ConsumeIntegral<int8_t>();
  if (small > -124) return small / 8.0;
  if (small > -127)
    return small == -124 ? kNaN<double> : (small == -125 ? 1 : -1) * kInfinity<double>;
  return is_double ? BitCast<double>(data.ConsumeIntegral<uint64_t>())
                   : BitCast<float>(data.ConsumeIntegral<uint32_t>());
}

double Index(FuzzedDataProvider& data, bool wide) {
  const int8_t small = data.ConsumeIntegral<int8_t>();
  return small > -128 ? small : data.ConsumeIntegral<int32_t>() * (wide ? 1048576.0 : 1);
}

void Fuzz(FuzzedDataProvider data) {
  Problem problem{Op(data.ConsumeIntegralInRange(0, kOpCount - 1)),
                  {},
                  data.ConsumeBool(),
                  data.ConsumeBool(),
                  data.ConsumeBool()};
  int64_t sizes[26] = {};
  for (const char letter : {'T', 'B', 'A', 'K', 'P', 'N', 'M'}) {
    const int size = data.ConsumeIntegral<uint8_t>();
    // An empty tensor's other axes may be of any size.
    sizes[letter - 'A'] = size < 200   ? size % 20
                          : size < 253 ? (size - 199) * 6
                                       : int64_t{1} << (size - 222);
  }
  const Spec& spec = SpecOf(problem.op);
  const int spoilt = data.ConsumeIntegral<uint8_t>();
  for (int i = 0; i < spec.input_count(); ++i) {
    Input& input = problem.inputs[i];
    input.present = !spec.inputs[i].optional || data.ConsumeBool();
    input.dims = ShapeFor(spec.inputs[i].shape, data.ConsumeIntegral<uint8_t>(),
                          [&](char c) { return sizes[c - 'A']; });
    if (i + 1 == spoilt) {
      input.dims.rank = data.ConsumeIntegralInRange(0, 4);
      input.dims.sizes[data.ConsumeIntegralInRange(0, 3)] = data.ConsumeIntegralInRange(0, 20);
    }
    if (input.dims.Elements() < 0 || input.dims.Elements() > 20000) return;
  }
  for (int i = 0; i < spec.output_count(); ++i) {
    if (ShapeFor(spec.outputs[i].shape, 0, [&](char c) { return sizes[c - 'A']; }).Elements() >
        200000)
      return;
  }
  for (int i = 0; i < spec.input_count(); ++i) {
    // A short cycle of values, so that a few bytes fill a large array. A support may be their sums.
    Values cycle(data.ConsumeIntegralInRange(1, 24));
    for (double& x : cycle) {
      const Type type = spec.inputs[i].type;
      x = type == Type::kReal   ? Number(data, problem.is_double)
          : type == Type::kFlag ? data.ConsumeBool()
                                : Index(data, problem.wide_actions);
    }
    const bool sums = spec.inputs[i].type == Type::kReal && data.ConsumeBool();
    Values& values = problem.inputs[i].values;
    for (int64_t j = 0; j < problem.inputs[i].dims.Elements(); ++j) {
      values.push_back(cycle[j % cycle.size()] + (sums && j > 0 ? values.back() : 0));
    }
  }
  static const std::vector<InstructionSet> sets = InstructionSets();
  const auto first = problem.Run(sets[0].kernel, 1);
  for (size_t i = 1; first && i < sets.size(); ++i) {
    if (problem.Run(sets[i].kernel, 2)->faults != first->faults) __builtin_trap();
  }
}

}  // namespace
}  // namespace rlops

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* bytes, size_t size) {
  rlops::Fuzz(FuzzedDataProvider(bytes, size));
  return 0;
}
