// The projection of P atoms a row onto K support points, and its gradient. See support.h for
// the cost of a row. Assumes nothing of the atoms; the support is checked.
#ifndef RLOPS_CC_KERNELS_CPU_PROJECTION_H_
#define RLOPS_CC_KERNELS_CPU_PROJECTION_H_

#include "rlops/cc/kernels/common/distributions.h"
#include "rlops/cc/kernels/cpu/support.h"

namespace rlops {
namespace {

// Whether a NaN atom has mass, which leaves every bin of its row unknown.
template <typename V>
V Spoils(V atoms, V probs) {
  return atoms == atoms ? V{} : (probs == 0 ? V{} : Splat<V>(1));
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
    if (count == 1) return ProjectOne(*atoms, *probs, result);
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
    Fill(sums, 2 * bins + 2, T(0));
#pragma GCC unroll 4
    for (int64_t j = 0; j < count; ++j) {
      AddPair(sums + 2 + 2 * int64_t{lefts[j]}, shares + 2 * j);
    }
    const T poison = Reduce(spoilt, kPlus) == 0 ? 0 : kNaN<T>;
    WithWidth<V>(bins, [&](auto lanes) {
      using W = decltype(lanes);
      ForRow<W>(bins, [&](int64_t k, auto) {
        Store(result + k, CombinePairs(Load<W>(sums + 2 * k + 1),
                                       Load<W>(sums + 2 * k + 1 + kWidth<W>), kPlus) +
                              poison);
      });
    });
  }

 private:
  // A two-hot row, which needs no sums.
  void ProjectOne(T given, T p, T* result) const {
    int64_t hint = 0;
    const T z = support_.Hold(given);
    const Place<T> place = support_.Locate(z, hint);
    const T share = UpperShare(z, place.low, place.high);
    Fill(result, support_.bins(), T(0));
    result[place.left + support_.stride()] = 0 + Weighted(share, p);
    result[place.left] += Weighted(1 - share, p);
    if (Spoils(given, p) != 0) Fill(result, support_.bins(), kNaN<T>);
  }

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
        if (IsUnusedRow(by_bin, p.bins)) {
          Fill(d_atoms + start, p.count, T(0));
          Fill(d_probs + start, p.count, T(0));
          continue;
        }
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
          const V slope = Weighted(above - below, mass) / Gap(place.low, place.high);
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
