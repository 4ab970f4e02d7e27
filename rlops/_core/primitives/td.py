"""One-step targets and the loss on the value of the action taken."""

import tensorflow as tf

from rlops._core.maths.axes import axis_size
from rlops._core.maths.indexing import (
    require_discount,
    require_index,
    require_padded_discount,
    take,
    take_greedy,
    take_unchecked,
)
from rlops._core.maths.limits import huber
from rlops._core.maths.selection import masked_product_value
from rlops._core.native.primitive import primitive


@primitive("RlopsGreedyTarget", xla_from=1024, output_types=[None, tf.int32])
def greedy_target(
    rewards: tf.Tensor,
    pcontinues: tf.Tensor,
    q_values: tf.Tensor,
    selector: tf.Tensor | None,
    legal: tf.Tensor | None,
) -> tuple[tf.Tensor, tf.Tensor]:
    """`r + γ·Q(a*)` and `a*`, the legal action best by `selector` (by default, by Q itself)."""
    pcontinues = require_discount(pcontinues, "pcont_t")
    selector = q_values if selector is None else selector
    value, action = take_greedy(q_values, selector, legal, tf.not_equal(pcontinues, 0))
    return rewards + masked_product_value(pcontinues, value), action


@primitive("RlopsActionTarget")
def action_target(
    rewards: tf.Tensor,
    pcontinues: tf.Tensor,
    q_values: tf.Tensor,
    actions: tf.Tensor,
    *,
    argument: str,
) -> tf.Tensor:
    """`r + γ·Q(a)`. An action out of range is a fault of `argument` even where γ is 0."""
    pcontinues = require_padded_discount(pcontinues, "pcont_t")
    target = rewards + masked_product_value(pcontinues, take_unchecked(q_values, actions))
    return require_index(target, actions, axis_size(q_values, -1), argument)


def greedy_value(pcontinues: tf.Tensor, q_values: tf.Tensor, legal: tf.Tensor | None) -> tf.Tensor:
    """The best legal value of `[..., A]`, with no gradient; 0 where the episode terminated."""
    alive = tf.cast(tf.not_equal(pcontinues, 0), q_values.dtype)
    return greedy_target(tf.zeros_like(alive), alive, q_values, None, legal)[0]


def loss_and_error(
    prediction: tf.Tensor, target: tf.Tensor, huber_delta: tf.Tensor | None
) -> tuple[tf.Tensor, tf.Tensor]:
    """The squared or Huber loss, and the error `target − prediction`."""
    error = target - prediction
    return huber(error, None if huber_delta is None else tf.stop_gradient(huber_delta)), error


@primitive("RlopsTdLoss", differentiable_by=["values"])
def td_loss(
    values: tf.Tensor,
    rewards: tf.Tensor,
    huber_delta: tf.Tensor | None,
    pcontinues: tf.Tensor | None,
    next_values: tf.Tensor | None,
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """`loss_and_error`, and its fixed target: `r + γ·v`, or the rewards alone."""
    if pcontinues is not None:
        rewards += masked_product_value(require_padded_discount(pcontinues, "pcont_t"), next_values)
    target = tf.stop_gradient(rewards)
    return *loss_and_error(values, target, huber_delta), target


td_loss.has_gradient_kernel("RlopsTdLossGrad", upstreams=3, by=["values"])


def value_target(rewards: tf.Tensor, pcontinues: tf.Tensor, next_values: tf.Tensor) -> tf.Tensor:
    """`r + γ·v` and the check of γ, in one op. The caller stops its gradient."""
    return td_loss(rewards, rewards, None, pcontinues, next_values)[2]


@primitive("RlopsActionTdLoss", differentiable_by=["q_values", "target"], xla_from=8192)
def action_td_loss(
    q_values: tf.Tensor,
    target: tf.Tensor,
    actions: tf.Tensor,
    huber_delta: tf.Tensor | None,
    *,
    argument: str,
) -> tuple[tf.Tensor, tf.Tensor]:
    """`loss_and_error` of `[..., A]` values at `actions`. The caller stops the target."""
    return loss_and_error(take(q_values, actions, argument), target, huber_delta)


action_td_loss.has_gradient_kernel("RlopsActionTdLossGrad", upstreams=2, by=["q_values", "target"])
