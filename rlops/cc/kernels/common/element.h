// The maths of one element, for CPU and CUDA loops alike. V is a number or a vector of them, and
// each lane's result is the same at any width.
#ifndef RLOPS_CC_KERNELS_COMMON_ELEMENT_H_
#define RLOPS_CC_KERNELS_COMMON_ELEMENT_H_

#include "rlops/cc/kernels/common/lanes.h"

namespace rlops {

// weight·x, which does not read x where the weight is 0.
template <typename V>
RLOPS_INLINE V Weighted(V weight, V x) {
  return weight == 0 ? V{} : weight * x;
}

// A gradient is 0 wherever its upstream is, even in a row of NaN, so that a later mask holds.
template <typename V>
RLOPS_INLINE V UnlessUnused(V upstream, V gradient) {
  return upstream == 0 ? V{} : gradient;
}

template <typename T>
RLOPS_INLINE bool IsUnusedRow(const T* upstream, int64_t count) {
  for (int64_t j = 0; j < count; ++j) {
    if (upstream[j] != 0) return false;
  }
  return true;
}

template <typename V>
RLOPS_INLINE V Bootstrap(V reward, V pcontinue, V value) {
  return reward + Weighted(pcontinue, value);
}

// With kPadded, an infinity passes, as padding may hold one. It shows in the result if it is used.
template <bool kPadded = false, typename V>
RLOPS_INLINE auto IsBadDiscount(V discount) {
  if constexpr (kPadded) discount += discount - discount;
  return (discount < 0) | (discount > 1);
}

// A discount, or NaN for one outside [0, 1].
template <typename V, bool kPadded = false>
RLOPS_INLINE V LoadDiscount(const Scalar<V>* from) {
  const V discount = Load<V>(from);
  return IsBadDiscount<kPadded>(discount) ? Splat<V>(kNaN<Scalar<V>>) : discount;
}

// min(x, limit), and NaN if either is.
template <typename V>
RLOPS_INLINE V AtMost(V x, V limit) {
  return x != x ? x : (x < limit ? x : limit);
}

// x held to [low, high]; NaN stays.
template <typename V>
RLOPS_INLINE V Clip(V x, V low, V high) {
  x = low > x ? low : x;
  return high < x ? high : x;
}

template <int k>
constexpr double kFactorial = k * kFactorial<k - 1>;
template <>
inline constexpr double kFactorial<0> = 1;

// r^n, for n a power of two.
template <int n, typename V>
RLOPS_INLINE V Power(V r) {
  if constexpr (n == 1) {
    return r;
  } else {
    return Power<n / 2>(r * r);
  }
}

// n terms of 1/k! + r/(k+1)! + ..., split in halves (Estrin's scheme) to keep the chain short.
template <int k, int n, typename V>
RLOPS_INLINE V ExpSeries(V r) {
  if constexpr (n == 1) {
    return Splat<V>(Scalar<V>(1 / kFactorial<k>));
  } else {
    constexpr int kHalf = n > 8 ? 8 : n > 4 ? 4 : n > 2 ? 2 : 1;
    return MultiplyAdd(Power<kHalf>(r), ExpSeries<k + kHalf, n - kHalf>(r), ExpSeries<k, kHalf>(r));
  }
}

// x = n·ln 2 + r, so that e^x = 2^n·(1 + r + Tail()).
template <typename V, typename T = Scalar<V>>
struct ExpParts {
  static constexpr bool kSingle = sizeof(T) == 4;
  static constexpr int kMantissa = kSingle ? 23 : 52;
  V x, rounded, n, r, series;

  RLOPS_INLINE explicit ExpParts(V x) : x(x) {
    // Adding this rounds to a whole number n, and leaves n in the low bits.
    constexpr T kRounder = T(3) * T(int64_t{1} << (kMantissa - 1));
    // ln 2 in two parts, the first short enough for n times it to be exact.
    constexpr T kLn2 = kSingle ? 0x1.62ep-1 : 0x1.62e42feep-1;
    constexpr T kLn2Rest = kSingle ? 3.194618494530942e-5 : 1.9082149292705877e-10;
    rounded = MultiplyAdd(x, Splat<V>(1.4426950408889634), Splat<V>(kRounder));
    n = rounded - kRounder;
    r = MultiplyAdd(n, Splat<V>(-kLn2Rest), MultiplyAdd(n, Splat<V>(-kLn2), x));
    series = ExpSeries<2, (kSingle ? 6 : 12)>(r);
  }

  RLOPS_INLINE V Tail() const { return r * r * series; }

  RLOPS_INLINE V Whole() const {
    using Bits = Vec<std::make_unsigned_t<Scalar<Ints<V>>>, kWidth<V>>;
    constexpr T kLowest = kSingle ? -87.3365 : -708.3964,
                kHighest = kSingle ? 88.72283 : 709.78271289338;
    const V y = BitCast<V>(BitCast<Bits>(MultiplyAdd(r * r, series, 1 + r)) +
                           (BitCast<Bits>(rounded) << kMantissa));
    return x < kLowest ? V{} : (x <= kHighest ? y : x + kInfinity<T>);
  }
};

// e^x within 2 units in the last place. Like TensorFlow, it gives 0 for a subnormal result.
template <typename V>
RLOPS_INLINE V Exp(V x) {
  return ExpParts<V>(x).Whole();
}

// e^x − 1 − x, which keeps its digits near 0 and is inf at either end.
template <typename V>
RLOPS_INLINE V ExpAboveTangent(V x) {
  const ExpParts<V> parts(x);
  return parts.n == 0 ? parts.Tail() : (x == kInfinity<Scalar<V>> ? x : parts.Whole() - 1 - x);
}

// e^x − 1, which keeps its digits near 0.
template <typename V>
RLOPS_INLINE V Expm1(V x) {
  const ExpParts<V> parts(x);
  return parts.n == 0 ? x + parts.Tail() : parts.Whole() - 1;
}

// Retrace's min(1, π/μ): 0 wherever π is 0, and NaN for a negative number such as a logarithm.
template <typename T>
RLOPS_INLINE T RetraceWeight(T target, T behaviour) {
  if (target == 0) return 0;
  if (target < 0 || behaviour < 0) return kNaN<T>;
  return target >= behaviour ? T(1) : target / behaviour;
}

// The derivative of the Huber loss; `delta` may be null, for the squared loss.
template <typename V>
RLOPS_INLINE V HuberSlope(V error, const Scalar<V>* delta) {
  return delta ? Clip(error, Splat<V>(-*delta), Splat<V>(*delta)) : error;
}

template <typename V, typename T = Scalar<V>>
RLOPS_INLINE V Huber(V error, const Scalar<V>* delta) {
  const V slope = HuberSlope(error, delta);
  return delta ? slope * (error - T(0.5) * slope) : T(0.5) * error * error;
}

// The distance between neighbouring support points; 1 where the support is a single point.
template <typename V>
RLOPS_INLINE V Gap(V low, V high) {
  return high > low ? high - low : Splat<V>(1);
}

// The part of the mass at z, in [low, high], that goes to `high`.
template <typename V>
RLOPS_INLINE V UpperShare(V z, V low, V high) {
  return (z - low) / Gap(low, high);
}

// Whether support[k] is finite and above its predecessor.
template <typename T>
RLOPS_INLINE bool IsGoodSupportPoint(const T* support, int64_t k) {
  return support[k] - support[k] == 0 && (k == 0 || support[k] > support[k - 1]);
}

// The last k in [0, last] with support[k] <= z, else 0, in O(log distance from `hint`).
template <typename T>
RLOPS_INLINE int64_t FindInterval(const T* support, int64_t last, T z, int64_t hint) {
  int64_t low = hint, high = hint + 1;
  for (int64_t step = 1; low > 0 && support[low] > z; step *= 2) {
    high = low;
    low = low > step ? low - step : 0;
  }
  for (int64_t step = 1; high <= last && support[high] <= z; step *= 2) {
    low = high;
    high = last - high >= step ? high + step : last + 1;
  }
  while (high - low > 1) {
    const int64_t middle = low + (high - low) / 2;
    const bool above = support[middle] <= z;
    low = above ? middle : low;
    high = above ? high : middle;
  }
  return low;
}

}  // namespace rlops

#endif  // RLOPS_CC_KERNELS_COMMON_ELEMENT_H_
