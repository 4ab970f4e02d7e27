// One vocabulary for a number and for a vector of numbers, so that the maths of an element is
// written once. CUDA uses only the scalar case.
#ifndef RLOPS_CC_KERNELS_COMMON_LANES_H_
#define RLOPS_CC_KERNELS_COMMON_LANES_H_

#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>

#if defined(__FMA__) && !defined(__CUDACC__)
#define RLOPS_FUSES
#include <immintrin.h>
#endif

// Shared headers are compiled once for each instruction set. A function of theirs that was not
// inlined could reach a processor that lacks the instructions of the copy that the linker kept.
#ifdef __CUDACC__
#define RLOPS_INLINE __host__ __device__ __forceinline__
#else
#define RLOPS_INLINE inline __attribute__((always_inline))
#endif

namespace rlops {

template <typename T>
constexpr T kNaN = std::numeric_limits<T>::quiet_NaN();
template <typename T>
constexpr T kInfinity = std::numeric_limits<T>::infinity();

template <typename T, int N>
struct VectorOf {
  typedef T type __attribute__((vector_size(N * sizeof(T))));
};
template <typename T>
struct VectorOf<T, 1> {
  using type = T;
};
template <typename T, int N>
using Vec = typename VectorOf<T, N>::type;

template <typename V, bool = std::is_arithmetic_v<V>>
struct ScalarOf {
  using type = V;
};
template <typename V>
struct ScalarOf<V, false> {
  using type = std::decay_t<decltype(V{}[0])>;
};
template <typename V>
using Scalar = typename ScalarOf<V>::type;

template <typename V>
constexpr int kWidth = sizeof(V) / sizeof(Scalar<V>);

// Signed integers with the size and number of V's lanes.
template <typename V>
using Ints = Vec<std::conditional_t<sizeof(Scalar<V>) == 4, int32_t, int64_t>, kWidth<V>>;

// Two results of one computation.
template <typename V>
struct Pair {
  V first{}, second{};
};

template <typename V>
RLOPS_INLINE V Splat(Scalar<V> x) {
  return x - V{};
}

template <typename V>
RLOPS_INLINE V Load(const Scalar<V>* from) {
  if constexpr (kWidth<V> == 1) {
    return *from;
  } else {
    V v;
    std::memcpy(&v, from, sizeof v);
    return v;
  }
}

template <typename V>
RLOPS_INLINE void Store(Scalar<V>* to, V v) {
  if constexpr (kWidth<V> == 1) {
    *to = v;
  } else {
    std::memcpy(to, &v, sizeof v);
  }
}

// a·b + c, rounded once on AVX2 and AVX-512 and twice elsewhere, but alike at every width.
template <typename V>
RLOPS_INLINE V MultiplyAdd(V a, V b, V c) {
#ifdef RLOPS_FUSES
  constexpr bool kSingle = sizeof(Scalar<V>) == 4;
  if constexpr (kWidth<V> == 1) {
    return kSingle ? V(__builtin_fmaf(a, b, c)) : V(__builtin_fma(a, b, c));
  } else if constexpr (kSingle) {
    if constexpr (sizeof(V) == 16) return _mm_fmadd_ps(a, b, c);
    if constexpr (sizeof(V) == 32) return _mm256_fmadd_ps(a, b, c);
    if constexpr (sizeof(V) == 64) return _mm512_fmadd_ps(a, b, c);
  } else {
    if constexpr (sizeof(V) == 16) return _mm_fmadd_pd(a, b, c);
    if constexpr (sizeof(V) == 32) return _mm256_fmadd_pd(a, b, c);
    if constexpr (sizeof(V) == 64) return _mm512_fmadd_pd(a, b, c);
  }
#else
  return a * b + c;
#endif
}

// Converts each lane's value.
template <typename To, typename From>
RLOPS_INLINE To Convert(From v) {
#ifndef __CUDACC__
  if constexpr (kWidth<From> > 1) {
    return __builtin_convertvector(v, To);
  } else
#endif
    return static_cast<To>(v);
}

template <typename To, typename From>
RLOPS_INLINE To BitCast(From v) {
  static_assert(sizeof(To) == sizeof(From));
  To result;
  memcpy(&result, &v, sizeof result);
  return result;
}

// Reads bytes as a condition for `?:` on V.
template <typename V>
RLOPS_INLINE auto LoadFlags(const uint8_t* from) {
  // GCC widens one lane at a time unless each step only doubles the size.
  const auto shorts = Convert<Vec<int16_t, kWidth<V>>>(Load<Vec<uint8_t, kWidth<V>>>(from));
  return Convert<Ints<V>>(Convert<Vec<int32_t, kWidth<V>>>(shorts)) != 0;
}

// x where the flags from mask[j] on are set, and everywhere if `mask` is null.
template <typename V>
RLOPS_INLINE V Selected(const uint8_t* mask, int64_t j, V x, Scalar<V> otherwise = 0) {
  if (!mask) return x;
  return LoadFlags<V>(mask + j) ? x : Splat<V>(otherwise);
}

}  // namespace rlops

#endif  // RLOPS_CC_KERNELS_COMMON_LANES_H_
