"""First and second derivatives of returns by γ and λ, in every order of the two modes."""

import numpy as np
import pytest
import tensorflow as tf

import rlops
from tests.reference import multistep, returns

_RNG = np.random.default_rng(0)
REWARDS, VALUES, NEXT_VALUES, WEIGHTS = _RNG.normal(size=(4, 5, 2))
ALIVE = np.ones((5, 2))
ALIVE[2, 0] = 0
POINT, DIRECTION = np.array([0.9, 0.7]), np.array([0.6, -1.1])
OPEN = dict(stop_target_gradients=False)

ESTIMATORS = {
    "lambda_returns": (rlops.lambda_returns, multistep.lambda_returns, {}),
    "n_step_returns": (rlops.n_step_returns, multistep.n_step_returns, dict(n=3)),
    "gae": (
        rlops.generalized_advantage_estimation,
        returns.generalized_advantage_estimation,
        dict(values=VALUES),
    ),
}


def objective(estimate, gamma, lambda_, options):
    steps = dict(rewards=REWARDS, pcontinues=gamma * ALIVE, next_values=NEXT_VALUES)
    result = estimate(**steps, lambda_=lambda_, **options, **OPEN)
    return (result[0] if isinstance(result, tuple) else result) * WEIGHTS


def slope(function, step):
    return lambda x: (function(x + step * DIRECTION) - function(x - step * DIRECTION)) / (2 * step)


def forward(function):
    def derivative(x):
        with tf.autodiff.ForwardAccumulator(x, tf.constant(DIRECTION)) as accumulator:
            y = function(x)
        return accumulator.jvp(y)

    return derivative


def reverse(function):
    def derivative(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = function(x)
        return tf.reduce_sum(tape.gradient(y, x) * DIRECTION)

    return derivative


def traced(function):
    return tf.function(function, autograph=False)


def compiled(function):
    return tf.function(function, autograph=False, jit_compile=True)


def check(estimator, layers):
    """Wraps the objective in each of `layers`, innermost first."""
    ours, oracle, options = ESTIMATORS[estimator]

    def actual(x):
        return tf.reduce_sum(objective(ours, x[0], x[1], options))

    def expected(x):
        return np.sum(objective(oracle, x[0], x[1], options))

    for layer in layers:
        actual = layer(actual)
        if layer in (forward, reverse):
            expected = slope(expected, 1e-4)
    assert abs(expected(POINT)) > 0.1
    assert float(actual(tf.constant(POINT))) == pytest.approx(expected(POINT), 1e-5)


def each(*stacks, slow=()):
    params = [*stacks, *(pytest.param(stack, marks=pytest.mark.slow) for stack in slow)]
    return pytest.mark.parametrize("layers", params, ids=lambda s: "-".join(f.__name__ for f in s))


@pytest.mark.deep
@each([forward], [reverse, reverse], slow=[[reverse, forward], [forward, reverse]])
@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_eager(backend, estimator, layers):
    check(estimator, layers)


# TensorFlow itself cannot trace forward mode over forward mode.
@pytest.mark.deep
@each(
    [forward, traced],
    [traced, forward],
    [reverse, reverse, traced],
    [reverse, forward, traced],
    slow=[[forward, reverse, traced], [forward, forward], [traced, reverse, reverse]],
)
def test_with_tracing(backend, layers):
    check("lambda_returns", layers)


@pytest.mark.deep
@each(
    [forward, compiled],
    [reverse, reverse, compiled],
    slow=[[reverse, forward, compiled], [forward, reverse, compiled], [compiled, reverse]],
)
def test_under_xla(layers):
    with rlops.backend("auto"):
        check("lambda_returns", layers)


LOGITS, ACTIONS = _RNG.normal(size=(5, 2, 3)), _RNG.integers(3, size=(5, 2))


def _inner_losses(x, discounts, **option):
    """Losses of `[T, B]` network outputs `x`, whose targets depend on `discounts`."""
    returns = rlops.lambda_returns(REWARDS, discounts, NEXT_VALUES, 0.8, **OPEN)
    logits, last = LOGITS * x[..., None], NEXT_VALUES[-1] * x[0]
    vtrace = rlops.vtrace_from_importance_weights(0.3 * x, discounts, REWARDS, x, last, **option)
    return [
        rlops.ppo_policy_loss(0.2 * x, 0.2 * WEIGHTS, returns, **option).loss,
        rlops.ppo_value_loss(x, VALUES + 0.1, returns, **option).loss,
        rlops.ppo_kl_penalty_loss(0.2 * x, 0.2 * WEIGHTS, returns, x * x, 0.1, **option).loss,
        rlops.discrete_policy_gradient_loss(logits, ACTIONS, returns, **option),
        rlops.td_lambda(x, REWARDS, discounts, last, 0.8, **option).loss,
        rlops.sequence_advantage_actor_critic_loss(
            logits, x, ACTIONS, REWARDS, discounts, last, 0.8, **option
        ).loss,
        0.5 * (vtrace.vs - x) ** 2 - vtrace.pg_advantages * x,
    ]


def test_the_inner_step_stays_the_same_and_has_a_gradient_by_gamma(backend):
    def inner_steps(gamma, **option):
        x = tf.constant(VALUES)
        with tf.GradientTape(persistent=True) as tape:
            tape.watch(x)
            losses = _inner_losses(x, gamma * ALIVE, **option)
        return [tf.reduce_sum(WEIGHTS * tape.gradient(loss, x)) for loss in losses]

    gamma = tf.constant(0.9, tf.float64)
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(gamma)
        steps = inner_steps(gamma, **OPEN)
    np.testing.assert_allclose(steps, inner_steps(gamma), 1e-9)
    expected = np.subtract(inner_steps(gamma + 1e-6), inner_steps(gamma - 1e-6)) / 2e-6
    assert np.abs(expected).min() > 0.01
    np.testing.assert_allclose([tape.gradient(step, gamma) for step in steps], expected, 1e-5)


def test_extremes_are_as_without_meta_gradients(backend):
    penalized = rlops.ppo_kl_penalty_loss([0, 0], [-100, -100], [0, 1e-10], [0, 0], 0.1, **OPEN)
    np.testing.assert_allclose(penalized.loss, [0, -1e-10 * np.exp(100)], 1e-4)
    with tf.GradientTape() as tape:
        tape.watch(x := tf.constant([1.0, -1.0]))
        loss = rlops.ppo_policy_loss(x, [0, 0], [np.nan] * 2, **OPEN).loss
    assert np.isnan(tape.gradient(loss, x)).all()
