// One-step targets and losses over B rows of A action values: O(B·A), and O(B) for the loss.
#ifndef RLOPS_CC_KERNELS_CPU_TD_H_
#define RLOPS_CC_KERNELS_CPU_TD_H_

#include "rlops/cc/kernels/cpu/greedy.h"

namespace rlops {
namespace {

// Turns next values into targets. In vectors, since a branch on the end of an episode cannot be
// predicted.
template <bool kPadded, typename T>
Faults BootstrapInPlace(const T* rewards, const T* pcontinues, int64_t begin, int64_t end,
                        T* values) {
  ForLanes<Widest<T>>(begin, end, [&](auto lanes, int64_t i) {
    using V = decltype(lanes);
    const V pcontinue = LoadDiscount<V, kPadded>(pcontinues + i);
    Store(values + i, Bootstrap(Load<V>(rewards + i), pcontinue, Load<V>(values + i)));
  });
  return FaultOfDiscounts<kPadded>(pcontinues + begin, end - begin);
}

template <typename T>
Faults RunGreedyTarget(const Operands& operands) {
  Reader<T> r(operands);
  const int64_t count = r.Size('A');
  const T *rewards = r.Reals(), *pcontinues = r.Reals(), *values = r.Reals(), *given = r.Reals();
  const T* selector = given ? given : values;
  const uint8_t* legal = r.Flags();
  T* targets = r.Output();
  int32_t* chosen = r.template Output<int32_t>();
  return ParallelFor(operands, r.Size('B'), 1.5 + 0.12 * count, [=](int64_t begin, int64_t end) {
    Faults faults = 0;
    GreedyActions(selector + begin * count, legal ? legal + begin * count : nullptr, end - begin,
                  count, chosen + begin);
    for (int64_t i = begin; i < end; ++i) {
      if (InRange(chosen[i], count)) {
        targets[i] = values[i * count + chosen[i]];
        continue;
      }
      if (legal && chosen[i] == count && pcontinues[i] != 0) faults |= kNoLegalAction;
      targets[i] = kNaN<T>;
      chosen[i] = 0;
    }
    return faults | BootstrapInPlace<false>(rewards, pcontinues, begin, end, targets);
  });
}

template <typename T>
Faults RunActionTarget(const Operands& operands) {
  Reader<T> r(operands);
  const int64_t count = r.Size('A');
  const T *rewards = r.Reals(), *pcontinues = r.Reals(), *values = r.Reals();
  const Actions actions = r.Indices();
  T* targets = r.Output();
  return ParallelFor(operands, r.Size('B'), 1.5, [=](int64_t begin, int64_t end) {
    bool all_good = true;
    for (int64_t i = begin; i < end; ++i) {
      const bool good = InRange(actions[i], count);
      targets[i] = good ? values[i * count + actions[i]] : 0;
      all_good &= good;
    }
    const Faults faults = BootstrapInPlace<true>(rewards, pcontinues, begin, end, targets);
    // A bad action spoils its row even where the episode has ended.
    for (int64_t i = begin; !all_good && i < end; ++i) {
      if (!InRange(actions[i], count)) targets[i] = kNaN<T>;
    }
    return faults | (all_good ? 0 : kBadIndex);
  });
}

// With no `pcontinues`, the rewards are the whole target.
template <typename T>
struct Transitions {
  const T *values, *rewards, *huber_delta, *pcontinues, *next_values;

  static Transitions From(Reader<T>& r) {
    return {r.Reals(), r.Reals(), r.Reals(), r.Reals(), r.Reals()};
  }
  template <typename V>
  V Target(int64_t i) const {
    const V reward = Load<V>(rewards + i);
    if (!pcontinues) return reward;
    return Bootstrap(reward, LoadDiscount<V, true>(pcontinues + i), Load<V>(next_values + i));
  }
};

template <typename T>
Faults RunTdLoss(const Operands& operands) {
  Reader<T> r(operands);
  const auto td = Transitions<T>::From(r);
  T *losses = r.Output(), *errors = r.Output(), *targets = r.Output();
  const auto piece = [=](int64_t begin, int64_t end) {
    ForLanes<Widest<T>>(begin, end, [&](auto lanes, int64_t i) {
      using V = decltype(lanes);
      const V target = td.template Target<V>(i), error = target - Load<V>(td.values + i);
      Store(losses + i, Huber(error, td.huber_delta));
      Store(errors + i, error);
      Store(targets + i, target);
    });
    return td.pcontinues ? FaultOfDiscounts<true>(td.pcontinues + begin, end - begin) : 0;
  };
  return ParallelFor(operands, r.Size('B'), 0.4, piece, 64);
}

template <typename T>
Faults RunTdLossGrad(const Operands& operands) {
  Reader<T> r(operands);
  const T *d_losses = r.Reals(), *d_errors = r.Reals();
  r.Reals();  // The target is held fixed.
  const auto td = Transitions<T>::From(r);
  T* d_values = r.Output();
  return ForElements<T>(operands, r.Size('B'), 0.4, [=](auto lanes, int64_t i) {
    using V = decltype(lanes);
    const V slope = HuberSlope(td.template Target<V>(i) - Load<V>(td.values + i), td.huber_delta);
    Store(d_values + i, -(Weighted(Load<V>(d_losses + i), slope) + Load<V>(d_errors + i)));
  });
}

template <typename T>
struct TdError {
  int64_t count;
  const T *values, *targets;
  Actions actions;
  const T* huber_delta;

  static TdError From(Reader<T>& r) {
    return {r.Size('A'), r.Reals(), r.Reals(), r.Indices(), r.Reals()};
  }
  T At(int64_t i, int64_t action) const { return targets[i] - values[i * count + action]; }
};

template <typename T>
Faults RunActionTdLoss(const Operands& operands) {
  Reader<T> r(operands);
  const auto td = TdError<T>::From(r);
  T *losses = r.Output(), *errors = r.Output();
  return ParallelFor(operands, r.Size('B'), 1.5, [=](int64_t begin, int64_t end) {
    Faults faults = 0;
    for (int64_t i = begin; i < end; ++i) {
      const int64_t action = td.actions[i];
      const bool good = InRange(action, td.count);
      const T error = errors[i] = good ? td.At(i, action) : kNaN<T>;
      losses[i] = Huber(error, td.huber_delta);
      if (!good) faults |= kBadIndex;
    }
    return faults;
  });
}

template <typename T>
Faults RunActionTdLossGrad(const Operands& operands) {
  Reader<T> r(operands);
  const T *d_losses = r.Reals(), *d_errors = r.Reals();
  const auto td = TdError<T>::From(r);
  T *d_values = r.Output(), *d_targets = r.Output();
  return ParallelFor(operands, r.Size('B'), 1.5 + 0.1 * td.count, [=](int64_t begin, int64_t end) {
    Faults faults = 0;
    Fill(d_values + begin * td.count, (end - begin) * td.count, T(0));
    for (int64_t i = begin; i < end; ++i) {
      const int64_t action = td.actions[i];
      if (!InRange(action, td.count)) {
        Fill(d_values + i * td.count, td.count, d_targets[i] = kNaN<T>);
        faults |= kBadIndex;
        continue;
      }
      const T slope =
          Weighted(d_losses[i], HuberSlope(td.At(i, action), td.huber_delta)) + d_errors[i];
      d_targets[i] = slope;
      d_values[i * td.count + action] = -slope;
    }
    return faults;
  });
}

}  // namespace
}  // namespace rlops

#endif  // RLOPS_CC_KERNELS_CPU_TD_H_
