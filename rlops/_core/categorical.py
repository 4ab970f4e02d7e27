"""Scoring and drawing discrete actions."""

import tensorflow as tf

from rlops._core.checks import require
from rlops._core.math import pick, select, size, take
from rlops._core.random import Seed, stateless_seed


def log_prob(
    logits: tf.Tensor,
    actions: tf.Tensor,
    legal: tf.Tensor | None,
    used: tf.Tensor | None = None,
    argument: str = "actions",
) -> tf.Tensor:
    """`log π(a)` from restricted logits, 0 where not used. An illegal action is a fault."""
    taken = take(tf.nn.log_softmax(logits), actions, argument, used=used)
    if legal is None:
        return taken
    allowed = pick(legal, actions)
    holds = allowed if used is None else allowed | ~used
    return require(holds, taken, argument, "must be allowed by legal_actions_mask")


def sample(probs: tf.Tensor, seed: Seed, argument: str) -> tf.Tensor:
    """One int32 index for each row of `[..., A]` weights, never one of weight 0."""
    totals = tf.cumsum(probs, -1)
    total, count = totals[..., -1:], size(probs, -1)
    draw = tf.random.stateless_uniform(tf.shape(total), stateless_seed(seed), dtype=probs.dtype)
    # The last possible action whose interval starts at or before the draw. Whatever the rounding
    # of the sums, that is a possible action.
    before = tf.concat([tf.zeros_like(total), totals[..., :-1]], -1)
    possible = probs > 0
    reached = tf.reduce_max(select(possible & (before <= draw * total), tf.range(count), -1), -1)
    first = tf.reduce_min(tf.where(possible, tf.range(count), count), -1)
    valid = tf.reduce_all((probs >= 0) & (total > 0) & tf.math.is_finite(total), -1)
    rule = "must give finite probabilities, none negative and not all 0"
    return require(valid, tf.maximum(reached, first), argument, rule)
