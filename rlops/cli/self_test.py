"""Small calls whose answers were worked out by hand, for `rlops doctor`."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

import rlops

# Every example is repeated to a batch that fills the widest vectors and leaves a remainder.
_BATCH = 37
_SUPPORT = [-1.0, 0.0, 1.0]
_PROBS = [0.2, 0.5, 0.3]

# A check yields pairs of a result and the right value, which is broadcast over the batch.
_Pairs = Iterator[tuple[tf.Tensor, Any]]


def _rows(row: Any) -> tf.Tensor:
    """`[B, ...]`."""
    return tf.constant([row] * _BATCH)


def _steps(*steps: float) -> tf.Tensor:
    """`[T, B]`."""
    return tf.transpose(_rows(steps))


def _gradient(function: Callable[[tf.Tensor], tf.Tensor], x: tf.Tensor) -> tf.Tensor:
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = function(x)
    return tf.convert_to_tensor(tape.gradient(y, x))


def _l2_project() -> _Pairs:
    def project(atoms: tf.Tensor) -> tf.Tensor:
        return rlops.l2_project(atoms, _rows(_PROBS), _SUPPORT)

    yield project(_rows([0.0, 0.5, 1.0])), [0, 0.45, 0.55]
    # The projection keeps the mean, so the mean's gradient by an atom is that atom's mass.
    yield _gradient(lambda atoms: project(atoms) * _SUPPORT, _rows([-0.5, 0.25, 0.5])), _PROBS


def _scan_discounted_sum() -> _Pairs:
    def scan(x: tf.Tensor) -> tf.Tensor:
        return rlops.scan_discounted_sum(x, _steps(0.5, 0.5, 0.5), _rows(4.0))

    yield scan(_steps(1.0, 2.0, 3.0)), [[3], [3.5], [4.75]]
    yield _gradient(scan, _steps(1.0, 2.0, 3.0)), [[1.75], [1.5], [1]]


def _returns() -> _Pairs:
    rewards, discounts = _steps(1.0, 1.0, 1.0), _steps(0.9, 0.9, 0.9)
    values, next_values = _steps(2.0, 3.0, 10.0), _steps(3.0, 4.0, 20.0)
    truncated = _steps(False, True, False)
    advantages, _ = rlops.generalized_advantage_estimation(
        rewards, discounts, values, next_values, 0.8, truncated=truncated
    )
    yield advantages, [[2.852], [1.6], [9]]
    on_policy = (tf.zeros_like(rewards), discounts, rewards, values, next_values[-1])
    vtrace = rlops.vtrace_from_importance_weights(
        *on_policy, truncated=truncated, next_values=next_values
    )
    yield vtrace.vs, [[5.14], [4.6], [19]]


def _qlearning() -> _Pairs:
    def loss(q: tf.Tensor) -> tf.Tensor:
        return rlops.qlearning(q, _rows(0), _rows(1.0), _rows(0.5), _rows([4.0, 6.0])).loss

    yield loss(_rows([1.0, 2.0])), 4.5
    yield _gradient(loss, _rows([1.0, 2.0])), [-3, 0]


def _categorical_dist_qlearning() -> _Pairs:
    def loss(logits: tf.Tensor) -> tf.Tensor:
        step = (_rows(0), _rows(0.5), _rows(0.5))
        next_logits = tf.math.log(_rows([_PROBS]))
        return rlops.categorical_dist_qlearning(_SUPPORT, logits, *step, _SUPPORT, next_logits).loss

    logits = tf.math.log(_rows([[0.25, 0.25, 0.5]]))
    yield loss(logits), 0.45 * np.log(4) + 0.55 * np.log(2)
    yield _gradient(loss, logits), [[0.25, 0.25 - 0.45, 0.5 - 0.55]]


def _quantile_regression_loss() -> _Pairs:
    output = rlops.quantile_regression_loss(_rows([0.0, 2.0]), [0.25, 0.75], _rows([1.0, 5.0]), 1.0)
    yield output.loss, 1.625


def _epsilon_greedy() -> _Pairs:
    """Shows that TensorFlow Probability imports."""
    policy = rlops.epsilon_greedy(_rows([1.0, 9.0, 2.0]), 0.1, _rows([True, False, True]))
    yield policy.probs_parameter(), [0.05, 0, 0.95]


_CHECKS = {
    "l2_project": _l2_project,
    "scan_discounted_sum": _scan_discounted_sum,
    "GAE and V-trace": _returns,
    "qlearning": _qlearning,
    "categorical_dist_qlearning": _categorical_dist_qlearning,
    "quantile_regression_loss": _quantile_regression_loss,
    "epsilon_greedy": _epsilon_greedy,
}


def run(backend: str) -> dict[str, str | None]:
    """Runs each check on the CPU. Gives None for one that passed, else what went wrong."""
    with rlops.backend(backend), tf.device("/CPU:0"):
        return {name: _failure(check) for name, check in _CHECKS.items()}


def _failure(check: Callable[[], _Pairs]) -> str | None:
    try:
        for result, right in check():
            got, expected = np.broadcast_arrays(result.numpy(), right)
            wrong = ~np.isclose(got, expected, rtol=1e-5, atol=1e-6)
            if wrong.any():
                return f"gave {got[wrong][0]:.7g} where {expected[wrong][0]:.7g} is right."
    except Exception as error:  # A report that dies with the fault would hide the rest.
        return f"raised {type(error).__name__}: {error}"
    return None
