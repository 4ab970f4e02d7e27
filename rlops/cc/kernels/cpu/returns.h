// Kernels that run along time over [T, B]: O(T·B), times A where there are actions.
#ifndef RLOPS_CC_KERNELS_CPU_RETURNS_H_
#define RLOPS_CC_KERNELS_CPU_RETURNS_H_

#include "rlops/cc/kernels/common/estimators.h"
#include "rlops/cc/kernels/cpu/rows.h"

namespace rlops {
namespace {

// Takes step t of `width` columns, whose sums so far are in `carried`.
template <typename T, typename Estimator>
void ScanRow(const Estimator& e, int64_t t, int64_t begin, int64_t width, T* carried) {
  ForLanes<Widest<T>>(0, width, [&](auto lanes, int64_t j) {
    using V = decltype(lanes);
    const auto step = e.template Read<V>(t, begin + j);
    const V later = Load<V>(carried + j), sum = Bootstrap(step.x, step.a, later);
    Store(carried + j, sum);
    e.Write(t, begin + j, step, sum, later);
  });
}

// Takes every step of a few columns, whose sums stay in a register.
template <typename V, typename Estimator>
void ScanColumns(const Estimator& e, int64_t b, bool reverse) {
  V later = e.template Initial<V>(b);
  for (int64_t left = e.steps, t = reverse ? left - 1 : 0; left > 0;
       --left, t += reverse ? -1 : 1) {
    const auto step = e.template Read<V>(t, b);
    const V sum = Bootstrap(step.x, step.a, later);
    e.Write(t, b, step, sum, later);
    later = sum;
  }
}

// The one scan. Lanes and threads take columns; rows are read whole, in the order of memory.
// `discounts`, unless null, are searched for a fault.
template <typename T, typename Estimator>
Faults Scan(const Operands& operands, Estimator e, bool reverse, double nanoseconds,
            const T* discounts = nullptr) {
  static constexpr int64_t kBlock = 16384 / sizeof(T), kCacheLine = 64 / sizeof(T);
  if (e.steps == 0) return 0;
  // A long row is searched while it is in the cache. For short ones, one pass over all is faster.
  const bool by_row = discounts && e.columns >= 16 * kCacheLine;
  const auto body = [=](int64_t begin, int64_t end) {
    if (e.columns <= kCacheLine / 2) {
      ForLanes<Widest<T>>(
          begin, end, [&](auto lanes, int64_t b) { ScanColumns<decltype(lanes)>(e, b, reverse); });
      return Faults{0};
    }
    alignas(64) T carried[kBlock];
    Faults faults = 0;
    for (; begin < end; begin += kBlock) {
      const int64_t width = AtMost(end - begin, kBlock);
      for (int64_t j = 0; j < width; ++j) carried[j] = e.template Initial<T>(begin + j);
      for (int64_t left = e.steps; left > 0; --left) {
        const int64_t t = reverse ? left - 1 : e.steps - left;
        ScanRow(e, t, begin, width, carried);
        if (by_row) faults |= FaultOfDiscounts(discounts + t * e.columns + begin, width);
      }
    }
    return faults;
  };
  const Faults faults = discounts && !by_row ? FaultOfDiscounts(discounts, e.steps * e.columns) : 0;
  return faults | ParallelFor(operands, e.columns, e.steps * nanoseconds, body, 4 * kCacheLine, 1);
}

template <typename T>
Faults RunRecurrence(const Operands& operands) {
  return Scan<T>(operands, Recurrence<T>::From(Reader<T>(operands)), operands.flag, 0.25);
}

template <typename T>
Faults RunGae(const Operands& operands) {
  const auto e = Gae<T>::From(Reader<T>(operands));
  return Scan<T>(operands, e, true, 0.5, e.pcontinues);
}

// The ratios come first, into `advantages`. Inside a step, an exponential would make a chain too
// long for the processor to overlap with the next step's.
template <typename T>
struct VtraceOfRatios : Vtrace<T> {
  template <typename V>
  auto Read(int64_t t, int64_t b) const {
    return this->ReadWith(t, b, Load<V>(this->advantages + t * this->columns + b));
  }
};

template <typename T>
Faults RunVtrace(const Operands& operands) {
  const VtraceOfRatios<T> e{Vtrace<T>::From(Reader<T>(operands))};
  ForElements<T>(operands, e.steps * e.columns, 0.4, [e](auto lanes, int64_t i) {
    Store(e.advantages + i, Exp(Load<decltype(lanes)>(e.log_rhos + i)));
  });
  return Scan<T>(operands, e, true, 0.7, e.pcontinues);
}

template <typename T>
struct LambdaReturn : StartsFromZero {
  int64_t steps, columns;
  const T *rewards, *pcontinues, *next_values;
  Broadcast<T> lambda;
  const uint8_t* truncated;
  const T* n;
  T* returns;
  Faults faults = 0;

  static LambdaReturn From(Reader<T> r) {
    return {{},        r.Size('T'),         r.Size('B'), r.Reals(), r.Reals(),
            r.Reals(), r.Broadcasting('B'), r.Flags(),   r.Reals(), r.Output()};
  }
  template <typename V>
  V Discount(int64_t i) const {
    return faults ? LoadDiscount<V, true>(pcontinues + i) : Load<V>(pcontinues + i);
  }
  template <typename V>
  V OneStep(int64_t t, int64_t b) const {
    const int64_t i = t * columns + b;
    return Bootstrap(Load<V>(rewards + i), Discount<V>(i), Load<V>(next_values + i));
  }
  template <typename V>
  Link<V> Read(int64_t t, int64_t b) const {
    const int64_t i = t * columns + b;
    V trace = t + 1 < steps ? lambda.template At<V>(t, b) : V{};
    if (truncated) trace = LoadFlags<V>(truncated + i) ? V{} : trace;
    const V pcontinue = Discount<V>(i);
    const V value = Weighted(1 - trace, Load<V>(next_values + i));
    return {Bootstrap(Load<V>(rewards + i), pcontinue, value), Weighted(pcontinue, trace)};
  }
  template <typename V>
  void Write(int64_t t, int64_t b, Link<V>, V sum, V) const {
    Store(returns + t * columns + b, sum);
  }
};

// The returns over `length` + 1 steps that start in the block of `length` steps from `first`. Each
// is a tail of this block and a head of the next, as in rlops/_core/primitives/windows.py. It takes
// kCount vectors of columns from `left`.
template <typename V, int kCount, typename T>
void ScanWindows(const LambdaReturn<T>& e, int64_t first, int64_t length, int64_t left) {
  // Where `a` is not finite neither is `x`. In products it would outlive the end of an episode.
  const auto finite = [](V a) { return a - a == 0 ? a : Splat<V>(1); };
  const int64_t end = AtMost(first + length, e.steps);
  V sums[kCount], reaches[kCount];
  for (int k = 0; k < kCount; ++k) sums[k] = V{}, reaches[k] = Splat<V>(1);
  for (int64_t t = first; t < end; ++t) {
    for (int64_t k = 0, b = left; k < kCount; ++k, b += kWidth<V>) {
      V head = sums[k];
      if (t + length < e.steps) {
        const Link<V> step = e.template Read<V>(t + length, b);
        head = Bootstrap(head, reaches[k], e.template OneStep<V>(t + length, b));
        sums[k] = Bootstrap(sums[k], reaches[k], step.x);
        reaches[k] *= finite(step.a);
      }
      Store(e.returns + t * e.columns + b, head);
    }
  }
  for (int k = 0; k < kCount; ++k) sums[k] = V{}, reaches[k] = Splat<V>(1);
  for (int64_t t = end - 1; t >= first; --t) {
    for (int64_t k = 0, b = left; k < kCount; ++k, b += kWidth<V>) {
      const Link<V> step = e.template Read<V>(t, b);
      sums[k] = Bootstrap(step.x, finite(step.a), sums[k]);
      reaches[k] *= finite(step.a);
      T* result = e.returns + t * e.columns + b;
      Store(result, Bootstrap(sums[k], reaches[k], Load<V>(result)));
    }
  }
}

template <typename T>
Faults RunLambdaReturn(const Operands& operands) {
  auto e = LambdaReturn<T>::From(Reader<T>(operands));
  if (e.columns == 0) return 0;
  e.faults = FaultOfDiscounts<true>(e.pcontinues, e.steps * e.columns);
  if (!e.n || *e.n >= e.steps) return e.faults | Scan<T>(operands, e, true, 0.4);
  if (!(*e.n >= 1)) {
    Fill(e.returns, e.steps * e.columns, kNaN<T>);
    return e.faults;
  }
  const int64_t length = static_cast<int64_t>(*e.n) - 1, height = length > 0 ? length : 1;
  const auto body = [=](int64_t begin, int64_t end) {
    for (int64_t first = begin * height; first < end * height; first += height) {
      // Wide rows are read in long stretches, since a column's entries fight for a place in the
      // cache.
      constexpr int kCount = 32, kStretch = kCount * kWidth<Widest<T>>;
      int64_t left = 0;
      for (; length > 0 && left + kStretch <= e.columns; left += kStretch) {
        ScanWindows<Widest<T>, kCount>(e, first, length, left);
      }
      ForLanes<Widest<T>>(left, e.columns, [&](auto lanes, int64_t b) {
        using V = decltype(lanes);
        length > 0 ? ScanWindows<V, 1>(e, first, length, b)
                   : Store(e.returns + first * e.columns + b, e.template OneStep<V>(first, b));
      });
    }
    return Faults{0};
  };
  return e.faults |
         ParallelFor(operands, (e.steps + height - 1) / height, height * e.columns, body);
}

template <typename T>
Faults RunRetraceTarget(const Operands& operands) {
  const auto e = Retrace<T>::From(Reader<T>(operands));
  if (e.columns == 0) return 0;
  const Faults faults = WithWidth<Widest<T>>(e.count, [&](auto lanes) {
    using V = decltype(lanes);
    const double nanoseconds = e.columns * (4 + 0.2 * e.count);
    return ParallelFor(operands, e.steps, nanoseconds, [e](int64_t begin, int64_t end) {
      Faults faults = 0;
      for (int64_t t = begin; t < end; ++t) {
        for (int64_t b = 0; b < e.columns; ++b) {
          const int64_t row = (t * e.columns + b) * e.count;
          faults |= e.Prepare(t, b, SumRow<V>(e.count, [&](int64_t j) {
                                const V p = Load<V>(e.target_policy + row + j);
                                const V term = Weighted(p, Load<V>(e.q_values + row + j));
                                return p < 0 ? Splat<V>(kNaN<T>) : term;
                              }));
        }
      }
      return faults;
    });
  });
  return faults | Scan<T>(operands, e, true, 0.25);
}

template <typename T>
Faults RunBackwardSweep(const Operands& operands) {
  Reader<T> r(operands);
  const int64_t steps = r.Size('T'), columns = r.Size('B'), count = r.Size('A');
  const T* old = r.Reals();
  const Actions actions = r.Indices();
  const T *rewards = r.Reals(), *pcontinues = r.Reals();
  const uint8_t* truncated = r.Flags();
  const T* next_values = r.Reals();
  T *swept = r.Output(), *errors = r.Output();
  if (columns * count > 0) std::memcpy(swept, old, (steps + 1) * columns * count * sizeof(T));
  if (steps == 0) return 0;
  return WithWidth<Widest<T>>(count, [&](auto lanes) {
    const auto body = [=](int64_t begin, int64_t end) {
      Faults faults = 0;
      for (int64_t t = steps - 1; t >= 0; --t) {
        for (int64_t i = t * columns + begin; i < t * columns + end; ++i) {
          T* row = swept + i * count;
          const int64_t action = actions[i];
          if (!InRange(action, count)) {
            Fill(row, count, errors[i] = kNaN<T>);
            faults |= kBadIndex;
            continue;
          }
          const T* later = row + columns * count;
          const int64_t best = GreedyAction<decltype(lanes)>(later, nullptr, count);
          const T value = best < 0 ? kNaN<T> : later[best];
          const bool limit = truncated && truncated[i];
          const T target = Bootstrap(rewards[i], pcontinues[i], limit ? next_values[i] : value);
          errors[i] = __builtin_fabs(target - row[action]);
          row[action] = target;
        }
      }
      return faults;
    };
    return ParallelFor(operands, columns, steps * (6 + 0.2 * count), body, 16, 1);
  });
}

}  // namespace
}  // namespace rlops

#endif  // RLOPS_CC_KERNELS_CPU_RETURNS_H_
