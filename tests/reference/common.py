"""What the NumPy oracles share.

An oracle is a paper's formula as a plain float64 loop. It takes the arguments of the function that
it judges, by the same names, and returns that function's outputs as nested tuples. It does not read
what the function must not read, and wraps in `held` what carries no gradient.
"""

import contextlib

import numpy as np

_tapes = []


def held(x):
    """A stop-gradient for finite differences: while replaying, the value from the recorded run."""
    if not _tapes:
        return x
    values, replaying = _tapes[-1]
    if replaying:
        return next(values)
    values.append(np.copy(x))
    return x


def held_if(stop, x):
    return held(x) if stop else x


@contextlib.contextmanager
def holding(recorded=None):
    """Yields a list that records what `held` sees; given such a list, replays it."""
    values = [] if recorded is None else iter(recorded)
    _tapes.append((values, recorded is not None))
    try:
        yield values
    finally:
        _tapes.pop()


def times(weight, x):
    """`weight·x` for a scalar weight, which does not read `x` where the weight is 0."""
    return np.zeros_like(x, float) if weight == 0 else weight * x


def mean_under(probs, values):
    return sum(times(p, v) for p, v in zip(probs, values, strict=True))


def huber(error, delta=None):
    if delta is None:
        return 0.5 * error**2
    return np.where(abs(error) <= delta, 0.5 * error**2, delta * (abs(error) - 0.5 * delta))


def log_softmax(logits):
    shifted = logits - np.max(logits, -1, keepdims=True)
    return shifted - np.log(np.sum(np.exp(shifted), -1, keepdims=True))


def softmax(logits):
    return np.exp(log_softmax(logits))


def taken(values, actions):
    """`values[i, actions[i]]` for every index `i` of `actions`."""
    result = np.zeros(actions.shape + values.shape[actions.ndim + 1 :])
    for i in np.ndindex(actions.shape):
        result[i] = values[i][actions[i]]
    return result


def greedy(values, selector, legal=None):
    """For one state: `values` at the first best legal action, and that action."""
    allowed = [a for a in range(len(selector)) if legal is None or legal[a]]
    if np.isnan(selector[allowed]).any():
        return values[0] * np.nan, 0
    best = max(allowed, key=lambda a: selector[a])
    return values[best], best


def row(array, index):
    return None if array is None else array[index]


def ends_at(t, b, steps, truncated):
    """Whether nothing after step `t` of column `b` belongs to its return."""
    return t == steps - 1 or (truncated is not None and truncated[t, b])


def successors(values, bootstrap_value, truncated=None, next_values=None):
    """The value of the observation that each step led to."""
    result = np.concatenate([values, bootstrap_value[None]])[1:]
    if truncated is not None:
        result[truncated] = next_values[truncated]
    return result
