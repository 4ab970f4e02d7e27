"""Means and standard scores of the entries that a mask selects, on one replica."""

import tensorflow as tf

from rlops._core.maths import statistics
from rlops._core.maths.axes import shape_of, with_static_shape
from rlops._core.maths.selection import select
from rlops._core.native.primitive import primitive


@primitive("RlopsMaskedMean", differentiable_by=["x"], xla_from=256)
def masked_mean(x: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
    """The mean over all axes, and 0 where nothing is selected."""
    return tf.reduce_sum(select(mask, x)) / statistics.count(x, mask)


masked_mean.has_gradient_kernel("RlopsMaskedMeanGrad", upstreams=1, by=["x"])


@primitive("RlopsStandardize", differentiable_by=["x", "epsilon"], xla_from=128)
def standardize_rows(
    x: tf.Tensor, epsilon: tf.Tensor | None, mask: tf.Tensor | None, *, ignore_rounding: bool
) -> tf.Tensor:
    """`statistics.standardize` along the last axis."""
    return statistics.standardize(x, mask, epsilon, by_row=True, ignore_rounding=ignore_rounding)


standardize_rows.has_gradient_kernel("RlopsStandardizeGrad", upstreams=1, by=["x"])


def standardize_all(x: tf.Tensor, epsilon: tf.Tensor, mask: tf.Tensor | None) -> tf.Tensor:
    """`statistics.standardize` over all axes."""
    if x.shape.rank == 1:
        return standardize_rows(x, epsilon, mask, ignore_rounding=True)
    flat_mask = None if mask is None else tf.reshape(mask, [-1])
    scores = standardize_rows(tf.reshape(x, [-1]), epsilon, flat_mask, ignore_rounding=True)
    return with_static_shape(tf.reshape(scores, shape_of(x)), x.shape)
