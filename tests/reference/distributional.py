"""Categorical and quantile losses, pair by pair."""

import numpy as np

from tests.reference.common import (
    greedy,
    held,
    huber,
    log_softmax,
    mean_under,
    row,
    softmax,
    taken,
    times,
)


def l2_project(z_p, p, z_q):
    """Each support point collects mass under its triangular kernel."""
    result = np.zeros((len(p), len(z_q)))
    for b, j in np.ndindex(p.shape):
        if np.isnan(z_p[b, j]):
            result[b] += times(p[b, j], np.nan)
            continue
        for k, peak in enumerate(np.eye(len(z_q))):
            result[b, k] += times(np.interp(z_p[b, j], z_q, peak), p[b, j])
    return result


def categorical_dist_td_learning(atoms_tm1, logits_v_tm1, r_t, pcont_t, atoms_t, logits_v_t):
    target = np.zeros(logits_v_tm1.shape)
    for b, (r, gamma) in enumerate(zip(r_t, pcont_t, strict=True)):
        z, p = ([r], [1.0]) if gamma == 0 else (r + gamma * atoms_t, softmax(logits_v_t[b]))
        unknown = np.isnan(p).any()
        target[b] = np.nan if unknown else l2_project(np.array([z]), np.array([p]), atoms_tm1)[0]
    target = held(target)
    loss = [-mean_under(t, log_softmax(x)) for t, x in zip(target, logits_v_tm1, strict=True)]
    return np.array(loss), (target,)


def _greedy_rows(values, selector, legal):
    rows = [greedy(values[b], selector[b], row(legal, b))[0] for b in range(len(values))]
    return np.reshape(rows, (len(values), values.shape[2]))


def categorical_dist_double_qlearning(
    logits_q_tm1, a_tm1, logits_q_t, q_t_selector, legal_actions_mask_t=None, **rest
):
    best = _greedy_rows(logits_q_t, q_t_selector, legal_actions_mask_t)
    return categorical_dist_td_learning(
        logits_v_tm1=taken(logits_q_tm1, a_tm1), logits_v_t=best, **rest
    )


def categorical_dist_qlearning(**inputs):
    means = softmax(inputs["logits_q_t"]) @ inputs["atoms_t"]
    return categorical_dist_double_qlearning(q_t_selector=means, **inputs)


def quantile_regression_loss(quantiles, taus, targets, huber_param=0.0):
    taus, targets = held(np.broadcast_to(taus, quantiles.shape)), held(targets)
    loss = np.zeros(len(quantiles))
    for b, i in np.ndindex(quantiles.shape):
        u = targets[b] - quantiles[b, i]
        size = huber(u, huber_param) if huber_param else abs(u)
        loss[b] += np.mean(abs(taus[b, i] - (u < 0)) * size)
    return loss, (targets,)


def quantile_q_learning(
    dist_q_tm1,
    tau_q_tm1,
    a_tm1,
    r_t,
    pcont_t,
    dist_q_t_selector,
    dist_q_t,
    huber_param=0.0,
    legal_actions_mask_t=None,
):
    best = _greedy_rows(dist_q_t.swapaxes(1, 2), dist_q_t_selector.mean(1), legal_actions_mask_t)
    targets = np.zeros(best.shape)
    for b in range(len(best)):
        targets[b] = r_t[b] + times(pcont_t[b], best[b])
    quantiles = taken(dist_q_tm1.swapaxes(1, 2), a_tm1)
    return quantile_regression_loss(quantiles, tau_q_tm1, targets, huber_param)
