"""The Lagrangian pieces that MPO and V-MPO share."""

from collections.abc import Callable, Sequence
from typing import Protocol, TypeAlias

import tensorflow as tf

from rlops._core.checking.arguments import NON_NEGATIVE, Real
from rlops._core.checking.checks import current, require
from rlops._core.interop.negation import negated
from rlops._core.maths import guards
from rlops._core.maths.limits import at_least
from rlops._core.maths.selection import masked_product, maybe_stop_gradient, select
from rlops._core.types import TensorLike

Projection: TypeAlias = Callable[[tf.Tensor], tf.Tensor] | None

LOSS_WEIGHTS = {f"{term}_loss_weight": "()" for term in ("policy", "temperature", "kl", "alpha")}

_SMALLEST_MULTIPLIER = 1e-10


class Penalty(Protocol):
    """The fields of a `LagrangePenalty`."""

    @property
    def alpha(self) -> TensorLike:
        """The multiplier."""

    @property
    def epsilon(self) -> TensorLike:
        """The bound."""

    @property
    def per_dimension(self) -> bool:
        """Whether each dimension has a bound of its own."""


def _read(
    label: str, penalty: Penalty, shape: str, project: Projection
) -> tuple[tf.Tensor, tf.Tensor]:
    """The projected multiplier of a `LagrangePenalty`, and its bound."""
    check = current().check
    alpha = check(f"{label}.alpha", penalty.alpha, shape)
    alpha = at_least(alpha, _SMALLEST_MULTIPLIER) if project is None else project(alpha)
    return alpha, check(f"{label}.epsilon", penalty.epsilon, Real("()", NON_NEGATIVE))


def temperature(penalty: Penalty, project: Projection) -> tuple[tf.Tensor, tf.Tensor]:
    """The temperature η and the bound ε of the step that weights the samples."""
    eta, epsilon = _read("temperature_constraint", penalty, "()", project)
    rule = "must be positive after projection_operator"
    return require(negated(eta <= 0), eta, "temperature_constraint.alpha", rule), epsilon


def kl_losses(
    constraints: Sequence[tuple[TensorLike, Penalty]],
    project: Projection,
    stop: bool,
    mask: tf.Tensor | None = None,
) -> tuple[tf.Tensor, tf.Tensor]:
    """The sums of `α·KL` and of `α·(ε − KL)`, in the shape that the call has bound to `...`."""
    penalties, duals = [], []
    for i, (kl, penalty) in enumerate(constraints):
        label, wide = f"kl_constraints[{i}]", penalty.per_dimension
        kl = current().check(label, kl, f"... D{i}" if wide else "...")
        alpha, epsilon = _read(label, penalty, f"() | D{i}" if wide else "()", project)
        kl = select(mask[..., None] if wide and mask is not None else mask, kl)
        penalty_term = guards.times(maybe_stop_gradient(alpha, stop), kl)
        dual = guards.times(alpha, epsilon - maybe_stop_gradient(kl, stop))
        penalties.append(tf.reduce_sum(penalty_term, -1) if wide else penalty_term)
        duals.append(select(mask, tf.reduce_sum(dual, -1) if wide else dual))
    zero = tf.zeros([], current().real)
    return sum(penalties, zero), sum(duals, zero)


def combine(
    terms: Sequence[tf.Tensor], factors: Sequence[tf.Tensor], mask: tf.Tensor | None = None
) -> tuple[tf.Tensor, list[tf.Tensor]]:
    """The weighted sum of the terms, and each term in the sum's shape; all 0 where masked."""
    loss = sum(masked_product(factor, term) for factor, term in zip(factors, terms, strict=True))
    return select(mask, loss), [select(mask, term + tf.zeros_like(loss)) for term in terms]
