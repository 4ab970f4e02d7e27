// Work across the lanes of vectors.
#ifndef RLOPS_CC_KERNELS_CPU_SHUFFLES_H_
#define RLOPS_CC_KERNELS_CPU_SHUFFLES_H_

#ifdef __AVX2__
#include <immintrin.h>
#endif

#include <utility>

#include "rlops/cc/kernels/cpu/loops.h"

namespace rlops {
namespace {

constexpr auto kPlus = [](auto a, auto b) { return a + b; };
// With the running result as `b`, these pass over NaN.
constexpr auto kLarger = [](auto a, auto b) {
#ifdef __AVX2__
  // Left to itself, GCC compares and blends where one side is a constant.
  using V = Vec<float, 8>;
  if constexpr (std::is_same_v<decltype(a), V> && std::is_same_v<decltype(b), V>) {
    return V(_mm256_max_ps(a, b));
  }
#endif
  return a > b ? a : b;
};
constexpr auto kSmaller = [](auto a, auto b) { return a < b ? a : b; };

template <typename V>
struct Halves {
  Half<V> low, high;
};

template <typename V, typename Combine>
Scalar<V> Reduce(V v, Combine combine) {
  if constexpr (kWidth<V> == 1) {
    return v;
  } else if constexpr (sizeof(V) == 16 && kWidth<V> == 4) {
    v = combine(v, V{v[2], v[3], v[0], v[1]});
    return combine(v, V{v[1], v[0], v[3], v[2]})[0];
  } else {
    const auto halves = BitCast<Halves<V>>(v);
    return Reduce(combine(halves.low, halves.high), combine);
  }
}

template <typename V, typename Lane, int... i>
V FromEach(Lane lane, std::integer_sequence<int, i...>) {
  return V{static_cast<Scalar<V>>(lane(i))...};
}

// The vector of lane(0), lane(1), ...
template <typename V, typename Lane>
V FromEach(Lane lane) {
  return FromEach<V>(lane, std::make_integer_sequence<int, kWidth<V>>());
}

// The lanes at these indices of `a` and `b` joined.
template <int... kIndices, typename V>
V Pick(V a, V b) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, kIndices...);
#else
  return __builtin_shuffle(a, b, Ints<V>{kIndices...});
#endif
}

// From `a` and `b` joined, lanes kFirst and kFirst + kOdd, then the same kStep further on, and so
// on.
template <int kFirst, int kStep, int kOdd, typename V, int... i>
V Shuffle(V a, V b, std::integer_sequence<int, i...>) {
  return Pick<(kFirst + i / 2 * kStep + i % 2 * kOdd)...>(a, b);
}

// A block is 16 bytes of a vector. Lanes move far more cheaply within one than between two.
template <typename V>
constexpr int kBlockLanes = 16 / sizeof(Scalar<V>);

// In each span of kSpan lanes, every other run of kRun lanes of `a` and then of `b`, from run kOdd.
template <int kOdd, int kRun, int kSpan, typename V, int... i>
V EveryOther(V a, V b, std::integer_sequence<int, i...>) {
  constexpr int kHalf = kSpan / 2;
  return Pick<(i % kSpan / kHalf * kWidth<V> + i / kSpan * kSpan +
               (i % kHalf / kRun * 2 + kOdd) * kRun + i % kRun)...>(a, b);
}

// Transposes the square that the vectors' first blocks make, the one of their second, and so on.
template <typename V>
void TransposeBlocks(V (&square)[kBlockLanes<V>]) {
  constexpr int kBlock = kBlockLanes<V>;
  constexpr std::make_integer_sequence<int, kWidth<V>> kEach;
  for (int round = 1; round < kBlock; round *= 2) {
    V next[kBlock];
    for (int i = 0; i < kBlock / 2; ++i) {
      next[i] = EveryOther<0, 1, kBlock>(square[2 * i], square[2 * i + 1], kEach);
      next[kBlock / 2 + i] = EveryOther<1, 1, kBlock>(square[2 * i], square[2 * i + 1], kEach);
    }
    for (int i = 0; i < kBlock; ++i) square[i] = next[i];
  }
}

// Writes a[0], b[0], a[1], b[1], ...
template <typename V>
void StorePairs(Scalar<V>* to, V a, V b) {
  constexpr int kLanes = kWidth<V>;
  if constexpr (kLanes > 1) {
    constexpr std::make_integer_sequence<int, kLanes> kEach;
    Store(to, Shuffle<0, 1, kLanes>(a, b, kEach));
    Store(to + kLanes, Shuffle<kLanes / 2, 1, kLanes>(a, b, kEach));
  } else {
    to[0] = a;
    to[1] = b;
  }
}

// to[0] += from[0] and to[1] += from[1], in one addition.
template <typename T>
void AddPair(T* to, const T* from) {
  using V = Vec<T, 16 / sizeof(T)>;
  if constexpr (sizeof(T) == 4) {
    // Moved as one double, since GCC takes a vector of two floats through an integer register.
    typedef double Both __attribute__((may_alias, aligned(4)));
    const auto load = [](const T* pair) {
      return BitCast<V>(Vec<double, 2>{*reinterpret_cast<const Both*>(pair), 0});
    };
    *reinterpret_cast<Both*>(to) = BitCast<Vec<double, 2>>(load(to) + load(from))[0];
  } else {
    Store(to, Load<V>(to) + Load<V>(from));
  }
}

// Of `a` and `b` joined, combines lanes 0 and 1, 2 and 3, and so on.
template <typename V, typename Combine>
V CombinePairs(V a, V b, Combine combine) {
  constexpr std::make_integer_sequence<int, kWidth<V>> kEach;
  if constexpr (sizeof(V) == 32) {
    // Within blocks, so that only one move crosses them.
    constexpr int kBlock = kBlockLanes<V>;
    const auto quarters = BitCast<Vec<double, 4>>(
        combine(EveryOther<0, 1, kBlock>(a, b, kEach), EveryOther<1, 1, kBlock>(a, b, kEach)));
    return BitCast<V>(Pick<0, 2, 1, 3>(quarters, quarters));
  } else if constexpr (kWidth<V> > 1) {
    return combine(Shuffle<0, 4, 2>(a, b, kEach), Shuffle<1, 4, 2>(a, b, kEach));
  } else {
    return combine(a, b);
  }
}

}  // namespace
}  // namespace rlops

#endif  // RLOPS_CC_KERNELS_CPU_SHUFFLES_H_
