// Each op's inputs and outputs, once: definitions, shape functions and run-time checks all read it.
#ifndef RLOPS_CC_OPS_SPECS_H_
#define RLOPS_CC_OPS_SPECS_H_

#include <string>
#include <string_view>

#include "rlops/cc/kernels/common/operands.h"

namespace rlops {

enum class Type { kReal, kIndex, kFlag, kInt32 };

// A shape is a string of capital letters, one an axis, equal wherever they stand. "T+" is T + 1,
// a first "*" is any number of axes, "" is a scalar, and "|" parts shapes of different rank.
struct Argument {
  const char* name = nullptr;
  const char* shape = "";
  Type type = Type::kReal;
  // A list of no tensor or one. These come last, so that the other inputs keep their places.
  bool optional = false;
};

template <int kMost>
int CountNamed(const Argument (&arguments)[kMost]) {
  int count = 0;
  while (count < kMost && arguments[count].name) ++count;
  return count;
}

struct Spec {
  const char* name;
  Argument inputs[kMaxInputs];
  Argument outputs[kMaxOutputs];
  const char* flag = nullptr;  // The name of its one bool attribute, if it has one.
  // Whether the last two inputs, such as `truncated` and `next_values`, must come together.
  bool ends_with_pair = false;
  // Whether each output is the input of the same place, updated, and so may take over its memory.
  bool in_place = false;

  int input_count() const { return CountNamed(inputs); }
  int output_count() const { return CountNamed(outputs); }
  const Argument* indices() const;  // Null if it takes none.
};

const Spec& SpecOf(Op op);

// The attribute that counts the tensors of an optional input.
std::string CountAttribute(const Argument& input);

// Removes the first axis from a shape and returns it: "T", "T+" or "*".
inline std::string_view PopAxis(std::string_view& shape) {
  const std::string_view axis = shape.substr(0, shape.size() > 1 && shape[1] == '+' ? 2 : 1);
  shape.remove_prefix(axis.size());
  return axis;
}

// The number of axes in a shape, not counting "*".
inline int RankOf(std::string_view shape) {
  int rank = 0;
  for (const char c : shape) rank += c >= 'A' && c <= 'Z';
  return rank;
}

}  // namespace rlops

#endif  // RLOPS_CC_OPS_SPECS_H_
