"""The advantage actor-critic loss, given any policy's log-probabilities and entropy."""

from typing import NamedTuple

import tensorflow as tf

from rlops._core.checking.arguments import LAMBDA, Discount, Kind, Mask
from rlops._core.maths import guards
from rlops._core.maths.limits import huber
from rlops._core.maths.selection import masked_product, select
from rlops._core.primitives.recurrence import recurrence
from rlops._core.primitives.returns import successor_values
from rlops._core.primitives.windows import lambda_return
from rlops._core.types import LossOutput

ARGUMENTS: dict[str, Kind | str] = {
    "baseline_values": "T B",
    "rewards": "T B",
    "pcontinues": Discount("T B"),
    "bootstrap_value": "B",
    "lambda_": LAMBDA,
    "entropy_cost": "() | B",
    "baseline_cost": "() | B",
    "mask": Mask("T B"),
    "truncated": Mask("T B"),
    "next_values": "T B",
}


class ActorCriticExtra(NamedTuple):
    """The terms of the loss, each times its cost, and what they were computed from."""

    entropy: tf.Tensor | None
    entropy_loss: tf.Tensor | None
    baseline_loss: tf.Tensor
    policy_gradient_loss: tf.Tensor
    advantages: tf.Tensor
    discounted_returns: tf.Tensor


def masked_returns(
    values: tf.Tensor,
    rewards: tf.Tensor,
    pcontinues: tf.Tensor,
    bootstrap_value: tf.Tensor,
    lambda_: tf.Tensor,
    mask: tf.Tensor | None,
    truncated: tf.Tensor | None,
    next_values: tf.Tensor | None,
    stop_gradients: bool,
) -> tf.Tensor:
    """The λ-returns of each column as if its masked steps were cut out; 0 at those steps."""
    if mask is not None:
        # A masked step hands on the value and the return that follow it, unchanged.
        skipped = tf.cast(~mask, values.dtype)
        values = recurrence(select(mask, values), skipped, bootstrap_value, reverse=True)
        rewards, pcontinues = select(mask, rewards), select(mask, pcontinues, 1)
        # As at the end of the rows, λ is not read at the last step that counts.
        more = tf.cumsum(tf.cast(mask, tf.int32), exclusive=True, reverse=True) > 0
        lambda_ = select(mask & more, lambda_, 1)
        truncated = None if truncated is None else truncated & mask
    following = tf.stop_gradient(successor_values(values, bootstrap_value, truncated, next_values))
    estimate = lambda_return if stop_gradients else lambda_return.graph
    returns = estimate(
        rewards, pcontinues, following, lambda_, truncated, None, argument="pcontinues"
    )
    return select(mask, returns)


def loss(
    log_probs: tf.Tensor,
    entropies: tuple[tf.Tensor, tf.Tensor] | None,
    values: tf.Tensor,
    returns: tf.Tensor,
    entropy_cost: tf.Tensor | None,
    baseline_cost: tf.Tensor,
    mask: tf.Tensor | None,
) -> LossOutput:
    """The loss of each column. `entropies` is the entropy and its loss."""

    def over_time(x: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(select(mask, x), 0)

    baseline = select(mask, values)
    advantages = returns - baseline
    baseline_loss = guards.times(baseline_cost, over_time(huber(advantages, None)))
    policy_loss = -over_time(guards.times(log_probs, returns - tf.stop_gradient(baseline)))
    total, entropy, entropy_loss = policy_loss + baseline_loss, None, None
    if entropies is not None:
        entropy, unweighted = map(over_time, entropies)
        entropy_loss = masked_product(entropy_cost, unweighted)
        total += entropy_loss
    extra = ActorCriticExtra(entropy, entropy_loss, baseline_loss, policy_loss, advantages, returns)
    return LossOutput(total, extra)
