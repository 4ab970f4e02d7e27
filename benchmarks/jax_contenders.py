"""rlax on each workload, under `jit` and `vmap`. A parameter's name picks its input."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import rlax

from benchmarks.workloads import KAPPA, LAMBDA

VERSIONS = {"JAX": jax.__version__, "rlax": rlax.__version__}

_over_columns = functools.partial(jax.vmap, in_axes=1, out_axes=1)


def _with_gradient(loss: Callable[[Any], Any], source: Any) -> tuple[Any, Any]:
    value, pull_back = jax.vjp(loss, source)
    return value, pull_back(jnp.ones_like(value))[0]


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
        return (estimate(rewards, discounts, LAMBDA, all_values),)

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
        rest = (actions, rewards, discounts, next_q, selector)
        return _with_gradient(lambda x: rlax.l2_loss(jax.vmap(rlax.double_q_learning)(x, *rest)), q)


class Scatter:
    """The projection in linear time, for an even support: the fair baseline that no peer ships."""

    def projection(self, atoms: Any, probs: Any, support: Any) -> Any:
        last = len(support) - 1
        position = jnp.clip((atoms - support[0]) * last / (support[-1] - support[0]), 0, last)
        left = jnp.minimum(position.astype(jnp.int32), last - 1)
        rows, upper = jnp.arange(len(atoms))[:, None], probs * (position - left)
        mass = jnp.zeros((len(atoms), last + 1)).at[rows, left].add(probs - upper)
        return (mass.at[rows, left + 1].add(upper),)


def find(contender: str, kind: str) -> Callable[..., Any] | None:
    """The function that "rlax" or "JAX scatter" runs on a kind of workload."""
    return getattr(Rlax() if contender == "rlax" else Scatter(), kind, None)


def prepare(
    contender: str, function: Callable[..., Any], arrays: list[np.ndarray]
) -> Callable[[], Any]:
    """Returns a call of `function` that waits for its results."""
    compiled, inputs = jax.jit(function), [jnp.asarray(x) for x in arrays]
    return lambda: jax.block_until_ready(compiled(*inputs))


def nothing(count: int) -> Callable[..., Any]:
    """A function that only returns `count` results."""
    return lambda *_: tuple(jnp.float32(i) for i in range(count))
