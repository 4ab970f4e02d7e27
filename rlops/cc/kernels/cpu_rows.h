// Reductions along a row of actions or atoms. V comes from WithWidth, so it fits in the row.
#ifndef RLOPS_CC_KERNELS_CPU_ROWS_H_
#define RLOPS_CC_KERNELS_CPU_ROWS_H_

#include "rlops/cc/kernels/cpu_loops.h"

namespace rlops {
namespace {

constexpr auto kPlus = [](auto a, auto b) { return a + b; };
// With the running result as `b`, these pass over NaN.
constexpr auto kLarger = [](auto a, auto b) { return a > b ? a : b; };
constexpr auto kSmaller = [](auto a, auto b) { return a < b ? a : b; };

template <typename V, typename Combine>
Scalar<V> Reduce(V v, Combine combine) {
  if constexpr (kWidth<V> == 1) {
    return v;
  } else if constexpr (sizeof(V) == 16 && kWidth<V> == 4) {
    v = combine(v, V{v[2], v[3], v[0], v[1]});
    return combine(v, V{v[1], v[0], v[3], v[2]})[0];
  } else {
    struct Halves {
      Half<V> low, high;
    };
    const auto halves = BitCast<Halves>(v);
    return Reduce(combine(halves.low, halves.high), combine);
  }
}

// The sum of term(j) over a row.
template <typename V, typename Term>
Scalar<V> SumRow(int64_t count, Term term) {
  V sum{};
  ForRow<V>(count, [&](int64_t j, auto fresh) { sum += fresh(term(j)); });
  return Reduce(sum, kPlus);
}

// The largest term(j) that is not NaN.
template <typename V, typename Term>
Scalar<V> MaxRow(int64_t count, Term term) {
  V most = Splat<V>(-kInfinity<Scalar<V>>);
  ForRow<V>(count, [&](int64_t j, auto) { most = kLarger(term(j), most); });
  return Reduce(most, kLarger);
}

// The first best legal action; −1 if a legal score is NaN, and `count` if no action is legal.
template <typename V>
int64_t GreedyAction(const Scalar<V>* scores, const uint8_t* legal, int64_t count) {
  using I = Ints<V>;
  const auto if_legal = [&](int64_t j, auto yes, auto no) {
    if (!legal) return yes;
    return LoadFlags<V>(legal + j) ? yes : no;
  };
  const Scalar<V> best = MaxRow<V>(count, [&](int64_t j) {
    return if_legal(j, Load<V>(scores + j), Splat<V>(-kInfinity<Scalar<V>>));
  });
  const I none = Splat<I>(count);
  I first = none;
  ForRow<V>(count, [&](int64_t j, auto) {
    const V score = Load<V>(scores + j);
    const I rank = score == best ? Iota<I>() + Scalar<I>(j) : none;
    first = kSmaller(if_legal(j, score != score ? Splat<I>(-1) : rank, none), first);
  });
  return Reduce(first, kSmaller);
}

// Softmax is exp(logit − most) / total. The total is NaN if a logit is NaN or +inf, or all −inf.
template <typename T>
struct Normaliser {
  T most, total;
};

template <typename V>
Scalar<V> Largest(const Scalar<V>* row, int64_t count) {
  return MaxRow<V>(count, [&](int64_t j) { return Load<V>(row + j); });
}

// Calls use(j, weights) with each vector of exp(logit − most).
template <typename V, typename Use>
Normaliser<Scalar<V>> Exponentiate(const Scalar<V>* logits, int64_t count, Use use) {
  const Scalar<V> most = Largest<V>(logits, count);
  V total{};
  ForRow<V>(count, [&](int64_t j, auto fresh) {
    const V weights = Exp(Load<V>(logits + j) - most);
    total += fresh(weights);
    use(j, weights);
  });
  return {most, Reduce(total, kPlus)};
}

}  // namespace
}  // namespace rlops

#endif  // RLOPS_CC_KERNELS_CPU_ROWS_H_
