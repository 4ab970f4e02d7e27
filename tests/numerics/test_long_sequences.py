"""float32 returns over 10,000 steps, against a float64 loop. docs/numerics.md has the bounds."""

import numpy as np
import pytest
import tensorflow as tf

import rlops

STEPS, COLUMNS, UNIT = 10_000, 4, 2.0**-24

_rng = np.random.default_rng(0)
# Rewards of either sign, of one sign, constant (so that rounding errors agree), and sparse.
REWARDS = np.stack(
    [
        _rng.normal(size=STEPS),
        _rng.uniform(size=STEPS),
        np.full(STEPS, 0.1),
        100.0 * (_rng.uniform(size=STEPS) < 0.001),
    ],
    1,
).astype("f")
VALUES = _rng.normal(size=(STEPS + 1, COLUMNS)).astype("f")
LOG_RHOS = _rng.normal(0, 0.001, (STEPS, COLUMNS)).astype("f")
NOW, NEXT = VALUES[:-1], VALUES[1:]


def backwards(x, a, last=0.0):
    y, later = np.zeros(x.shape), last
    for t in reversed(range(len(x))):
        y[t] = later = x[t] + a[t] * later
    return y


def estimates(gamma, lambda_):
    """Yields what rlops gives in float32, and what the same inputs give in float64."""
    steps = REWARDS, np.full(REWARDS.shape, gamma, "f")
    r, g, v, v_next, log_rhos = (x.astype(float) for x in (*steps, NOW, NEXT, LOG_RHOS))
    deltas, carry = r + g * v_next - v, g * float(np.float32(lambda_))
    advantages = backwards(deltas, carry)
    yield rlops.lambda_returns(*steps, NEXT, lambda_), v + advantages
    yield rlops.n_step_returns(*steps, NEXT, STEPS, lambda_=lambda_), v + advantages
    yield rlops.generalized_advantage_estimation(*steps, NOW, NEXT, lambda_)[0], advantages

    q, action, one = NEXT[..., None], np.zeros(r.shape, int), np.ones(r.shape, "f")
    retraced = rlops.retrace_core(lambda_, q, action, *steps, one[..., None], one, q, action)
    yield retraced.extra.target, v + advantages

    rhos = np.minimum(1, np.exp(log_rhos))
    vtrace = rlops.vtrace_from_importance_weights(
        LOG_RHOS, *steps[::-1], NOW, NEXT[-1], lambda_=lambda_
    )
    yield vtrace.vs, v + backwards(rhos * deltas, carry * rhos)


@pytest.mark.deep
@pytest.mark.parametrize(("gamma", "lambda_"), [(0.99, 0.95), (0.999, 1.0), (1.0, 1.0)])
def test_the_error_grows_with_the_horizon_and_not_with_the_length(backend, gamma, lambda_):
    horizon = np.sum((gamma * lambda_) ** np.arange(STEPS))
    for actual, expected in estimates(gamma, lambda_):
        assert actual.dtype == tf.float32
        error = np.abs(actual - expected).max(0) / np.abs(expected).max(0)
        assert error.max() <= horizon * UNIT


@pytest.mark.parametrize("n", [1, 5, 100])
def test_a_window_late_in_the_sequence_is_as_exact_as_an_early_one(backend, n):
    returns = rlops.n_step_returns(REWARDS, np.ones_like(REWARDS), np.zeros_like(REWARDS), n)
    padded = np.pad(REWARDS.astype(float), [(0, n - 1), (0, 0)])
    expected = np.lib.stride_tricks.sliding_window_view(padded, n, 0).sum(-1)
    assert (np.abs(returns - expected).max(0) <= n * UNIT * np.abs(expected).max(0)).all()


def test_the_gradient_has_the_same_bound(backend):
    rewards, discounts = tf.constant(REWARDS), np.full(REWARDS.shape, 0.999, "f")
    with tf.GradientTape() as tape:
        tape.watch(rewards)
        returns = rlops.discounted_returns(rewards, discounts, 0.0, stop_target_gradients=False)
    expected = np.cumsum(float(discounts[0, 0]) ** np.arange(STEPS))
    error = np.abs(tape.gradient(returns, rewards) - expected[:, None]).max()
    assert error <= 1000 * UNIT * expected.max()


@pytest.mark.parametrize("dtype", [tf.float16, tf.bfloat16])
def test_half_types_accumulate_in_float32(backend, dtype):
    """A running sum in the half type would stall at 2,048 or 256."""
    ones = tf.ones([STEPS, 1], dtype)
    returns = rlops.discounted_returns(ones, ones, tf.zeros([], dtype))
    expected = tf.cast(np.arange(STEPS, 0, -1)[:, None], tf.float32)
    assert returns.dtype == tf.float32
    assert tf.reduce_all(returns == expected)
