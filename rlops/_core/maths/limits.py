"""Clipping, and the Huber loss, in forms that pass NaN on."""

import math

import tensorflow as tf

from rlops._core.maths import guards
from rlops._core.maths.selection import select

K3_EXACT_UP_TO = 20.0
_EXP_SPLIT = 64.0


def nan_to_gradient(result: tf.Tensor, source: tf.Tensor) -> tf.Tensor:
    """`result`, with a NaN gradient by `source` wherever it is NaN itself.

    A clip or a maximum gives a gradient of 0 to what it does not choose. Without this, training
    would go on as if nothing were wrong while the loss is NaN.
    """
    fixed = tf.stop_gradient(result)
    nan_or_zero = tf.where(tf.math.is_nan(fixed), fixed, tf.zeros([], result.dtype))
    return result + tf.raw_ops.MulNoNan(x=source, y=nan_or_zero)


def at_most(x: tf.Tensor, limit: tf.Tensor | float) -> tf.Tensor:
    """`min(x, limit)`, NaN if either is. `tf.minimum` does not promise that on every device."""
    limit = tf.convert_to_tensor(limit, x.dtype)
    return tf.where((x <= limit) | tf.math.is_nan(x), x, limit)


def at_least(x: tf.Tensor, limit: tf.Tensor | float) -> tf.Tensor:
    """`max(x, limit)`, NaN if either is."""
    return -at_most(-x, -limit)


def clip(x: tf.Tensor, low: tf.Tensor | float, high: tf.Tensor | float) -> tf.Tensor:
    """`x` held to `[low, high]`, NaN if any of them is."""
    return at_most(at_least(x, low), high)


def times_exp(factor: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
    """`factor·eˣ`, even if eˣ alone overflows or `factor` is 0. `factor` gets no gradient."""
    factor = tf.stop_gradient(factor)
    x = select(~(tf.equal(factor, 0) & (x > 0)), x)
    shift = _EXP_SPLIT * tf.cast(x > _EXP_SPLIT, x.dtype)
    return tf.where(shift > 0, factor * math.exp(_EXP_SPLIT), factor) * tf.exp(x - shift)


def k3_divergence(log_ratio: tf.Tensor) -> tf.Tensor:
    """`ρ − 1 − log ρ` up to `K3_EXACT_UP_TO`, and its tangent beyond, so it does not overflow."""
    exact = at_most(log_ratio, K3_EXACT_UP_TO)
    excess = tf.nn.relu(log_ratio - K3_EXACT_UP_TO)
    return tf.math.expm1(exact) - exact + math.expm1(K3_EXACT_UP_TO) * excess


def huber(x: tf.Tensor, delta: tf.Tensor | None) -> tf.Tensor:
    """`½x²` within ±`delta` (everywhere if None), and linear beyond."""
    if delta is None:
        return 0.5 * guards.square(x)
    return guards.by_element(_huber, x, delta)


def _huber(x: tf.Tensor, delta: tf.Tensor) -> tf.Tensor:
    # In this form no large terms cancel, so the gradient of a tiny x is exact.
    slope = tf.where(tf.abs(x) <= delta, x, delta * tf.sign(x))
    return slope * (x - 0.5 * slope)
