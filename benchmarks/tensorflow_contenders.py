"""rlops and trfl on each workload. A parameter's name picks its input."""

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
import trfl

import rlops
from benchmarks.workloads import KAPPA, LAMBDA

VERSIONS = {
    "TensorFlow": tf.__version__,
    "rlops": rlops.__version__,
    "instruction set": rlops.build_info()["instruction_set"],
}


def _with_gradient(loss: Callable[[], tf.Tensor], source: tf.Tensor) -> tuple[tf.Tensor, ...]:
    with tf.GradientTape() as tape:
        tape.watch(source)
        value = loss()
    return value, tape.gradient(value, source)


class Shared:
    """What both libraries spell the same way."""

    def __init__(self, library: Any) -> None:
        self.library = library

    def projection(self, atoms: Any, probs: Any, support: Any) -> Any:
        return (self.library.distribution_ops.l2_project(atoms, probs, support),)

    def vtrace(
        self, log_rhos: Any, discounts: Any, rewards: Any, values: Any, bootstrap: Any
    ) -> Any:
        inputs = (log_rhos, discounts, rewards, values, bootstrap)
        return tuple(self.library.vtrace_from_importance_weights(*inputs))

    def c51(
        self,
        support: Any,
        logits: Any,
        actions: Any,
        rewards: Any,
        discounts: Any,
        next_logits: Any,
    ) -> Any:
        inputs = (support, logits, actions, rewards, discounts, support, next_logits)
        return _with_gradient(lambda: self.library.categorical_dist_qlearning(*inputs).loss, logits)

    def retrace(
        self,
        q: Any,
        actions: Any,
        rewards: Any,
        discounts: Any,
        policy: Any,
        behaviour: Any,
        next_q: Any,
        next_actions: Any,
    ) -> Any:
        inputs = (LAMBDA, q, actions, rewards, discounts, policy, behaviour, next_q, next_actions)
        return _with_gradient(lambda: self.library.retrace_core(*inputs).loss, q)

    def double_q(
        self, q: Any, actions: Any, rewards: Any, discounts: Any, next_q: Any, selector: Any
    ) -> Any:
        inputs = (q, actions, rewards, discounts, next_q, selector)
        return _with_gradient(lambda: self.library.double_qlearning(*inputs).loss, q)


class Rlops(Shared):
    def gae(self, rewards: Any, discounts: Any, values: Any, next_values: Any) -> Any:
        inputs = (rewards, discounts, values, next_values, LAMBDA)
        return (rlops.generalized_advantage_estimation(*inputs).advantages,)

    def quantile(self, quantiles: Any, taus: Any, targets: Any) -> Any:
        inputs = (quantiles, taus, targets, KAPPA)
        return _with_gradient(lambda: rlops.quantile_regression_loss(*inputs).loss, quantiles)

    def sweep(self, q: Any, actions: Any, rewards: Any, discounts: Any) -> Any:
        return tuple(rlops.backward_q_sweep(q, actions, rewards, discounts))


class Trfl(Shared):
    def quantile(self, quantiles: Any, taus: Any, targets: Any) -> Any:
        """trfl has no quantile loss, so this is the pairwise formula that its users write."""

        def loss() -> tf.Tensor:
            errors = targets[:, None, :] - quantiles[:, :, None]
            weights = tf.abs(taus[:, None] - tf.cast(errors < 0, errors.dtype))
            return tf.reduce_sum(tf.reduce_mean(weights * trfl.huber_loss(errors, KAPPA), 2), 1)

        return _with_gradient(loss, quantiles)


def find(contender: str, kind: str) -> Callable[..., Any] | None:
    """The function that a contender, such as "trfl XLA", runs on a kind of workload."""
    return getattr(Rlops(rlops) if contender.startswith("rlops") else Trfl(trfl), kind, None)


def prepare(
    contender: str, function: Callable[..., Any], arrays: list[np.ndarray]
) -> Callable[[], Any]:
    """Returns a call of `function` that has been traced and compiled."""
    library, mode = contender.split()
    tensors = [tf.constant(x) for x in arrays]
    if mode == "eager":
        return lambda: function(*tensors)
    traced = tf.function(lambda *x: function(*x), autograph=False, jit_compile=mode == "XLA")
    choice = "auto" if mode == "XLA" else mode
    with rlops.backend(choice) if library == "rlops" else contextlib.nullcontext():
        traced(*tensors)
    return lambda: traced(*tensors)


def nothing(count: int) -> Callable[..., Any]:
    """A function that only returns `count` results."""
    return lambda *_: tuple(tf.constant(float(i)) for i in range(count))
