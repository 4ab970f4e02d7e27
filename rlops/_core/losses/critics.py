"""Ensembles of critics, stacked on the first axis."""

import functools

import numpy as np
import tensorflow as tf

from rlops._core.maths import guards
from rlops._core.maths.selection import masked_product_value, select
from rlops._core.primitives.td import loss_and_error


def min_over_critics(q_values: tf.Tensor) -> tf.Tensor:
    """The smallest of the critics' values; NaN if any is, which `reduce_min` does not promise."""
    unknown = tf.math.is_nan(q_values)
    smallest = tf.reduce_min(select(~unknown, q_values), 0)
    # A product, so that every critic's gradient is NaN too.
    nan_or_zero = select(~tf.reduce_any(unknown, 0), tf.zeros_like(smallest), np.nan)
    return smallest + guards.by_element(
        functools.partial(masked_product_value, nan_or_zero), tf.reduce_sum(q_values, 0)
    )


def ensemble_td_loss(
    q_values: tf.Tensor, target: tf.Tensor, huber_delta: tf.Tensor | None
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """The TD losses of `[N, B]` values summed over critics, the fixed target, and the errors."""
    target = tf.stop_gradient(target)
    losses, errors = loss_and_error(q_values, target, huber_delta)
    return tf.reduce_sum(losses, 0), target, errors
