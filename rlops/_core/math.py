"""Small pieces of arithmetic that keep unused NaN and inf out of values and gradients."""

import numpy as np
import tensorflow as tf

from rlops._core.arguments import INDEX_RULE, LEGAL_RULE, LENGTH_RULE, SUPPORT_RULE
from rlops._core.checks import require


def select(mask: tf.Tensor | None, x: tf.Tensor, otherwise: float = 0) -> tf.Tensor:
    """`x` where `mask` is true or None. Apply it to inputs, before any arithmetic on them."""
    return x if mask is None else tf.where(mask, x, tf.constant(otherwise, x.dtype))


def hold(target: tf.Tensor, stop: bool) -> tf.Tensor:
    """`target`, with no gradient if `stop`."""
    return tf.stop_gradient(target) if stop else target


def gated(weight: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
    """`x`, with 0 for the NaN and inf that a `weight` of 0 leaves unused."""
    return select(tf.not_equal(weight, 0) | tf.math.is_finite(x), x)


def times(weight: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
    """The value of `weighted` in one op, where no derivative by `weight` is needed at 0."""
    # Unlike `*`, this op's gradient by `weight` does not read `x` where the result goes unused.
    return tf.raw_ops.MulNoNan(x=x, y=weight)


def weighted(weight: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
    """`weight·x`, where 0·NaN and 0·inf are 0. At 0, the derivative by `weight` is a finite `x`."""
    return times(weight, gated(weight, x))


def bootstrap(reward: tf.Tensor, pcont: tf.Tensor, value: tf.Tensor) -> tf.Tensor:
    """The one-step target `r + γ·v`, which does not read `v` where γ is 0."""
    return reward + weighted(pcont, value)


def expectation(probs: tf.Tensor, x: tf.Tensor, axis: int = -1) -> tf.Tensor:
    """`Σ p·x`, which does not read `x` where `p` is 0."""
    return tf.reduce_sum(weighted(probs, x), axis)


def cross_entropy(labels: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
    """`−Σ labels·log softmax(logits)` over the last axis; −inf logits may have label 0."""
    return -expectation(labels, tf.nn.log_softmax(logits))


def entropy(logits: tf.Tensor) -> tf.Tensor:
    """Entropy of `softmax(logits)` over the last axis; logits may be −inf."""
    log_probs = tf.nn.log_softmax(logits)
    return -expectation(tf.exp(log_probs), log_probs)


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


def huber(x: tf.Tensor, delta: tf.Tensor | None) -> tf.Tensor:
    """`½x²` within ±`delta` (everywhere if None), and linear beyond."""
    if delta is None:
        return 0.5 * tf.square(x)
    # In this form no large terms cancel, so the gradient of a tiny x is exact.
    slope = tf.where(tf.abs(x) <= delta, x, delta * tf.sign(x))
    return slope * (x - 0.5 * slope)


def size(x: tf.Tensor, axis: int) -> int | tf.Tensor:
    """The size of one axis, as a Python int where it is known."""
    # Not `x.shape[axis]`, which after `disable_v2_behavior()` is a Dimension and never None.
    known = None if x.shape.rank is None else x.shape.as_list()[axis]
    return tf.shape(x)[axis] if known is None else known


def rank_of(x: tf.Tensor) -> int | tf.Tensor:
    """The number of axes, as a Python int where it is known."""
    return tf.rank(x) if x.shape.rank is None else x.shape.rank


def append_axes(x: tf.Tensor, count: int | tf.Tensor) -> tf.Tensor:
    """`x` with `count` more axes of size 1, so that it broadcasts along the first axes."""
    if isinstance(count, int):
        return x[(..., *[None] * count)] if count else x
    return tf.reshape(x, tf.concat([tf.shape(x), tf.ones([count], tf.int32)], 0))


def align(x: tf.Tensor, like: tf.Tensor) -> tf.Tensor:
    """Aligns `x` with the first axes of `like`, where broadcasting would take the last."""
    return x if x.shape.rank == 0 else append_axes(x, rank_of(like) - rank_of(x))


def shaped(x: tf.Tensor, shape: tf.TensorShape) -> tf.Tensor:
    """`x`, known to have this shape. Forward mode cannot trace `tf.ensure_shape`."""
    x.set_shape(shape)
    return x


def one_hot(indices: tf.Tensor, count: int | tf.Tensor) -> tf.Tensor:
    """`[...]` indices as `[..., count]` flags."""
    return tf.equal(indices[..., None], tf.cast(tf.range(count), indices.dtype))


def pick(
    values: tf.Tensor, indices: tf.Tensor, axis: int = -1, keep: tf.Tensor | None = None
) -> tf.Tensor:
    """`take` with no check: an index out of range gives 0, but rows in `keep` keep a gradient."""
    count, batch = size(values, axis), indices.shape
    known = values.shape.is_fully_defined() and batch.is_fully_defined()
    if known and count and values.shape[:axis] == batch and not tf.executing_eagerly():
        # Far faster than the sum below once traced, but its gradient needs shapes and many ops.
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
    valid = _in_range(indices, size(values, axis))
    if used is not None:
        indices, valid = select(used, indices, -1), valid | ~used
    # A bad row stays connected, so that its NaN reaches the gradient too.
    taken = pick(values, indices, axis, ~valid)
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
    action = tf.argmax(scores, -1, tf.int32)
    found = ~tf.reduce_any(tf.math.is_nan(scores), -1)
    if legal is not None:
        # Legal scores of −inf tie with the illegal ones.
        first_legal = tf.argmax(tf.cast(legal, tf.int32), -1, tf.int32)
        action = tf.where(pick(legal, action), action, first_legal)
        any_legal = tf.reduce_any(legal, -1)
        found &= any_legal
    action = select(found, action)

    def per_row(flags: tf.Tensor) -> tf.Tensor:
        return flags[..., None] if axis == -2 else flags

    value = select(per_row(found), pick(values, action, axis), np.nan)
    if legal is not None:
        allowed = any_legal if used is None else any_legal | ~used
        value = require(per_row(allowed), value, argument, LEGAL_RULE)
    return value, action


def require_support(support: tf.Tensor, x: tf.Tensor, argument: str) -> tf.Tensor:
    """Returns `x`, provided that `support` is finite and strictly increasing."""
    increasing = tf.reduce_all(support[1:] > support[:-1]) & (tf.size(support) > 0)
    holds = increasing & tf.reduce_all(tf.math.is_finite(support))
    return require(holds, x, argument, SUPPORT_RULE)


def within(lengths: tf.Tensor, steps: int | tf.Tensor) -> tf.Tensor:
    """`[T, B]` flags of the steps that lie inside sequences of these `[B]` lengths."""
    return tf.cast(tf.range(steps), lengths.dtype)[:, None] < lengths


def require_lengths(
    x: tf.Tensor, lengths: tf.Tensor, steps: int | tf.Tensor, argument: str
) -> tf.Tensor:
    """Returns `x`, to which `lengths` broadcasts, if they are whole and in `[0, steps]`."""
    holds = (lengths >= 0) & (lengths <= tf.cast(steps, lengths.dtype)) & tf.equal(lengths % 1, 0)
    return require(holds, x, argument, LENGTH_RULE)
