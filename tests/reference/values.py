"""Temporal-difference losses on state and action values."""

import numpy as np

from tests.reference.common import greedy, held, huber, mean_under, row, taken, times
from tests.reference.returns import generalized_lambda_returns, lambda_returns, td_targets


def regress(prediction, target, huber_delta=None):
    target = held(target)
    return huber(target - prediction, huber_delta), (target, target - prediction)


def best_values(values, selector, legal):
    """The greedy value and action of every state."""
    best, actions = np.zeros(selector.shape[:-1]), np.zeros(selector.shape[:-1], int)
    for i in np.ndindex(best.shape):
        best[i], actions[i] = greedy(values[i], selector[i], row(legal, i))
    return best, actions


def td_learning(v_tm1, r_t, pcont_t, v_t, huber_delta=None):
    return regress(v_tm1, td_targets(r_t, pcont_t, v_t), huber_delta)


def qv_max(v_tm1, r_t, pcont_t, q_t, huber_delta=None, legal_actions_mask_t=None):
    v_t, _ = best_values(q_t, q_t, legal_actions_mask_t)
    return td_learning(v_tm1, r_t, pcont_t, v_t, huber_delta)


def td_lambda(state_values, rewards, pcontinues, bootstrap_value, huber_delta=None, **options):
    options |= {k: held(x) for k, x in options.items() if k == "next_values"}
    returns = generalized_lambda_returns(
        rewards, pcontinues, held(state_values), held(bootstrap_value), **options
    )
    errors = returns - state_values
    return huber(errors, huber_delta).sum(0), (errors, returns)


def qv_learning(q_tm1, a_tm1, **rest):
    return td_learning(taken(q_tm1, a_tm1), **rest)


def qlearning(q_tm1, a_tm1, **rest):
    return qv_max(taken(q_tm1, a_tm1), **rest)


def double_qlearning(q_t_value, q_t_selector, legal_actions_mask_t=None, **rest):
    v_t, best_action = best_values(q_t_value, q_t_selector, legal_actions_mask_t)
    loss, extra = qv_learning(v_t=v_t, **rest)
    return loss, (*extra, best_action)


def persistent_qlearning(a_tm1, q_t, action_gap_scale=0.5, legal_actions_mask_t=None, **rest):
    best, _ = best_values(q_t, q_t, legal_actions_mask_t)
    v_t = times(1 - action_gap_scale, best) + times(action_gap_scale, taken(q_t, a_tm1))
    return qv_learning(a_tm1=a_tm1, v_t=v_t, **rest)


def sarsa(q_t, a_t, **rest):
    return qv_learning(v_t=taken(q_t, a_t), **rest)


def sarse(q_t, probs_a_t, debug=False, **rest):
    v_t = np.array([mean_under(p, q) for p, q in zip(probs_a_t, q_t, strict=True)])
    return qv_learning(v_t=v_t, **rest)


def _lambda_loss(q_tm1, a_tm1, r_t, pcont_t, v_t, lambda_, huber_delta=None, truncated=None):
    target = lambda_returns(r_t, pcont_t, v_t, lambda_, truncated)
    return regress(taken(q_tm1, a_tm1), target, huber_delta)


def qlambda(q_t, legal_actions_mask_t=None, **rest):
    return _lambda_loss(v_t=best_values(q_t, q_t, legal_actions_mask_t)[0], **rest)


def sarsa_lambda(q_t, a_t, **rest):
    return _lambda_loss(v_t=taken(q_t, a_t), **rest)
