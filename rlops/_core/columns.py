"""Views tensors of any rank as the `[T, N]` columns that the recurrence works on."""

import tensorflow as tf

from rlops._core.math import align


def to_columns(x: tf.Tensor, like: tf.Tensor) -> tf.Tensor:
    """Broadcasts `x` to `like` `[T, ...]`, aligned at the first axis, and flattens the rest."""
    shape = tf.shape(like)
    if not (x.shape.is_fully_defined() and x.shape == like.shape):
        x = tf.broadcast_to(align(x, like), shape)
    if like.shape.rank != 2:
        x = tf.reshape(x, [shape[0], tf.reduce_prod(shape[1:])])
    if like.shape.rank is not None:
        x.set_shape([like.shape[0], like.shape[1:].num_elements()])
    return x


def from_columns(x: tf.Tensor, like: tf.Tensor) -> tf.Tensor:
    """Gives `[T, N]` columns the shape of `like` again."""
    if like.shape.rank != 2:
        x = tf.reshape(x, tf.shape(like))
        x.set_shape(like.shape)
    return x
