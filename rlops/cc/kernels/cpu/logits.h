// Log-probabilities, entropies and divergences of rows of logits. A row is read from memory once,
// and again from the cache after its maximum is known. A gradient works the softmax out anew, which
// is cheaper than storing it.
#ifndef RLOPS_CC_KERNELS_CPU_LOGITS_H_
#define RLOPS_CC_KERNELS_CPU_LOGITS_H_

#include "rlops/cc/kernels/common/logits.h"
#include "rlops/cc/kernels/cpu/functions.h"
#include "rlops/cc/kernels/cpu/row_groups.h"

namespace rlops {
namespace {

// Rows less their largest entry, times a scale. The softmax is exp of that over its sum.
template <typename Group, typename V = typename Group::Lanes, typename T = Scalar<V>>
struct Shifted {
  const T* entries;
  V most, scale;

  Shifted(Group& group, const T* logits, const uint8_t* legal, const T* temperatures = nullptr)
      : entries(group.Read(logits, legal)),
        most(group.Largest(entries)),
        scale(temperatures ? 1 / group.Get(temperatures) : Splat<V>(1)) {}

  V operator[](int64_t j) const { return (Load<V>(entries + j) - most) * scale; }

  // Σ exp(s), and Σ other(j, exp(s)). Keeps each exp(s) in `weights` unless that is null.
  template <typename Other>
  Pair<V> Sums(const Group& group, T* weights, Other other) const {
    return group.Sums([&](int64_t j) {
      const V weight = Exp((*this)[j]);
      if (weights) Store(weights + j, weight);
      return Pair<V>{weight, other(j, weight)};
    });
  }
  V Total(const Group& group, T* weights = nullptr) const {
    return Sums(group, weights, [](int64_t, V) { return V{}; }).first;
  }
  Pair<V> TotalAndMoment(const Group& group, T* weights = nullptr) const {
    return Sums(group, weights, [&](int64_t j, V w) { return w * AboveMinusInfinity((*this)[j]); });
  }
};

template <typename T>
Faults RunLogProbEntropy(const Operands& operands) {
  Reader<T> r(operands);
  const auto p = Policy<T>::From(r);
  T *log_probs = r.Output(), *entropies = r.Output();
  const bool with_entropy = operands.flag && p.count > 0;
  return ForRowGroups<T>(operands, 0.7, 1, [=](auto group) {
    using V = typename decltype(group)::Lanes;
    V most{}, scale{}, log_total{}, log_prob{}, entropy{};
    if (group.kHeight > 1 || p.IsUsed(group.first)) {
      const Shifted shifted(group, p.logits, p.legal, p.temperatures);
      const auto [total, moment] =
          with_entropy ? shifted.TotalAndMoment(group) : Pair<V>{shifted.Total(group)};
      most = shifted.most, scale = shifted.scale, log_total = Log(total);
      if (with_entropy) entropy = log_total - moment / total;
    }
    Faults faults = 0;
    if (p.actions.data) {
      const V taken = group.OfEach([&](int64_t i) {
        const Faults fault = p.IsUsed(i) ? p.FaultOfAction(i) : 0;
        faults |= fault;
        return fault || !p.IsUsed(i) ? kNaN<T> : p.logits[i * p.count + p.actions[i]];
      });
      log_prob = (taken - most) * scale - log_total;
    }
    group.Put(log_probs, log_prob);
    group.Put(entropies, entropy);
    T log_totals[kWidth<V>];
    Store(log_totals, log_total);
    for (int64_t i = group.first; (p.used || p.legal) && i < group.first + group.kHeight; ++i) {
      if (!p.IsUsed(i)) log_probs[i] = entropies[i] = 0;
      const bool is_sound = p.count > 0 && log_totals[i - group.first] >= 0;
      if (p.IsUsed(i) && !is_sound) faults |= p.Row(i).FaultOfMask(p.count);
    }
    return faults;
  });
}

template <typename T>
Faults RunLogProbEntropyGrad(const Operands& operands) {
  Reader<T> r(operands);
  const T *d_log_probs = r.Reals(), *d_entropies = r.Reals();
  const auto p = Policy<T>::From(r);
  T *d_logits = r.Output(), *d_temperatures = r.Output();
  const bool with_entropy = operands.flag;
  return ForRowGroups<T>(operands, 0.8, 2, [=](auto group) {
    using V = typename decltype(group)::Lanes;
    if (group.kHeight > 1 || p.IsUsed(group.first)) {
      const Shifted shifted(group, p.logits, p.legal, p.temperatures);
      T* weights = group.Room();
      const auto [total, moment] = with_entropy ? shifted.TotalAndMoment(group, weights)
                                                : Pair<V>{shifted.Total(group, weights)};
      // With π the softmax and s̄ the mean of s under it, the gradient by the shifted logit s_j is
      // d_log_prob·(δ_ja − π_j) − d_entropy·π_j·(s_j − s̄).
      const V mean = moment / total, share = -shifted.scale / total;
      const V d_log_prob = p.actions.data ? group.Get(d_log_probs) : V{};
      const V d_entropy = with_entropy ? group.Get(d_entropies) : V{};
      const V by_weight = d_log_prob * share, by_moment = d_entropy * share;
      const V upstream = d_log_prob == 0 ? d_entropy : d_log_prob;
      group.Write(d_logits, p.legal, [&](int64_t j) {
        V factor = by_weight;
        if (with_entropy) factor += by_moment * (AboveMinusInfinity(shifted[j]) - mean);
        return UnlessUnused(upstream, Load<V>(weights + j) * factor);
      });
      group.Put(d_temperatures, p.temperatures ? shifted.most : V{});
    }
    Faults faults = 0;
    if (!(p.actions.data || p.used || p.temperatures)) return faults;
    for (int64_t i = group.first; i < group.first + group.kHeight; ++i) {
      T* d_row = d_logits + i * p.count;
      const Faults fault = p.IsUsed(i) ? p.FaultOfAction(i) : 0;
      faults |= fault;
      if (fault || !p.IsUsed(i)) {
        Fill(d_row, p.count, fault ? kNaN<T> : T(0));
        d_temperatures[i] = fault && p.temperatures ? kNaN<T> : 0;
        continue;
      }
      if (p.actions.data) d_row[p.actions[i]] += d_log_probs[i] * p.InverseTemperature(i);
      if (!p.temperatures) continue;
      const T most = d_temperatures[i];
      d_temperatures[i] = -p.InverseTemperature(i) * WithWidth<V>(p.count, [&](auto lanes) {
        using W = decltype(lanes);
        return SumPairs<W>(
                   p.count,
                   [&](int64_t j) {
                     const W s = p.Row(i).template At<W>(j) - most;
                     return Pair<W>{s == -kInfinity<T> ? W{} : Weighted(Load<W>(d_row + j), s)};
                   })
            .first;
      });
    }
    return faults;
  });
}

template <typename T>
Faults RunKl(const Operands& operands) {
  Reader<T> r(operands);
  const auto pair = PolicyPair<T>::From(r);
  T* divergences = r.Output();
  return ForRowGroups<T>(operands, 0.8, 2, [=](auto group) {
    using V = typename decltype(group)::Lanes;
    const Shifted p(group, pair.p, pair.legal), q(group, pair.q, pair.legal);
    const auto [total, gap] =
        p.Sums(group, nullptr, [&](int64_t j, V weight) { return Weighted(weight, p[j] - q[j]); });
    group.Put(divergences, pair.count > 0 ? gap / total - Log(total / q.Total(group)) : V{});
    Faults faults = 0;
    for (int64_t i = group.first; pair.legal && i < group.first + group.kHeight; ++i) {
      const bool is_sound = pair.count > 0 && divergences[i] == divergences[i];
      if (!is_sound) faults |= pair.Row(pair.p, i).FaultOfMask(pair.count);
    }
    return faults;
  });
}

// By p's logits: π_j·(s_j − t_j − the mean of that under π), for shifted logits s and t.
template <typename T>
Faults RunKlFirstGrad(const Operands& operands) {
  Reader<T> r(operands);
  const T* upstream = r.Reals();
  const auto pair = PolicyPair<T>::From(r);
  T* d_logits = r.Output();
  return ForRowGroups<T>(operands, 0.8, 3, [=](auto group) {
    using V = typename decltype(group)::Lanes;
    const Shifted p(group, pair.p, pair.legal), q(group, pair.q, pair.legal);
    T* weights = group.Room();
    const auto [total, gap] = p.Sums(group, weights, [&](int64_t j, V weight) {
      // A NaN of q's spoils its normaliser, even where p has no mass.
      return q[j] != q[j] ? q[j] : Weighted(weight, p[j] - q[j]);
    });
    const V weight = group.Get(upstream), mean = gap / total, scale = weight / total;
    group.Write(d_logits, pair.legal, [&](int64_t j) {
      return UnlessUnused(weight, Weighted(Load<V>(weights + j), (p[j] - q[j] - mean) * scale));
    });
    return Faults{0};
  });
}

// By q's logits: the difference of the two softmaxes.
template <typename T>
Faults RunKlSecondGrad(const Operands& operands) {
  Reader<T> r(operands);
  const T* upstream = r.Reals();
  const auto pair = PolicyPair<T>::From(r);
  T* d_logits = r.Output();
  return ForRowGroups<T>(operands, 1, 4, [=](auto group) {
    using V = typename decltype(group)::Lanes;
    const Shifted p(group, pair.p, pair.legal), q(group, pair.q, pair.legal);
    T *p_weights = group.Room(), *q_weights = group.Room();
    const V weight = group.Get(upstream);
    const V p_scale = weight / p.Total(group, p_weights);
    const V q_scale = weight / q.Total(group, q_weights);
    group.Write(d_logits, pair.legal, [&](int64_t j) {
      return UnlessUnused(weight,
                          Load<V>(q_weights + j) * q_scale - Load<V>(p_weights + j) * p_scale);
    });
    return Faults{0};
  });
}

// −Σ labels·log softmax(logits); −inf logits may have label 0.
template <typename T>
Faults RunCrossEntropy(const Operands& operands) {
  Reader<T> r(operands);
  const T *logits = r.Reals(), *all_labels = r.Reals();
  T* losses = r.Output();
  return ForRowGroups<T>(operands, 0.8, 2, [=](auto group) {
    using V = typename decltype(group)::Lanes;
    const Shifted shifted(group, logits, nullptr);
    const T* labels = group.Read(all_labels);
    const V log_total = Log(shifted.Total(group));
    const auto term = [&](int64_t j) {
      return Pair<V>{Weighted(Load<V>(labels + j), log_total - shifted[j])};
    };
    group.Put(losses, group.Sums(term).first);
    return Faults{0};
  });
}

template <typename T>
Faults RunCrossEntropyGrad(const Operands& operands) {
  Reader<T> r(operands);
  const T *upstream = r.Reals(), *logits = r.Reals(), *all_labels = r.Reals();
  T* d_logits = r.Output();
  return ForRowGroups<T>(operands, 0.7, 3, [=](auto group) {
    using V = typename decltype(group)::Lanes;
    const Shifted shifted(group, logits, nullptr);
    const T* labels = group.Read(all_labels);
    T* weights = group.Room();
    const auto [total, mass] =
        shifted.Sums(group, weights, [&](int64_t j, V) { return Load<V>(labels + j); });
    const V scale = mass / total, weight = group.Get(upstream);
    group.Write(d_logits, nullptr, [&](int64_t j) {
      return Weighted(weight, Load<V>(weights + j) * scale - Load<V>(labels + j));
    });
    return Faults{0};
  });
}

}  // namespace
}  // namespace rlops

#endif  // RLOPS_CC_KERNELS_CPU_LOGITS_H_
