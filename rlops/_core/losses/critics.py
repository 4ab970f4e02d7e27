"""Ensembles of critics, stacked on the first axis."""

import functools

import numpy as np
import tensorflow as tf

from rlops._core.maths import guards
from rlops._core.maths.selection import masked_product_value, select


def min_over_critics(q_values: tf.Tensor) -> tf.Tensor:
    """The smallest of the critics' values; NaN if any is, which `reduce_min` does not promise."""
    unknown = tf.math.is_nan(q_values)
    smallest = tf.reduce_min(select(~unknown, q_values), 0)
    # A product, so that every critic's gradient is NaN too.
    nan_or_zero = select(~tf.reduce_any(unknown, 0), tf.zeros_like(smallest), np.nan)
    return smallest + guards.by_element(
        functools.partial(masked_product_value, nan_or_zero), tf.reduce_sum(q_values, 0)
    )
