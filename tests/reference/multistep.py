"""Windowed, off-policy and transformed returns as forward sums, and two quantile losses."""

import numpy as np

from tests.reference import returns
from tests.reference.common import ends_at, greedy, held, huber, mean_under, row, taken, times
from tests.reference.distributional import quantile_regression_loss
from tests.reference.returns import each, td_targets, trace_sum
from tests.reference.scale import signed_expm1, signed_logp1


def _target(x, stop):
    return held(x) if stop else x


def lambda_returns(stop_target_gradients=True, lambda_=1.0, **inputs):
    return _target(returns.lambda_returns(lambda_=lambda_, **inputs), stop_target_gradients)


def n_step_returns(
    rewards, pcontinues, next_values, n, lambda_=1.0, truncated=None, stop_target_gradients=True
):
    """Cuts out each window, and takes the return of its first step."""
    inputs = (rewards, pcontinues, next_values, np.broadcast_to(lambda_, rewards.shape), truncated)
    result = np.zeros(rewards.shape)
    for t in range(len(rewards)):
        result[t] = returns.lambda_returns(*(row(x, slice(t, t + n)) for x in inputs))[0]
    return _target(result, stop_target_gradients)


def trace_coefficients(pi_a_t, mu_a_t, lambda_, method="retrace"):
    ratio = each(lambda pi, mu: 0 if pi == 0 else pi / mu, pi_a_t, mu_a_t)
    by_method = dict(importance_sampling=ratio, tree_backup=pi_a_t, retrace=np.minimum(1, ratio))
    return lambda_ * by_method[method]


def general_off_policy_returns_from_q_and_v(
    q_t, v_t, r_t, pcont_t, c_t, truncated=None, stop_target_gradients=True
):
    """Munos et al.'s equation 3, whose first Q cancels."""
    result = np.zeros(r_t.shape)
    for t, b in np.ndindex(r_t.shape):
        weight = 1.0
        for k in range(t, len(r_t)):
            here = 0 if k == t else q_t[k - 1, b]
            result[t, b] += weight * (r_t[k, b] + times(pcont_t[k, b], v_t[k, b]) - here)
            if ends_at(k, b, len(r_t), truncated) or pcont_t[k, b] == 0 or c_t[k, b] == 0:
                break
            weight *= pcont_t[k, b] * c_t[k, b]
    return _target(result, stop_target_gradients)


def general_off_policy_returns_from_action_values(q_t, a_t, pi_t, **rest):
    v_t = np.zeros(a_t.shape)
    for i in np.ndindex(a_t.shape):
        v_t[i] = mean_under(pi_t[i], q_t[i])
    return general_off_policy_returns_from_q_and_v(taken(q_t, a_t), v_t, **rest)


def leaky_vtrace(
    v_tm1,
    v_t,
    r_t,
    pcont_t,
    rho_tm1,
    alpha,
    lambda_,
    clip_rho_threshold=1.0,
    clip_pg_rho_threshold=1.0,
    truncated=None,
    stop_target_gradients=True,
):
    rho, c, pg_rho = (
        alpha * np.minimum(top, rho_tm1) + (1 - alpha) * rho_tm1
        for top in (clip_rho_threshold, 1, clip_pg_rho_threshold)
    )
    deltas, carry = td_targets(r_t, pcont_t, v_t) - v_tm1, each(times, pcont_t, lambda_)
    errors = trace_sum(rho * deltas, each(times, carry, c), truncated)
    advantages = np.zeros(errors.shape)
    for t, b in np.ndindex(errors.shape):
        last = ends_at(t, b, len(errors), truncated)
        later = 0 if last else times(carry[t, b], errors[t + 1, b])
        advantages[t, b] = pg_rho[t, b] * (deltas[t, b] + later)
    return tuple(_target(x, stop_target_gradients) for x in (v_tm1 + errors, advantages))


def _symlog_loss(q_tm1, a_tm1, plain_returns, huber_delta=None):
    """The transformed losses are judged with the symlog pair, whatever `tx_pair` is."""
    target = held(signed_logp1(plain_returns))
    error = target - taken(q_tm1, a_tm1)
    return huber(error, huber_delta), (target, error)


def transformed_q_lambda(
    q_tm1, a_tm1, r_t, pcont_t, q_t, lambda_, tx_pair, legal_actions_mask_t, truncated, **loss
):
    best = np.zeros(r_t.shape)
    for i in np.ndindex(r_t.shape):
        best[i] = greedy(q_t[i], q_t[i], legal_actions_mask_t[i])[0]
    plain = returns.lambda_returns(r_t, pcont_t, signed_expm1(best), lambda_, truncated)
    return _symlog_loss(q_tm1, a_tm1, plain, **loss)


def transformed_retrace(
    q_tm1, q_t, a_tm1, a_t, pi_t, mu_t, lambda_, tx_pair, huber_delta=None, **steps
):
    c_t = trace_coefficients(taken(pi_t, a_t), mu_t, lambda_)
    plain = general_off_policy_returns_from_action_values(
        signed_expm1(q_t), a_t, pi_t, c_t=c_t, **steps
    )
    return _symlog_loss(q_tm1, a_tm1, plain, huber_delta)


def transformed_n_step_q_learning(
    q_tm1, a_tm1, target_q_t, a_t, r_t, pcont_t, n, tx_pair, huber_delta, truncated
):
    values = signed_expm1(taken(target_q_t, a_t))
    plain = n_step_returns(r_t, pcont_t, values, n, truncated=truncated)
    return _symlog_loss(q_tm1, a_tm1, plain, huber_delta)


def quantile_expected_sarsa(
    dist_q_tm1, tau_q_tm1, a_tm1, r_t, pcont_t, dist_q_t, probs_a_t, huber_param
):
    quantiles, probs_a_t = taken(dist_q_tm1.swapaxes(1, 2), a_tm1), held(probs_a_t)
    loss, targets = np.zeros(len(r_t)), np.zeros(dist_q_t.shape)
    for b, a in np.ndindex(probs_a_t.shape):
        p = probs_a_t[b, a] if pcont_t[b] != 0 else 1 / probs_a_t.shape[1]
        targets[b, :, a] = r_t[b] + times(pcont_t[b], 0 if p == 0 else dist_q_t[b, :, a])
        one = quantile_regression_loss(
            quantiles[b : b + 1], tau_q_tm1, targets[b : b + 1, :, a], huber_param
        )
        loss[b] += p * one[0][0]
    return loss, (held(targets),)


def truncated_quantile_critics_loss(
    quantiles_tm1,
    taus,
    r_t,
    pcont_t,
    quantiles_t,
    num_dropped,
    log_probs_t,
    temperature,
    huber_param=1.0,
):
    _, critics, atoms = quantiles_t.shape
    targets = np.zeros((len(r_t), critics * (atoms - num_dropped)))
    for b, pooled in enumerate(quantiles_t):
        kept = np.sort(pooled.ravel())[: targets.shape[1]] + 0 * pooled.sum()
        targets[b] = r_t[b] + times(pcont_t[b], kept - temperature * log_probs_t[b])
    each_critic = (quantiles_tm1[:, c] for c in range(critics))
    loss = sum(quantile_regression_loss(q, taus, targets, huber_param)[0] for q in each_critic)
    return loss, (held(targets),)
