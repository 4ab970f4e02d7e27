// The estimators that are y[t] = x[t] + a[t]·y[t+1] over [T, B], for any scan to drive.
//
// A scan starts each column from Initial(b). For each t it calls Read(t, b), which gives x and a,
// forms y = Bootstrap(x, a, later), and calls Write(t, b, step, y, later).
#ifndef RLOPS_CC_KERNELS_COMMON_ESTIMATORS_H_
#define RLOPS_CC_KERNELS_COMMON_ESTIMATORS_H_

#include "rlops/cc/kernels/common/element.h"
#include "rlops/cc/kernels/common/operands.h"

namespace rlops {

template <typename V>
struct Link {
  V x, a;
};

// How much of the next step's sum a step takes: γ·λ, and nothing at a time limit.
template <typename V>
RLOPS_INLINE V Carry(V pcontinue, V lambda, const uint8_t* truncated, int64_t i) {
  const V carry = Weighted(pcontinue, lambda);
  if (!truncated) return carry;
  return LoadFlags<V>(truncated + i) ? V{} : carry;
}

template <typename T>
struct Recurrence {
  int64_t steps, columns;
  const T *x, *a, *initial;
  T* y;

  RLOPS_INLINE static Recurrence From(Reader<T> r) {
    return {r.Size('T'), r.Size('B'), r.Reals(), r.Reals(), r.Reals(), r.Output()};
  }
  template <typename V>
  RLOPS_INLINE V Initial(int64_t b) const {
    return Load<V>(initial + b);
  }
  template <typename V>
  RLOPS_INLINE Link<V> Read(int64_t t, int64_t b) const {
    return {Load<V>(x + t * columns + b), Load<V>(a + t * columns + b)};
  }
  template <typename V>
  RLOPS_INLINE void Write(int64_t t, int64_t b, Link<V>, V sum, V) const {
    Store(y + t * columns + b, sum);
  }
};

// The base of estimators whose sum ends with the last step.
struct StartsFromZero {
  template <typename V>
  RLOPS_INLINE V Initial(int64_t) const {
    return V{};
  }
};

template <typename T>
struct Gae : StartsFromZero {
  int64_t steps, columns;
  const T *rewards, *pcontinues, *values, *next_values;
  Broadcast<T> lambda;
  const uint8_t* truncated;
  T *advantages, *returns;

  RLOPS_INLINE static Gae From(Reader<T> r) {
    return {{},        r.Size('T'),         r.Size('B'), r.Reals(),  r.Reals(), r.Reals(),
            r.Reals(), r.Broadcasting('B'), r.Flags(),   r.Output(), r.Output()};
  }
  template <typename V>
  RLOPS_INLINE Link<V> Read(int64_t t, int64_t b) const {
    const int64_t i = t * columns + b;
    const V pcontinue = LoadDiscount<V>(pcontinues + i);
    const V target = Bootstrap(Load<V>(rewards + i), pcontinue, Load<V>(next_values + i));
    const V carry = Carry(pcontinue, lambda.template At<V>(t, b), truncated, i);
    return {target - Load<V>(values + i), t + 1 < steps ? carry : V{}};
  }
  template <typename V>
  RLOPS_INLINE void Write(int64_t t, int64_t b, Link<V>, V sum, V) const {
    const int64_t i = t * columns + b;
    Store(returns + i, sum + Load<V>(values + i));
    Store(advantages + i, sum);
  }
};

// y is vs − V.
template <typename T>
struct Vtrace : StartsFromZero {
  int64_t steps, columns;
  const T *log_rhos, *pcontinues, *rewards, *values, *bootstrap;
  Broadcast<T> lambda;
  const T *clip_rho, *clip_pg_rho;
  const uint8_t* truncated;
  const T* next_values;
  T *vs, *advantages;

  template <typename V>
  struct Step {
    V x, a, value, delta, carry, pg_rho;
  };

  RLOPS_INLINE static Vtrace From(Reader<T> r) {
    return {{},        r.Size('T'), r.Size('B'), r.Reals(),           r.Reals(),
            r.Reals(), r.Reals(),   r.Reals(),   r.Broadcasting('B'), r.Reals(),
            r.Reals(), r.Flags(),   r.Reals(),   r.Output(),          r.Output()};
  }
  template <typename V>
  RLOPS_INLINE Step<V> Read(int64_t t, int64_t b) const {
    return ReadWith(t, b, Exp(Load<V>(log_rhos + t * columns + b)));
  }
  template <typename V>
  RLOPS_INLINE Step<V> ReadWith(int64_t t, int64_t b, V rho) const {
    const int64_t i = t * columns + b;
    const bool last = t + 1 == steps;
    V following = Load<V>(last ? bootstrap + b : values + i + columns);
    if (truncated) following = LoadFlags<V>(truncated + i) ? Load<V>(next_values + i) : following;
    const V discount = LoadDiscount<V>(pcontinues + i), value = Load<V>(values + i);
    const V delta = Bootstrap(Load<V>(rewards + i), discount, following) - value;
    const V carry = last ? V{} : Carry(discount, lambda.template At<V>(t, b), truncated, i);
    const V x = Weighted(clip_rho ? AtMost(rho, Splat<V>(*clip_rho)) : rho, delta);
    const V pg_rho = clip_pg_rho ? AtMost(rho, Splat<V>(*clip_pg_rho)) : rho;
    return {x, carry * AtMost(rho, Splat<V>(1)), value, delta, carry, pg_rho};
  }
  template <typename V>
  RLOPS_INLINE void Write(int64_t t, int64_t b, const Step<V>& step, V sum, V later) const {
    const int64_t i = t * columns + b;
    Store(vs + i, step.value + sum);
    Store(advantages + i, Weighted(step.pg_rho, Bootstrap(step.delta, step.carry, later)));
  }
};

// The sums over actions come first: Prepare leaves x in `targets`, and the scan overwrites it.
template <typename T>
struct Retrace : StartsFromZero {
  int64_t steps, columns, count;
  Broadcast<T> lambda;
  const T *rewards, *pcontinues, *target_policy, *behaviour_policy, *q_values;
  Actions actions;
  const uint8_t* truncated;
  T *targets, *traces;

  RLOPS_INLINE static Retrace From(Reader<T> r) {
    return {{},          r.Size('T'), r.Size('B'), r.Size('A'), r.Broadcasting('B'),
            r.Reals(),   r.Reals(),   r.Reals(),   r.Reals(),   r.Reals(),
            r.Indices(), r.Flags(),   r.Output(),  r.Output()};
  }
  // `expected` is the mean of the next action values under the target policy, and NaN if that
  // has a negative entry.
  RLOPS_INLINE Faults Prepare(int64_t t, int64_t b, T expected) const {
    const int64_t i = t * columns + b, action = actions[i];
    if (!InRange(action, count)) {
      targets[i] = traces[i] = kNaN<T>;
      return kBadIndex;
    }
    const T weight = RetraceWeight(target_policy[i * count + action], behaviour_policy[i]);
    const T trace = traces[i] = lambda.template At<T>(t, b) * weight;
    const bool cut = t + 1 == steps || (truncated && truncated[i]);
    const T replaced = Weighted(cut ? T(0) : trace, q_values[i * count + action]);
    targets[i] = Bootstrap(rewards[i], LoadDiscount<T>(pcontinues + i), expected - replaced);
    if (targets[i] == targets[i] || pcontinues[i] == 0) return 0;
    if (IsBadDiscount(pcontinues[i])) return kBadDiscount;
    for (int64_t a = 0; a < count; ++a) {
      if (target_policy[i * count + a] < 0) return kNegativeTarget;
    }
    const bool read = !cut && target_policy[i * count + action] != 0;
    return read && behaviour_policy[i] < 0 ? kNegativeBehaviour : 0;
  }
  template <typename V>
  RLOPS_INLINE Link<V> Read(int64_t t, int64_t b) const {
    const int64_t i = t * columns + b;
    const V carry = Carry(LoadDiscount<V>(pcontinues + i), Load<V>(traces + i), truncated, i);
    return {Load<V>(targets + i), t + 1 < steps ? carry : V{}};
  }
  template <typename V>
  RLOPS_INLINE void Write(int64_t t, int64_t b, Link<V>, V sum, V) const {
    Store(targets + t * columns + b, sum);
  }
};

}  // namespace rlops

#endif  // RLOPS_CC_KERNELS_COMMON_ESTIMATORS_H_
