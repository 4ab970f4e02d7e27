"""Policies over discrete actions, one state at a time."""

import numpy as np

from tests.reference.common import log_softmax, row, taken


def _allowed(values, legal):
    return np.arange(len(values)) if legal is None else np.flatnonzero(legal)


def epsilon_greedy_probs(action_values, epsilon, legal_actions_mask=None):
    probs = np.zeros(action_values.shape)
    for i in np.ndindex(action_values.shape[:-1]):
        values, e = action_values[i], epsilon[i] if np.ndim(epsilon) else epsilon
        allowed = _allowed(values, row(legal_actions_mask, i))
        if np.isnan(values[allowed]).any():
            probs[i] = np.nan
            continue
        best = [a for a in allowed if values[a] == values[allowed].max()]
        probs[i][allowed] += e / len(allowed)
        probs[i][best] += (1 - e) / len(best)
    return probs


def greedy_probs(action_values, legal_actions_mask=None):
    return epsilon_greedy_probs(action_values, 0, legal_actions_mask)


def softmax_probs(logits, temperature=1.0, legal_actions_mask=None):
    probs = np.zeros(logits.shape)
    for i in np.ndindex(logits.shape[:-1]):
        allowed = _allowed(logits[i], row(legal_actions_mask, i))
        scores = logits[i][allowed] / (temperature[i] if np.ndim(temperature) else temperature)
        weights = np.exp(scores - scores.max())
        probs[i][allowed] = weights
        probs[i] /= weights.sum()
    return probs


def describe(logits, action=None, legal=None):
    """For one state: log π(action), the entropy, and the most entropy that there could be."""
    allowed = _allowed(logits, legal)
    log_probs = log_softmax(logits[allowed])
    chosen = None if action is None else log_probs[list(allowed).index(action)]
    return chosen, -np.sum(np.exp(log_probs) * log_probs), np.log(len(allowed))


def describe_all(logits, actions=None, legal=None, mask=None):
    """`describe` for every state that `mask` keeps, as three arrays."""
    result = np.zeros((3, *logits.shape[:-1]))
    for i in np.ndindex(logits.shape[:-1]):
        if mask is None or mask[i]:
            chosen, *rest = describe(logits[i], row(actions, i), row(legal, i))
            result[(slice(None), *i)] = (0 if chosen is None else chosen, *rest)
    return result


def _choices(logits, sizes, legal, actions=None):
    stops = np.cumsum(sizes)
    return sum(
        describe_all(
            logits[..., stop - size : stop],
            row(actions, (..., d)),
            row(legal, (..., slice(stop - size, stop))),
        )
        for d, (size, stop) in enumerate(zip(sizes, stops, strict=True))
    )


def multi_discrete_log_prob(logits, actions, sizes, legal_actions_mask=None):
    return _choices(logits, sizes, legal_actions_mask, actions)[0]


def multi_discrete_entropy(logits, sizes, legal_actions_mask=None):
    return _choices(logits, sizes, legal_actions_mask)[1]


def batched_index(values, indices):
    return taken(values, indices)
