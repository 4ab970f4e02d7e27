// PPO's clipped surrogate, with GRPO's penalty towards a reference policy, and their diagnostics.
#ifndef RLOPS_CC_KERNELS_CPU_SURROGATE_H_
#define RLOPS_CC_KERNELS_CPU_SURROGATE_H_

#include "rlops/cc/kernels/cpu/loops.h"

namespace rlops {
namespace {

// As K3_EXACT_UP_TO in rlops/_core/maths/limits.py, and e to that power less 1.
constexpr double kK3ExactUpTo = 20, kK3LastSlope = 485165194.4097903;

template <typename V>
V UpToTangent(V log_ratio) {
  const V limit = Splat<V>(kK3ExactUpTo);
  return limit < log_ratio ? limit : log_ratio;
}

// ρ − 1 − log ρ from log ρ, and its tangent beyond the limit.
template <typename V, typename T = Scalar<V>>
V K3(V log_ratio) {
  const V exact = UpToTangent(log_ratio);
  const V excess = log_ratio > T(kK3ExactUpTo) ? log_ratio - T(kK3ExactUpTo) : V{};
  return ExpAboveTangent(exact) + T(kK3LastSlope) * excess;
}

// As _EXP_SPLIT there, and e to that power, which a factor takes over where eˣ alone would
// overflow.
constexpr double kExpSplit = 64, kExpOfSplit = 6.235149080811617e27;

// What the loss and the diagnostics both read.
template <typename T>
struct Ratios {
  const T *log_probs, *old_log_probs;
  T low, high;  // The clip range of log ρ.
  const uint8_t* mask;
  const T* ref_log_probs;

  static Ratios From(const T* log_probs, const T* old_log_probs, Reader<T>& r) {
    const T below = *r.Reals(), *above = r.Reals();
    const T low = __builtin_log1p(-AtMost(below, T(1)));
    const T high = __builtin_log1p(above ? *above : below);
    return {log_probs, old_log_probs, low, high, r.Flags(), r.Reals()};
  }
  template <typename V>
  V Masked(int64_t i, V x) const {
    return Selected(mask, i, x);
  }
  template <typename V>
  V LogRatio(int64_t i) const {
    return Masked(i, Load<V>(log_probs + i) - Load<V>(old_log_probs + i));
  }
  template <typename V>
  V LogRatioOfReference(int64_t i) const {
    return Masked(i, Load<V>(ref_log_probs + i) - Load<V>(log_probs + i));
  }
};

// `count` vectors of tokens, `stride` apart from `first`, whose advantages are `advantage_stride`
// apart from `advantages`.
template <typename T>
struct Run {
  int64_t first, stride, count;
  const T* advantages;
  int64_t advantage_stride;
};

constexpr int64_t kLongestRun = 32;

// Each part of the formula is a pass over a run. As one loop, a token's chain of operations would
// be too long for the processor to overlap with the next one's.
template <typename T>
struct Surrogate {
  Broadcast<T> advantages;
  Ratios<T> ratios;
  T kl_cost, dual_limit;

  static Surrogate From(Reader<T>& r) {
    const T *log_probs = r.Reals(), *old_log_probs = r.Reals();
    const Broadcast<T> advantages = r.Broadcasting('B');
    const auto ratios = Ratios<T>::From(log_probs, old_log_probs, r);
    const T *kl_cost = r.Reals(), *dual_clip = r.Reals();
    return {advantages, ratios, ratios.ref_log_probs && kl_cost ? *kl_cost : T(0),
            dual_clip ? T(__builtin_log(*dual_clip)) : kInfinity<T>};
  }

  // Writes each token's loss, or with kSlope its derivative by the log-probability.
  template <bool kSlope, typename V>
  void Find(Run<T> run, V* results) const {
    // Clip passes over a NaN limit, which is how a bad one arrives under XLA.
    const bool is_sound =
        ratios.low == ratios.low && ratios.high == ratios.high && dual_limit == dual_limit;
    const T sign = is_sound ? -1 : kNaN<T>;
    V powers[kLongestRun];
    for (int64_t k = 0, i = run.first; k < run.count; ++k, i += run.stride) {
      const V x = ratios.template LogRatio<V>(i);
      const V gain = ratios.Masked(i, sign * Load<V>(run.advantages + k * run.advantage_stride));
      // Clipping before the exponential keeps an overflow out of the gradient.
      const V lowest = gain > 0 ? Splat<V>(ratios.low) : Splat<V>(-kInfinity<T>);
      const V highest = gain > 0 ? Splat<V>(dual_limit) : (gain == 0 ? V{} : Splat<V>(ratios.high));
      const V worse = Clip(x, lowest, highest);
      const auto is_large = worse > T(kExpSplit);
      powers[k] = worse - (is_large ? Splat<V>(kExpSplit) : V{});
      results[k] = is_large ? gain * T(kExpOfSplit) : gain;
      if constexpr (kSlope) {
        // A clipped token has no slope, unless its loss is NaN.
        const auto is_clipped = (x < lowest) | (x > highest);
        powers[k] = is_clipped ? V{} : powers[k];
        results[k] = is_clipped ? (gain == gain ? V{} : gain) : results[k];
      }
    }
    for (int64_t k = 0; k < run.count; ++k)
      results[k] = MultiplyAdd(results[k], Exp(powers[k]), V{});
    if (kl_cost == 0) return;
    for (int64_t k = 0, i = run.first; k < run.count; ++k, i += run.stride) {
      powers[k] = ratios.template LogRatioOfReference<V>(i);
    }
    for (int64_t k = 0; k < run.count; ++k) {
      powers[k] = kSlope ? -Expm1(UpToTangent(powers[k])) : K3(powers[k]);
    }
    for (int64_t k = 0, i = run.first; k < run.count; ++k, i += run.stride) {
      results[k] += ratios.Masked(i, kl_cost * powers[k]);
    }
  }
  template <typename V>
  V Gradient(int64_t i, V slope, V upstream) const {
    return ratios.Masked(i, UnlessUnused(upstream, Weighted(slope, upstream)));
  }
  double Nanoseconds() const { return kl_cost != 0 ? 2 : 1; }
};

// Calls body(V{}, run) to cover B tokens.
template <typename T, typename Body>
Faults ForRuns(const Operands& operands, const Surrogate<T>& s, Body body) {
  using V = Widest<T>;
  const auto piece = [=](int64_t begin, int64_t end) {
    while (begin + kWidth<V> <= end) {
      const int64_t count = AtMost((end - begin) / kWidth<V>, kLongestRun);
      body(V{}, Run<T>{begin, kWidth<V>, count, s.advantages.data + begin, kWidth<V>});
      begin += count * kWidth<V>;
    }
    body(T{}, Run<T>{begin, 1, end - begin, s.advantages.data + begin, 1});
    return Faults{0};
  };
  return ParallelFor(operands, operands.Size('B'), s.Nanoseconds(), piece, 64);
}

template <typename T>
Faults RunSurrogate(const Operands& operands) {
  Reader<T> r(operands);
  const auto s = Surrogate<T>::From(r);
  T* losses = r.Output();
  return ForRuns(operands, s, [=](auto lanes, Run<T> run) {
    decltype(lanes) found[kLongestRun];
    s.template Find<false>(run, found);
    for (int64_t k = 0; k < run.count; ++k) Store(losses + run.first + k * run.stride, found[k]);
  });
}

template <typename T>
Faults RunSurrogateGrad(const Operands& operands) {
  Reader<T> r(operands);
  const T* upstream = r.Reals();
  const auto s = Surrogate<T>::From(r);
  T* d_log_probs = r.Output();
  return ForRuns(operands, s, [=](auto lanes, Run<T> run) {
    decltype(lanes) slopes[kLongestRun];
    s.template Find<true>(run, slopes);
    for (int64_t k = 0, i = run.first; k < run.count; ++k, i += run.stride) {
      Store(d_log_probs + i, s.Gradient(i, slopes[k], Load<decltype(lanes)>(upstream + i)));
    }
  });
}

// Sequences are taken in tiles of kLongestRun steps by this many columns, which threads share out.
constexpr int64_t kTileColumns = 256;

inline int64_t CountParts(int64_t size, int64_t part) { return (size + part - 1) / part; }

// The steps of [T, B] tokens from t on, of the sequences from b on.
template <typename T>
Run<T> RunOfSteps(const Surrogate<T>& s, int64_t steps, int64_t t, int64_t b) {
  const int64_t batch = s.advantages.columns, stride = s.advantages.rank == 2 ? batch : 0;
  return {t * batch + b, batch, AtMost(steps - t, kLongestRun), s.advantages.data + t * stride + b,
          stride};
}

// Calls body(V{}, run, the run's number in its sequence, b) to cover [T, B] tokens.
template <typename T, typename Body>
void ForTiles(const Operands& operands, const Surrogate<T>& s, Body body) {
  const int64_t steps = operands.Size('T'), batch = operands.Size('B');
  const int64_t across = CountParts(batch, kTileColumns);
  const auto piece = [=](int64_t begin, int64_t end) {
    for (int64_t tile = begin; tile < end; ++tile) {
      const int64_t down = tile / across, left = tile % across * kTileColumns;
      ForLanes<Widest<T>>(left, AtMost(left + kTileColumns, batch), [&](auto lanes, int64_t b) {
        body(lanes, RunOfSteps(s, steps, down * kLongestRun, b), down, b);
      });
    }
    return Faults{0};
  };
  const double tokens = AtMost(steps, kLongestRun) * AtMost(batch, kTileColumns);
  ParallelFor(operands, CountParts(steps, kLongestRun) * across, tokens * s.Nanoseconds(), piece);
}

// Writes each sequence's number of tokens, and 1 for none so that it can divide.
template <typename T>
void CountTokens(const uint8_t* mask, int64_t steps, int64_t batch, T* lengths) {
  ForLanes<Widest<T>>(0, batch, [&](auto lanes, int64_t b) {
    using V = decltype(lanes);
    constexpr int64_t kMost = 1 << 24;  // Far below what a lane of integers holds.
    V total = Splat<V>(mask ? 0 : steps);
    for (int64_t first = 0; mask && first < steps; first += kMost) {
      Ints<V> count{};
      for (int64_t t = first; t < AtMost(first + kMost, steps); ++t) {
        count += LoadFlags<V>(mask + t * batch + b) & 1;
      }
      total += Convert<V>(count);
    }
    Store(lengths + b, total < 1 ? Splat<V>(1) : total);
  });
}

template <typename T>
Faults RunSequenceSurrogate(const Operands& operands) {
  Reader<T> r(operands);
  const auto s = Surrogate<T>::From(r);
  const int64_t steps = r.Size('T'), batch = r.Size('B'), runs = CountParts(steps, kLongestRun);
  T* losses = r.Output();
  const Scratch<T> memory((runs + 1) * batch);
  if (!memory) return kOutOfMemory;
  T *lengths = memory, *sums = lengths + batch;
  CountTokens(s.ratios.mask, steps, batch, lengths);
  ForTiles(operands, s, [=](auto lanes, Run<T> run, int64_t down, int64_t b) {
    decltype(lanes) found[kLongestRun], sum{};
    s.template Find<false>(run, found);
    for (int64_t k = 0; k < run.count; ++k) sum += found[k];
    Store(sums + down * batch + b, sum);
  });
  for (int64_t b = 0; b < batch; ++b) {
    // In float64, so that a long sequence does not lose its late terms in rounding.
    double mean = 0;
    for (int64_t down = 0; down < runs; ++down) mean += sums[down * batch + b];
    losses[b] = mean / lengths[b];
    if (__builtin_isfinite(losses[b])) continue;
    // A sum may overflow where its mean does not.
    mean = 0;
    for (int64_t t = 0; t < steps; t += kLongestRun) {
      T found[kLongestRun];
      const Run<T> run = RunOfSteps(s, steps, t, b);
      s.template Find<false>(run, found);
      for (int64_t k = 0; k < run.count; ++k) mean += found[k] / lengths[b];
    }
    losses[b] = mean;
  }
  return 0;
}

template <typename T>
Faults RunSequenceSurrogateGrad(const Operands& operands) {
  Reader<T> r(operands);
  const T* upstream = r.Reals();
  const auto s = Surrogate<T>::From(r);
  T* d_log_probs = r.Output();
  const Scratch<T> memory(r.Size('B'));
  if (!memory) return kOutOfMemory;
  T* lengths = memory;
  CountTokens(s.ratios.mask, r.Size('T'), r.Size('B'), lengths);
  ForTiles(operands, s, [=](auto lanes, Run<T> run, int64_t, int64_t b) {
    using V = decltype(lanes);
    V slopes[kLongestRun];
    s.template Find<true>(run, slopes);
    const V weight = Load<V>(upstream + b) / Load<V>(lengths + b);
    for (int64_t k = 0, i = run.first; k < run.count; ++k, i += run.stride) {
      Store(d_log_probs + i, s.Gradient(i, slopes[k], weight));
    }
  });
  return 0;
}

template <typename T>
Faults RunRatioStatistics(const Operands& operands) {
  Reader<T> r(operands);
  const T *log_probs = r.Reals(), *old_log_probs = r.Reals();
  const auto given = Ratios<T>::From(log_probs, old_log_probs, r);
  T *ratios = r.Output(), *clipped = r.Output(), *approx_kl = r.Output(), *ref_kl = r.Output();
  return ForElements<T>(operands, r.Size('B'), 2, [=](auto lanes, int64_t i) {
    using V = decltype(lanes);
    const V x = given.template LogRatio<V>(i), one = Splat<V>(1);
    Store(ratios + i, Exp(x));
    Store(clipped + i, x < given.low ? one : (x > given.high ? one : V{}));
    Store(approx_kl + i, ExpAboveTangent(x));
    Store(ref_kl + i, given.ref_log_probs ? K3(given.template LogRatioOfReference<V>(i)) : V{});
  });
}

}  // namespace
}  // namespace rlops

#endif  // RLOPS_CC_KERNELS_CPU_SURROGATE_H_
