"""Selections and products that keep unused NaN and inf out of values and gradients."""

import tensorflow as tf

from rlops._core.maths.axes import with_fresh_sizes


def select(mask: tf.Tensor | None, x: tf.Tensor, otherwise: float = 0) -> tf.Tensor:
    """`x` where `mask` is true or None. Apply it to inputs, before any arithmetic on them."""
    if mask is None:
        return x
    return with_fresh_sizes(tf.where(mask, x, tf.constant(otherwise, x.dtype)))


def maybe_stop_gradient(target: tf.Tensor, stop: bool) -> tf.Tensor:
    """`target`, with no gradient if `stop`."""
    return tf.stop_gradient(target) if stop else target


def zero_if_unused(weight: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
    """`x`, with 0 for the NaN and inf that a `weight` of 0 leaves unused."""
    return select(tf.not_equal(weight, 0) | tf.math.is_finite(x), x)


def masked_product_value(weight: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
    """The value of `masked_product` in one op, where no derivative by `weight` is needed at 0."""
    # Unlike `*`, this op's gradient by `weight` does not read `x` where the result goes unused.
    return tf.raw_ops.MulNoNan(x=x, y=weight)


def masked_product(weight: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
    """`weight·x`, where 0·NaN and 0·inf are 0. At 0, the derivative by `weight` is a finite `x`."""
    return masked_product_value(weight, zero_if_unused(weight, x))


def bootstrap(reward: tf.Tensor, pcont: tf.Tensor, value: tf.Tensor) -> tf.Tensor:
    """The one-step target `r + γ·v`, which does not read `v` where γ is 0."""
    return reward + masked_product(pcont, value)


def expectation(probs: tf.Tensor, x: tf.Tensor, axis: int = -1) -> tf.Tensor:
    """`Σ p·x`, which does not read `x` where `p` is 0."""
    return tf.reduce_sum(masked_product(probs, x), axis)
