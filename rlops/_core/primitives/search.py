"""Binary search in stock ops."""

import tensorflow as tf

from rlops._core import device


def lookup(table: tf.Tensor, indices: tf.Tensor) -> tf.Tensor:
    """Reads `[B, N]` entries from `table`, which is `[K]` or has a row `[B, K]` for each."""
    if table.shape.rank == 2:
        return tf.gather(table, indices, batch_dims=1)
    # Along axis 0, gather's gradient would be sparse.
    return tf.gather(table[None], indices, axis=1)[0]


def count_below(table: tf.Tensor, x: tf.Tensor, *, or_equal: bool) -> tf.Tensor:
    """For each of `x` `[B, N]`, how many entries of a sorted `table` (see `lookup`) are less."""
    table, x = tf.stop_gradient(table), tf.stop_gradient(x)
    remaining = tf.compat.dimension_value(table.shape[-1])
    if device.target() != "XLA" or not remaining:
        side = "right" if or_equal else "left"
        if table.shape.rank == 2:
            return tf.searchsorted(table, x, side)
        return tf.reshape(tf.searchsorted(table[None], tf.reshape(x, [1, -1]), side), tf.shape(x))
    # XLA's searchsorted compares every pair.
    below = tf.less_equal if or_equal else tf.less
    count = tf.zeros_like(x, tf.int32)
    while remaining > 1:
        half = remaining // 2
        count += tf.where(below(lookup(table, count + (half - 1)), x), half, 0)
        remaining -= half
    return count + tf.cast(below(lookup(table, count), x), tf.int32)
