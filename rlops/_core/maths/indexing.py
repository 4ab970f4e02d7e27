"""Reading tensors at actions and lengths, and checking those where they are read."""

import numpy as np
import tensorflow as tf

from rlops._core.checking.arguments import (
    DISCOUNT,
    DISCOUNT_RULE,
    INDEX_RULE,
    LEGAL_RULE,
    LENGTH_RULE,
    SUPPORT_RULE,
)
from rlops._core.checking.checks import require
from rlops._core.maths.axes import axis_size
from rlops._core.maths.selection import select


def one_hot(indices: tf.Tensor, count: int | tf.Tensor) -> tf.Tensor:
    """`[...]` indices as `[..., count]` flags."""
    return tf.equal(indices[..., None], tf.cast(tf.range(count), indices.dtype))


def take_unchecked(
    values: tf.Tensor, indices: tf.Tensor, axis: int = -1, keep: tf.Tensor | None = None
) -> tf.Tensor:
    """`take` with no check: an index out of range gives 0, but rows in `keep` keep a gradient."""
    count, batch = axis_size(values, axis), indices.shape
    known = values.shape.is_fully_defined() and batch.is_fully_defined()
    if known and count > 2 and values.shape[:axis] == batch and not tf.executing_eagerly():
        # Once traced, faster than a sum of over two, but its gradient needs shapes and many ops.
        inside = _in_range(indices, count)
        rows = tf.gather(values, select(inside, indices), axis=batch.rank, batch_dims=batch.rank)
        inside = inside if keep is None else inside | keep
        inside = inside[..., None] if axis == -2 else inside
        return inside & rows if values.dtype.is_bool else select(inside, rows)
    chosen = one_hot(indices, count)
    if keep is not None:
        chosen |= keep[..., None]
    if axis == -2:
        chosen = chosen[..., None]
    if values.dtype.is_bool:
        return tf.reduce_any(chosen & values, axis)
    return tf.reduce_sum(select(chosen, values), axis)


def _in_range(indices: tf.Tensor, count: int | tf.Tensor) -> tf.Tensor:
    return (indices >= 0) & (indices < tf.cast(count, indices.dtype))


def require_index(
    x: tf.Tensor, indices: tf.Tensor, count: int | tf.Tensor, argument: str
) -> tf.Tensor:
    """Returns `x`, which has the shape of `indices`, provided that they are in `[0, count)`."""
    return require(_in_range(indices, count), x, argument, INDEX_RULE)


def take(
    values: tf.Tensor,
    indices: tf.Tensor,
    argument: str,
    *,
    axis: int = -1,
    used: tf.Tensor | None = None,
) -> tf.Tensor:
    """`values[..., indices]` along axis −1 or −2, reading nothing else.

    An index out of range is reported as a fault of `argument`. Where `used` is false the index may
    be anything and the result is 0.
    """
    valid = _in_range(indices, axis_size(values, axis))
    if used is not None:
        indices, valid = select(used, indices, -1), valid | ~used
    # A bad row stays connected, so that its NaN reaches the gradient too.
    taken = take_unchecked(values, indices, axis, ~valid)
    return require(valid[..., None] if axis == -2 else valid, taken, argument, INDEX_RULE)


def take_greedy(
    values: tf.Tensor,
    selector: tf.Tensor,
    legal: tf.Tensor | None = None,
    used: tf.Tensor | None = None,
    *,
    axis: int = -1,
    argument: str = "legal_actions_mask_t",
) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns `values` (actions on axis −1 or −2) at the best legal action, and that action.

    Ties go to the first action. NaN in a legal entry of `selector` gives NaN. A row with no legal
    action is a fault of `argument` where `used` is true or None; it gives NaN and action 0.
    """
    scores = select(legal, tf.stop_gradient(selector), -np.inf)
    # In int64 until the end, since a GPU leaves arithmetic on int32 to the host.
    action = tf.argmax(scores, -1, tf.int64)
    # XLA sums floats faster than it joins flags.
    found = ~tf.math.is_nan(tf.reduce_sum(abs(scores), -1))
    if legal is not None:
        # Legal scores of −inf tie with the illegal ones.
        first_legal = tf.argmax(tf.cast(legal, tf.float32), -1, tf.int64)
        action = tf.where(take_unchecked(legal, action), action, first_legal)
        any_legal = tf.reduce_any(legal, -1)
        found &= any_legal
    action = select(found, action)

    def per_row(flags: tf.Tensor) -> tf.Tensor:
        return flags[..., None] if axis == -2 else flags

    value = select(per_row(found), take_unchecked(values, action, axis), np.nan)
    if legal is not None:
        allowed = any_legal if used is None else any_legal | ~used
        value = require(per_row(allowed), value, argument, LEGAL_RULE)
    return value, tf.cast(action, tf.int32)


def steps_within(lengths: tf.Tensor, steps: int | tf.Tensor) -> tf.Tensor:
    """`[T, B]` flags of the steps that lie inside sequences of these `[B]` lengths."""
    return tf.cast(tf.range(steps), lengths.dtype)[:, None] < lengths


def require_lengths(
    x: tf.Tensor, lengths: tf.Tensor, steps: int | tf.Tensor, argument: str
) -> tf.Tensor:
    """Returns `x`, to which `lengths` broadcasts, if they are whole and in `[0, steps]`."""
    holds = (lengths >= 0) & (lengths <= tf.cast(steps, lengths.dtype)) & tf.equal(lengths % 1, 0)
    return require(holds, x, argument, LENGTH_RULE)


def require_discount(discounts: tf.Tensor, argument: str, hint: str = "") -> tf.Tensor:
    """Returns `discounts`, provided that none is outside [0, 1]."""
    return require(~((discounts < 0) | (discounts > 1)), discounts, argument, DISCOUNT_RULE + hint)


def require_padded_discount(discounts: tf.Tensor, argument: str) -> tf.Tensor:
    """`require_discount`, where padding may hold an infinity."""
    return require(DISCOUNT.holds(discounts), discounts, argument, DISCOUNT_RULE)


def require_support(support: tf.Tensor, x: tf.Tensor, argument: str) -> tf.Tensor:
    """Returns `x`, provided that `support` is finite and strictly increasing."""
    increasing = tf.reduce_all(support[1:] > support[:-1]) & (tf.size(support) > 0)
    holds = increasing & tf.reduce_all(tf.math.is_finite(support))
    return require(holds, x, argument, SUPPORT_RULE)
