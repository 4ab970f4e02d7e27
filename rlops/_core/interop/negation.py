"""The negation of a comparison, in a form that stays true for NaN."""

import tensorflow as tf

from rlops._core.types import TensorLike


def negated(comparison: TensorLike) -> TensorLike:
    """`~comparison`. TensorFlow's graph optimiser would turn `~(x > y)` into `x <= y`."""
    return tf.equal(comparison, False) if tf.is_tensor(comparison) else ~comparison
