"""Return estimators as their papers' forward sums, not as recurrences."""

import numpy as np

from tests.reference.common import (
    ends_at,
    greedy,
    held,
    held_if,
    huber,
    log_softmax,
    mean_under,
    successors,
    taken,
    times,
)


def trace_sum(terms, factors, truncated=None):
    """Σ_k (Π_{t ≤ i < k} factors[i])·terms[k], up to the end of the column or a time limit."""
    result = np.zeros(terms.shape)
    for t, b in np.ndindex(terms.shape):
        weight = 1.0
        for k in range(t, len(terms)):
            result[t, b] += weight * terms[k, b]
            if ends_at(k, b, len(terms), truncated) or factors[k, b] == 0:
                break
            weight *= factors[k, b]
    return result


def each(function, *arrays):
    """Applies a function of scalars to every step."""
    return np.vectorize(function, otypes=[float])(*arrays)


def td_targets(rewards, pcontinues, next_values):
    return rewards + each(times, pcontinues, next_values)


def lambda_returns(rewards, pcontinues, next_values, lambda_, truncated=None):
    """The λ-weighted mean of all n-step returns."""
    lambda_ = np.broadcast_to(lambda_, rewards.shape)
    result = np.zeros(rewards.shape)
    for t, b in np.ndindex(rewards.shape):
        reward_sum, discount, remaining = 0.0, 1.0, 1.0
        for k in range(t, len(rewards)):
            reward_sum += discount * rewards[k, b]
            discount = times(pcontinues[k, b], discount)
            last = ends_at(k, b, len(rewards), truncated) or pcontinues[k, b] == 0
            going_on = 0.0 if last else lambda_[k, b]
            n_step = reward_sum + times(discount, next_values[k, b])
            result[t, b] += times(remaining * (1 - going_on), n_step)
            remaining *= going_on
            if going_on == 0:
                break
    return result


def scan_discounted_sum(
    sequence, decay, initial_value, reverse=False, sequence_lengths=None, back_prop=True
):
    decay = np.reshape(decay, np.shape(decay) + (1,) * (sequence.ndim - np.ndim(decay)))
    decay = np.broadcast_to(decay, sequence.shape)
    result = np.zeros(sequence.shape)
    for i in np.ndindex(sequence.shape[1:]):
        steps = range(len(sequence) if sequence_lengths is None else int(sequence_lengths[i[0]]))
        y = np.asarray(initial_value)[i]
        for t in reversed(steps) if reverse else steps:
            y = result[(t, *i)] = sequence[(t, *i)] + times(decay[(t, *i)], y)
    return result if back_prop else held(result)


def multistep_forward_view(
    rewards,
    pcontinues,
    state_values,
    lambda_,
    back_prop=True,
    sequence_lengths=None,
    truncated=None,
):
    lambda_ = np.broadcast_to(lambda_, rewards.shape)
    result = np.zeros(rewards.shape)
    for b in range(rewards.shape[1]):
        part = np.s_[: None if sequence_lengths is None else int(sequence_lengths[b]), b : b + 1]
        inputs = (rewards, pcontinues, state_values, lambda_, truncated)
        result[part] = lambda_returns(*(x if x is None else x[part] for x in inputs))
    return result if back_prop else held(result)


def generalized_lambda_returns(
    rewards,
    pcontinues,
    values,
    bootstrap_value,
    lambda_=1,
    truncated=None,
    next_values=None,
    stop_target_gradients=True,
):
    following = successors(values, bootstrap_value, truncated, next_values)
    returns = lambda_returns(rewards, pcontinues, following, lambda_, truncated)
    return held(returns) if stop_target_gradients else returns


def generalized_advantage_estimation(
    rewards, pcontinues, values, next_values, lambda_, truncated=None, stop_target_gradients=True
):
    deltas = td_targets(rewards, pcontinues, next_values) - values
    advantages = trace_sum(deltas, each(times, pcontinues, lambda_), truncated)
    results = advantages, advantages + values
    return tuple(map(held, results)) if stop_target_gradients else results


def _vtrace(rhos, discounts, rewards, values, following, lambda_, truncated, top, pg_top):
    deltas = td_targets(rewards, discounts, following) - values
    carry = each(times, discounts, lambda_)
    weighted = each(times, np.minimum(rhos, top), deltas)
    vs = values + trace_sum(weighted, carry * np.minimum(rhos, 1), truncated)
    advantages = np.zeros(vs.shape)
    for t, b in np.ndindex(vs.shape):
        last = ends_at(t, b, len(vs), truncated)
        later = 0 if last else times(carry[t, b], vs[t + 1, b] - values[t + 1, b])
        advantages[t, b] = times(np.minimum(rhos[t, b], pg_top), deltas[t, b] + later)
    return vs, advantages


def vtrace_from_importance_weights(
    log_rhos,
    discounts,
    rewards,
    values,
    bootstrap_value,
    clip_rho_threshold=1.0,
    clip_pg_rho_threshold=1.0,
    lambda_=1.0,
    truncated=None,
    next_values=None,
    stop_target_gradients=True,
):
    tops = [np.inf if x is None else x for x in (clip_rho_threshold, clip_pg_rho_threshold)]
    following = held(successors(values, bootstrap_value, truncated, next_values))
    inputs = np.broadcast_arrays(
        np.exp(held(log_rhos)), discounts, rewards, held(values), following
    )
    vs, advantages = np.zeros(values.shape), np.zeros(values.shape)
    for i in np.ndindex(values.shape[2:]):
        part = (..., *i)
        vs[part], advantages[part] = _vtrace(*(x[part] for x in inputs), lambda_, truncated, *tops)
    return held_if(stop_target_gradients, vs), held_if(stop_target_gradients, advantages)


def log_probs_from_logits_and_actions(policy_logits, actions):
    return taken(log_softmax(policy_logits), actions)


def vtrace_from_logits(behaviour_policy_logits, target_policy_logits, actions, **rest):
    behaviour = log_probs_from_logits_and_actions(behaviour_policy_logits, actions)
    target = log_probs_from_logits_and_actions(target_policy_logits, actions)
    returns = vtrace_from_importance_weights(target - behaviour, **rest)
    return (*returns, target - behaviour, behaviour, target)


def retrace_core(
    lambda_,
    q_tm1,
    a_tm1,
    r_t,
    pcont_t,
    target_policy_t,
    behaviour_policy_t,
    targnet_q_t,
    a_t,
    stop_targnet_gradients=True,
    huber_delta=None,
    truncated=None,
):
    """Munos et al.'s equation 3: Q + Σ_k γ^k (Π c)·(r + γ·E Q' − Q); the first Q cancels."""
    pi = taken(target_policy_t, a_t)
    c = lambda_ * each(lambda p, mu: 0 if p == 0 else np.minimum(1, p / mu), pi, behaviour_policy_t)
    next_q = taken(targnet_q_t, a_t)
    target = np.zeros(r_t.shape)
    for t, b in np.ndindex(r_t.shape):
        weight = 1.0
        for k in range(t, len(r_t)):
            expected = mean_under(target_policy_t[k, b], targnet_q_t[k, b])
            here = 0 if k == t else next_q[k - 1, b]
            target[t, b] += weight * (r_t[k, b] + times(pcont_t[k, b], expected) - here)
            if ends_at(k, b, len(r_t), truncated) or pcont_t[k, b] == 0 or c[k, b] == 0:
                break
            weight *= pcont_t[k, b] * c[k, b]
    if stop_targnet_gradients:
        c, target = held(c), held(target)
    return huber(target - taken(q_tm1, a_tm1), huber_delta), (c, target)


def retrace(
    lambda_,
    qs,
    targnet_qs,
    actions,
    rewards,
    pcontinues,
    target_policy_probs,
    behaviour_policy_probs,
    **options,
):
    before = [x[:-1] for x in (qs, actions, rewards, pcontinues)]
    after = [x[1:] for x in (target_policy_probs, behaviour_policy_probs, targnet_qs, actions)]
    return retrace_core(lambda_, *before, *after, **options)


def retrace_from_importance_weights(
    log_rhos,
    discounts,
    rewards,
    q_values,
    values,
    bootstrap_value,
    lambda_=1.0,
    truncated=None,
    next_values=None,
):
    rhos = np.exp(log_rhos)
    c = each(times, lambda_, successors(np.minimum(1, rhos), np.ones(rhos.shape[1])))
    if truncated is not None:
        c[truncated] = 0
    following = successors(values, bootstrap_value, truncated, next_values)
    deltas = td_targets(rewards, discounts, following) - q_values
    errors = trace_sum(deltas, each(times, discounts, c), truncated)
    return tuple(map(held, (q_values + errors, rhos, log_rhos, c, deltas, errors)))


def retrace_from_action_log_probs(behaviour_action_log_probs, target_action_log_probs, **rest):
    log_rhos = target_action_log_probs - behaviour_action_log_probs
    return retrace_from_importance_weights(log_rhos, **rest)


def backward_q_sweep(q_values, actions, rewards, pcontinues, truncated=None, next_values=None):
    q, errors = np.array(q_values), np.zeros(rewards.shape)
    for t, b in reversed(list(np.ndindex(rewards.shape))):
        limit = truncated is not None and truncated[t, b]
        later = next_values[t, b] if limit else greedy(q[t + 1, b], q[t + 1, b])[0]
        q[t, b, actions[t, b]] = rewards[t, b] + times(pcontinues[t, b], later)
        errors[t, b] = abs(q[t, b, actions[t, b]] - q_values[t, b, actions[t, b]])
    return held(q), held(errors)
