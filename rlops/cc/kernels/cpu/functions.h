// Functions of real numbers for vectors, which CUDA takes from its own library.
#ifndef RLOPS_CC_KERNELS_CPU_FUNCTIONS_H_
#define RLOPS_CC_KERNELS_CPU_FUNCTIONS_H_

#include "rlops/cc/kernels/cpu/shuffles.h"

namespace rlops {
namespace {

// log((1 + z) / (1 − z)), for |z| <= 1/3.
template <typename V, typename T = Scalar<V>>
V TwiceAtanh(V z) {
  constexpr int kTerms = sizeof(T) == 4 ? 7 : 17;
  V series{};
#pragma GCC unroll 17
  for (int k = kTerms - 1; k >= 0; --k) {
    series = MultiplyAdd(series, z * z, Splat<V>(2.0 / (2 * k + 1)));
  }
  return z * series;
}

// For positive normal numbers, and NaN.
template <typename V, typename T = Scalar<V>>
V Log(V x) {
  using Bits = Vec<std::make_unsigned_t<Scalar<Ints<V>>>, kWidth<V>>;
  constexpr int kMantissa = std::numeric_limits<T>::digits - 1;
  // x = 2^n·m, with m within a factor of √2 of 1.
  const Bits above_root = BitCast<Bits>(x) - BitCast<Bits>(Splat<V>(0.7071067811865476));
  const Ints<V> n = BitCast<Ints<V>>(above_root) >> kMantissa;
  const V m = BitCast<V>(BitCast<Bits>(x) - (BitCast<Bits>(n) << kMantissa));
  return Convert<V>(n) * T(0.6931471805599453) + TwiceAtanh((m - 1) / (m + 1)) + (x - x);
}

// For z >= 0, in float64. The series is a Chebyshev fit of (1 + 2z)·exp(z²)·erfc(z) in
// (z − 4) / (z + 4) up to z = 28, where erfc has underflowed, and is within 1e-16 of it.
template <typename V>
V Erfc(V z) {
  constexpr double kSeries[] = {
      -8.906208663934622e-09, -9.456271524915692e-09,  1.0181247475149971e-07,
      5.883230632914435e-08,  -8.187662562915786e-07,  3.0994402010831546e-07,
      5.706827475068264e-06,  -1.1232086023404734e-05, -2.4398609353512906e-05,
      0.00015062567141369432, -0.00019925669640425623, -0.0007577743061693371,
      0.005031969952329153,   -0.016197733895959854,   0.03716751554242076,
      -0.06633036582729279,   0.09373283499798463,     -0.10103906603558063,
      0.06809705425470212,    0.015379652102606133,    -0.13962111684056255,
      1.2329951186255526};
  z = AtMost(z, Splat<V>(28));
  const V u = (z - 4) / (z + 4);
  // Odd and even powers apart, for two shorter chains.
  V odd{}, even{};
#pragma GCC unroll 11
  for (int k = 0; k < 22; k += 2) {
    odd = MultiplyAdd(odd, u * u, Splat<V>(kSeries[k]));
    even = MultiplyAdd(even, u * u, Splat<V>(kSeries[k + 1]));
  }
  return (even + u * odd) / (1 + 2 * z) * Exp(-z * z);
}

}  // namespace
}  // namespace rlops

#endif  // RLOPS_CC_KERNELS_CPU_FUNCTIONS_H_
