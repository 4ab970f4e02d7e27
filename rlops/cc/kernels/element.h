// The maths of one element, for CPU and CUDA loops alike. V is a number or a vector of them, and
// each lane's result is the same at any width.
#ifndef RLOPS_CC_KERNELS_ELEMENT_H_
#define RLOPS_CC_KERNELS_ELEMENT_H_

#include "rlops/cc/kernels/lanes.h"

namespace rlops {

// weight·x, which does not read x where the weight is 0.
template <typename V>
RLOPS_INLINE V Weighted(V weight, V x) {
  return weight == 0 ? V{} : weight * x;
}

template <typename V>
RLOPS_INLINE V Bootstrap(V reward, V pcontinue, V value) {
  return reward + Weighted(pcontinue, value);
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

// 1/k! + r/(k+1)! + ... up to the term of degree kLast.
template <int k, int kLast, typename V>
RLOPS_INLINE V ExpSeries(V r, double coefficient = 1) {
  if constexpr (k == kLast) {
    return Splat<V>(Scalar<V>(coefficient));
  } else {
    return Scalar<V>(coefficient) + r * ExpSeries<k + 1, kLast>(r, coefficient / (k + 1));
  }
}

// e^x within 2 units in the last place. Like TensorFlow, it gives 0 for a subnormal result.
template <typename V>
RLOPS_INLINE V Exp(V x) {
  using T = Scalar<V>;
  using Bits = Vec<std::make_unsigned_t<Scalar<Ints<V>>>, kWidth<V>>;
  constexpr bool kSingle = sizeof(T) == 4;
  constexpr int kMantissa = kSingle ? 23 : 52;
  constexpr T kLowest = kSingle ? -87.3365 : -708.3964,
              kHighest = kSingle ? 88.72283 : 709.78271289338;
  // Adding this rounds to a whole number n, and leaves n in the low bits.
  constexpr T kRounder = T(3) * T(int64_t{1} << (kMantissa - 1));
  // ln 2 in two parts, the first short enough for n times it to be exact.
  constexpr T kLn2 = kSingle ? 0x1.62ep-1 : 0x1.62e42feep-1;
  constexpr T kLn2Rest = kSingle ? 3.194618494530942e-5 : 1.9082149292705877e-10;
  const V rounded = x * T(1.4426950408889634) + kRounder;
  const V n = rounded - kRounder;
  const V series = ExpSeries<0, (kSingle ? 7 : 13)>((x - n * kLn2) - n * kLn2Rest);
  const V y = BitCast<V>(BitCast<Bits>(series) + (BitCast<Bits>(rounded) << kMantissa));
  return x < kLowest ? V{} : (x <= kHighest ? y : x + kInfinity<T>);
}

// Retrace's min(1, π/μ), and 0 wherever π is 0.
template <typename T>
RLOPS_INLINE T RetraceWeight(T target, T behaviour) {
  return target == 0 ? T(0) : (target >= behaviour ? T(1) : target / behaviour);
}

// The derivative of the Huber loss; `delta` may be null, for the squared loss.
template <typename T>
RLOPS_INLINE T HuberSlope(T error, const T* delta) {
  return delta ? Clip(error, -*delta, *delta) : error;
}

template <typename T>
RLOPS_INLINE T Huber(T error, const T* delta) {
  const T slope = HuberSlope(error, delta);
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

#endif  // RLOPS_CC_KERNELS_ELEMENT_H_
