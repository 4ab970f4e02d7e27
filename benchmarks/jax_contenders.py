"""rlax on each workload, under `jit` and `vmap`. A parameter's name picks its input."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import rlax

from benchmarks.workloads import KAPPA, LAMBDA, WINDOW

VERSIONS = {"JAX": jax.__version__, "rlax": rlax.__version__}

_over_columns = functools.partial(jax.vmap, in_axes=1, out_axes=1)


def _with_gradient(loss: Callable[[Any], Any], source: Any) -> tuple[Any, Any]:
    value, pull_back = jax.vjp(loss, source)
    return value, pull_back(jnp.ones_like(value))[0]


def _squared(td_error: Callable[..., Any], source: Any, *rest: Any) -> tuple[Any, Any]:
    return _with_gradient(lambda x: rlax.l2_loss(jax.vmap(td_error)(x, *rest)), source)


class Rlax:
    def projection(self, atoms: Any, probs: Any, support: Any) -> Any:
        return (jax.vmap(rlax.categorical_l2_project, (0, 0, None))(atoms, probs, support),)

    def vtrace(
        self, log_rhos: Any, discounts: Any, rewards: Any, values: Any, bootstrap: Any
    ) -> Any:
        following = jnp.concatenate([values[1:], bootstrap[None]])
        estimate = _over_columns(rlax.vtrace_td_error_and_advantage)
        result = estimate(values, following, rewards, discounts, jnp.exp(log_rhos))
        return values + result.errors, result.pg_advantage

    def gae(self, rewards: Any, discounts: Any, all_values: Any) -> Any:
        estimate = jax.vmap(rlax.truncated_generalized_advantage_estimation, (1, 1, None, 1), 1)
        advantages = estimate(rewards, discounts, LAMBDA, all_values)
        return advantages, advantages + all_values[:-1]

    def lambda_returns(self, rewards: Any, discounts: Any, next_values: Any) -> Any:
        estimate = _over_columns(lambda *x: rlax.lambda_returns(*x, LAMBDA))
        return (estimate(rewards, discounts, next_values),)

    def n_step(self, rewards: Any, discounts: Any, next_values: Any) -> Any:
        estimate = _over_columns(lambda *x: rlax.n_step_bootstrapped_returns(*x, WINDOW))
        return (estimate(rewards, discounts, next_values),)

    def td_lambda(self, values: Any, rewards: Any, discounts: Any, bootstrap: Any) -> Any:
        errors = _over_columns(lambda *x: rlax.td_lambda(*x, LAMBDA))
        rest = (rewards, discounts, jnp.concatenate([values[1:], bootstrap[None]]))
        return _with_gradient(lambda x: rlax.l2_loss(errors(x, *rest)).sum(0), values)

    def td(self, values: Any, rewards: Any, discounts: Any, following: Any) -> Any:
        return _squared(rlax.td_learning, values, rewards, discounts, following)

    def q_learning(self, q: Any, actions: Any, rewards: Any, discounts: Any, next_q: Any) -> Any:
        return _squared(rlax.q_learning, q, actions, rewards, discounts, next_q)

    def sarsa(
        self, q: Any, actions: Any, rewards: Any, discounts: Any, next_q: Any, next_actions: Any
    ) -> Any:
        return _squared(rlax.sarsa, q, actions, rewards, discounts, next_q, next_actions)

    def c51(
        self,
        support: Any,
        logits: Any,
        actions: Any,
        rewards: Any,
        discounts: Any,
        next_logits: Any,
    ) -> Any:
        loss = jax.vmap(rlax.categorical_q_learning, (None, 0, 0, 0, 0, None, 0))
        rest = (actions, rewards, discounts, support, next_logits)
        return _with_gradient(lambda x: loss(support, x, *rest), logits)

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
        errors = _over_columns(lambda *x: rlax.retrace(*x, LAMBDA))
        rest = (next_q, actions, next_actions, rewards, discounts, policy, behaviour)
        return _with_gradient(lambda x: rlax.l2_loss(errors(x, *rest)), q)

    def quantile(self, quantiles: Any, taus: Any, targets: Any) -> Any:
        loss = jax.vmap(lambda x, y: rlax.quantile_regression_loss(x, taus, y, KAPPA))
        return _with_gradient(lambda x: loss(x, targets), quantiles)

    def double_q(
        self, q: Any, actions: Any, rewards: Any, discounts: Any, next_q: Any, selector: Any
    ) -> Any:
        return _squared(rlax.double_q_learning, q, actions, rewards, discounts, next_q, selector)


def find(library: str, kind: str) -> Callable[..., Any] | None:
    """The function that rlax runs on a kind of workload."""
    return getattr(Rlax(), kind, None)


def prepare(
    library: str, mode: str, function: Callable[..., Any], arrays: list[np.ndarray]
) -> Callable[[int], Any]:
    """Returns what calls `function` a number of times, in the same loop as TensorFlow's."""

    @jax.jit
    def loop(count: Any, *inputs: Any) -> Any:
        def step(carry: Any) -> Any:
            i, tied = jax.lax.optimization_barrier((carry[0], inputs))
            return i + 1, function(*tied)

        start = 0, jax.tree.map(jnp.zeros_like, jax.eval_shape(function, *inputs))
        return jax.lax.while_loop(lambda carry: carry[0] < count, step, start)[1]

    tensors = [jnp.asarray(x) for x in arrays]
    return lambda count: jax.block_until_ready(loop(count, *tensors))
