#include "rlops/cc/glue/call.h"

#include <algorithm>

namespace rlops {
namespace {

// Kernels count actions and atoms in 32-bit lanes.
constexpr int64_t kLongestRow = (int64_t{1} << 31) - 64;

// Stands in for the null data of an empty tensor, since to a kernel null means absent.
alignas(64) const char kNothing[64] = {};

std::string Show(const Dims& dims) {
  std::string text;
  for (int i = 0; i < dims.rank; ++i) text += (i ? ", " : "") + std::to_string(dims.sizes[i]);
  return "[" + text + "]";
}

std::string Show(std::string_view pattern) {
  std::string text = "[";
  while (!pattern.empty()) {
    const std::string_view axis = PopAxis(pattern);
    if (axis == "|") {
      text += "] or [";
      continue;
    }
    text += text.back() == '[' ? "" : ", ";
    text += axis == "*" ? "..." : std::string(axis) + (axis.size() > 1 ? "1" : "");
  }
  return text + "]";
}

}  // namespace

int64_t Dims::Elements() const {
  int64_t product = 1;
  bool empty = false;
  for (int i = 0; i < rank; ++i) {
    empty |= sizes[i] == 0;
    if (sizes[i] < 0 || __builtin_mul_overflow(product, std::max<int64_t>(sizes[i], 1), &product) ||
        product > (int64_t{1} << 56)) {
      return -1;
    }
  }
  return empty ? 0 : product;
}

Call::Call(Op op, std::string_view caller)
    : spec_(SpecOf(op)), caller_(caller.empty() ? spec_.name : caller) {
  operands.threads = 1;
}

bool Call::SetInput(int i, const void* data, const Dims& dims) {
  const Argument& input = spec_.inputs[i];
  if (dims.rank > kMaxRank || dims.Elements() < 0) {
    return Refuse(std::string(input.name) + " has too many axes or elements");
  }
  operands.inputs[i] = data ? data : kNothing;
  operands.ranks[i] = dims.rank;
  // By hand, since the library's searches cost a small kernel as much as its work.
  for (const char *start = input.shape, *end = start;; start = ++end) {
    while (*end && *end != '|') ++end;
    const std::string_view pattern(start, end - start);
    const int spare = dims.rank - RankOf(pattern);
    if ((*start == '*' ? spare >= 0 : spare == 0) && Bind(pattern, dims)) return true;
    if (!*end) break;
  }
  std::string known = has_leading_ ? ", ... = " + Show(leading_) : "";
  for (char letter = 'A'; letter <= 'Z'; ++letter) {
    if (bound_[letter - 'A'] && std::string_view(input.shape).find(letter) != std::string::npos) {
      known += std::string(", ") + letter + " = " + std::to_string(operands.Size(letter));
    }
  }
  return Refuse(input.name + (" must have shape " + Show(input.shape)) + known + "; got " +
                Show(dims));
}

bool Call::Bind(std::string_view pattern, const Dims& dims) {
  int at = dims.rank - RankOf(pattern);
  if (!pattern.empty() && pattern[0] == '*') {
    pattern.remove_prefix(1);
    if (!has_leading_) {
      has_leading_ = true;
      leading_.rank = at;
      std::copy_n(dims.sizes, at, leading_.sizes);
      operands.sizes['B' - 'A'] = leading_.Elements();
    }
    if (leading_.rank != at) return false;
    for (int i = 0; i < at; ++i) {
      if (dims.sizes[i] != leading_.sizes[i]) return false;
    }
  }
  for (; !pattern.empty(); ++at) {
    const std::string_view axis = PopAxis(pattern);
    const int letter = axis[0] - 'A';
    const int64_t size = dims.sizes[at] - (axis.size() > 1);
    if (size < 0 || (bound_[letter] && operands.sizes[letter] != size)) return false;
    bound_[letter] = true;
    operands.sizes[letter] = size;
  }
  return true;
}

bool Call::Finish() {
  const int count = spec_.input_count();
  if (spec_.ends_with_pair && !operands.inputs[count - 2] != !operands.inputs[count - 1]) {
    return Refuse(std::string(spec_.inputs[count - 2].name) + " and " +
                  spec_.inputs[count - 1].name + " go together");
  }
  for (const char letter : {'A', 'K', 'M', 'N', 'P'}) {
    if (operands.Size(letter) > kLongestRow) {
      return Refuse(std::string("the size ") + letter + " must be less than 2^31 - 63");
    }
  }
  for (int i = 0, outputs = spec_.output_count(); i < outputs; ++i) {
    const char* shape = spec_.outputs[i].shape;
    if (*shape == '*' && leading_.rank + RankOf(shape) > kMaxRank) {
      return Refuse("the result would have too many axes");
    }
    if (OutputDims(i).Elements() < 0) return Refuse("the result would have too many elements");
  }
  return true;
}

Dims Call::OutputDims(int i) const {
  Dims dims;
  for (std::string_view pattern = spec_.outputs[i].shape; !pattern.empty();) {
    const std::string_view axis = PopAxis(pattern);
    if (axis[0] == '*') {
      for (; dims.rank < leading_.rank; ++dims.rank)
        dims.sizes[dims.rank] = leading_.sizes[dims.rank];
    } else {
      dims.sizes[dims.rank++] = operands.Size(axis[0]) + (axis.size() > 1);
    }
  }
  return dims;
}

std::string Call::Describe(Faults faults, std::string_view argument) const {
  const std::string start = std::string(caller_) + ": ";
  const auto named = [&](const char* fallback, int word = 0) {
    std::string_view rest = argument;
    for (; word > 0; --word) {
      const size_t bar = rest.find('|');
      rest = bar == rest.npos ? "" : rest.substr(bar + 1);
    }
    return start + std::string(rest.empty() ? fallback : rest.substr(0, rest.find('|')));
  };
  if (faults & kOutOfMemory) return start + "out of memory.";
  if (faults & kBadSupport) {
    return named("support") + " must be finite and strictly increasing, with at least one atom.";
  }
  if (faults & kBadIndex) {
    return named("actions") +
           " must be at least 0 and less than the size of the axis that it indexes, which is " +
           std::to_string(operands.Size('A')) + ".";
  }
  if (faults & kBadDiscount) {
    const char* usual = &spec_ == &SpecOf(kGae)      ? "pcontinues"
                        : &spec_ == &SpecOf(kVtrace) ? "discounts"
                                                     : "pcont_t";
    const char* hint = &spec_ != &SpecOf(kGae)
                           ? ""
                           : " Where kl_penalized_rewards has made it inf, use token_advantages.";
    return named(usual, &spec_ == &SpecOf(kLambdaReturn) ? 0 : 3) + " must be in [0, 1]." + hint;
  }
  const char* negative = " must not be negative, as logits and logarithms can be.";
  if (faults & kNegativeTarget) return named("target_policy", 1) + negative;
  if (faults & kNegativeBehaviour) return named("behaviour_policy", 2) + negative;
  if (faults & (kNoLegalAction | kNoLegalLogit)) {
    return start + (faults & kNoLegalAction ? "legal_actions_mask_t" : "legal_actions_mask") +
           " must allow at least one action in every row that is used.";
  }
  return named("actions") + " must be allowed by legal_actions_mask.";
}

bool Call::Refuse(const std::string& reason) {
  error_ = std::string(caller_) + ": " + reason + ".";
  return false;
}

}  // namespace rlops
