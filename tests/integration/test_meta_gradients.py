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


@each([forward], [reverse, reverse], slow=[[reverse, forward], [forward, reverse]])
@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_eager(backend, estimator, layers):
    check(estimator, layers)


# TensorFlow itself cannot trace forward mode over forward mode.
@each(
    [forward, traced],
    [traced, forward],
    [reverse, reverse, traced],
    [reverse, forward, traced],
    slow=[[forward, reverse, traced], [forward, forward], [traced, reverse, reverse]],
)
def test_with_tracing(backend, layers):
    check("lambda_returns", layers)


@each(
    [forward, compiled],
    [reverse, reverse, compiled],
    slow=[[reverse, forward, compiled], [forward, reverse, compiled], [compiled, reverse]],
)
def test_under_xla(layers):
    with rlops.backend("auto"):
        check("lambda_returns", layers)
