// The projection of P atoms a row onto K support points, and its gradient. See cpu_support.h for
// the cost of a row. Assumes nothing of the atoms; the support is checked.
#ifndef RLOPS_CC_KERNELS_CPU_PROJECTION_H_
#define RLOPS_CC_KERNELS_CPU_PROJECTION_H_

#include <utility>

#include "rlops/cc/kernels/cpu_support.h"
#include "rlops/cc/kernels/distributions.h"

namespace rlops {
namespace {

// Whether a NaN atom has mass, which leaves every bin of its row unknown.
template <typename V>
V Spoils(V atoms, V probs) {
  return atoms == atoms ? V{} : (probs == 0 ? V{} : Splat<V>(1));
}

// From `a` and `b` joined, lanes kFirst and kFirst + kOdd, then the same kStep further on, and so
// on.
template <int kFirst, int kStep, int kOdd, typename V, int... i>
V Shuffle(V a, V b, std::integer_sequence<int, i...>) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, (kFirst + i / 2 * kStep + i % 2 * kOdd)...);
#else
  return __builtin_shuffle(a, b, Ints<V>{(kFirst + i / 2 * kStep + i % 2 * kOdd)...});
#endif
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

// from[0] + from[1], from[2] + from[3], ...
template <typename V>
V SumPairs(const Scalar<V>* from) {
  const V a = Load<V>(from), b = Load<V>(from + kWidth<V>);
  if constexpr (kWidth<V> > 1) {
    constexpr std::make_integer_sequence<int, kWidth<V>> kEach;
    return Shuffle<0, 4, 2>(a, b, kEach) + Shuffle<1, 4, 2>(a, b, kEach);
  } else {
    return a + b;
  }
}

// Projects rows of `count` atoms, one after another.
template <typename T>
class Projector {
 public:
  Projector(const Support<T>& support, int64_t count)
      : support_(support),
        count_(count),
        lefts_(count),
        shares_(2 * count),
        sums_(2 * support.bins() + 2) {}

  bool has_memory() const { return lefts_ && shares_ && sums_; }

  // V fits in `count`.
  template <typename V>
  void Project(const T* atoms, const T* probs, T* __restrict result) const {
    const int64_t bins = support_.bins(), count = count_;
    int32_t* lefts = lefts_;
    T *shares = shares_, *sums = sums_;
    V spoilt{};
    int64_t hint = 0;
    ForRow<V>(count, [&](int64_t j, auto) {
      const V given = Load<V>(atoms + j), z = support_.Hold(given), p = Load<V>(probs + j);
      const Place<V> place = support_.Locate(z, hint);
      const V share = UpperShare(z, place.low, place.high);
      spoilt += Spoils(given, p);
      Store(lefts + j, place.left);
      StorePairs(shares + 2 * j, Weighted(1 - share, p), Weighted(share, p));
    });
    // Each interval sums its lower and upper shares as one pair. Added straight to the bins, each
    // of a run of sorted atoms would wait for the one before it.
    using Pair = Vec<T, 2>;
    Fill(sums, 2 * bins + 2, T(0));
    for (int64_t j = 0; j < count; ++j) {
      T* sum = sums + 2 + 2 * int64_t{lefts[j]};
      Store(sum, Load<Pair>(sum) + Load<Pair>(shares + 2 * j));
    }
    const T poison = Reduce(spoilt, kPlus) == 0 ? 0 : kNaN<T>;
    WithWidth<V>(bins, [&](auto lanes) {
      using W = decltype(lanes);
      ForRow<W>(bins, [&](int64_t k, auto) {
        Store(result + k, SumPairs<W>(sums + 2 * k + 1) + poison);
      });
    });
  }

 private:
  const Support<T>& support_;
  const int64_t count_;
  const Scratch<int32_t> lefts_;
  const Scratch<T> shares_, sums_;
};

template <typename T>
Faults RunProject(const Operands& operands) {
  Reader<T> r(operands);
  const auto p = Projection<T>::From(r);
  T* results = r.Output();
  const Support<T> support(p.support, p.bins);
  if (!support.good()) return kBadSupport;
  if (p.rows == 0) return 0;
  return WithWidth<Widest<T>>(p.count, [&](auto lanes) {
    const double nanoseconds = 10 + 1.5 * p.count + 0.2 * p.bins;
    return ParallelFor(operands, p.rows, nanoseconds, [=](int64_t begin, int64_t end) {
      const Projector<T> projector(support, p.count);
      if (!projector.has_memory()) return kOutOfMemory;
      for (int64_t i = begin; i < end; ++i) {
        projector.template Project<decltype(lanes)>(p.atoms + i * p.count, p.probs + i * p.count,
                                                    results + i * p.bins);
      }
      return Faults{0};
    });
  });
}

template <typename T>
Faults RunProjectGrad(const Operands& operands) {
  Reader<T> r(operands);
  const T* upstream = r.Reals();
  const auto p = Projection<T>::From(r);
  T *d_atoms = r.Output(), *d_probs = r.Output();
  const Support<T> support(p.support, p.bins);
  if (!support.good()) return kBadSupport;
  return WithWidth<Widest<T>>(p.count, [&](auto lanes) {
    using V = decltype(lanes);
    return ParallelFor(operands, p.rows, 10 + 2.0 * p.count, [=](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        const int64_t start = row * p.count;
        const T* by_bin = upstream + row * p.bins;
        V spoilt{};
        int64_t hint = 0;
        ForRow<V>(p.count, [&](int64_t j, auto) {
          const int64_t i = start + j;
          const V given = Load<V>(p.atoms + i), z = support.Hold(given);
          const V mass = Load<V>(p.probs + i);
          const Place<V> place = support.Locate(z, hint);
          const V below = Gather<V>(by_bin, place.left);
          const V above = Gather<V>(by_bin + support.stride(), place.left);
          const V share = UpperShare(z, place.low, place.high);
          spoilt += Spoils(given, mass);
          Store(d_probs + i, Weighted(1 - share, below) + Weighted(share, above));
          const V slope = mass * (above - below) / Gap(place.low, place.high);
          Store(d_atoms + i, z == given ? slope : V{});
        });
        if (Reduce(spoilt, kPlus) != 0) {
          Fill(d_atoms + start, p.count, kNaN<T>);
          Fill(d_probs + start, p.count, kNaN<T>);
        }
      }
      return Faults{0};
    });
  });
}

}  // namespace
}  // namespace rlops

#endif  // RLOPS_CC_KERNELS_CPU_PROJECTION_H_
