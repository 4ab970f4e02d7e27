"""The one seed mechanism: stateless draws that a seed makes the same in every mode."""

import math
from collections.abc import Sequence
from typing import TypeAlias

import tensorflow as tf

from rlops._core.checking.arguments import Index
from rlops._core.checking.checks import current, require
from rlops._core.interop import device, private
from rlops._core.maths.axes import axis_size, size_bound, with_static_shape
from rlops._core.maths.selection import select
from rlops._core.types import TensorLike

Seed: TypeAlias = int | TensorLike | None
Shape: TypeAlias = tf.Tensor | Sequence[int | tf.Tensor]


def _philox() -> str:
    """The name under which to ask for Philox, which is the default except under XLA."""
    # Asked for by name, it scrambles the seed with dozens of ops in place of one.
    return "philox" if device.target() == "XLA" else "auto_select"


class _Integers(Index):
    def fault(self, *unused: object) -> None:  # type: ignore[override]
        return None


def _counted_seed(start: Sequence[int]) -> tf.Tensor:
    """A seed that counts up from `start` on each run of the function being traced."""
    count = private.hidden_variable(start)
    step = tf.raw_ops.AssignAddVariableOp(resource=count, value=tf.constant([0, 1], tf.int64))
    with tf.control_dependencies([step]):
        return tf.cast(tf.raw_ops.ReadVariableOp(resource=count, dtype=tf.int64), tf.int32)


def _fresh_seed() -> tf.Tensor:
    """A seed that is new on each call, and follows `tf.random.set_seed`."""
    trace_seed = None
    if tf.inside_function() and tf.compat.v1.executing_eagerly_outside_functions():
        # Left to itself, TensorFlow gives the first random op of every trace the same seed.
        with tf.init_scope():
            _, trace_seed = tf.compat.v1.get_seed(None)
    # XLA ignores an op's seed. A count is one for all replicas, and a SavedModel cannot hold it.
    can_count = not (tf.distribute.has_strategy() or private.inside_save())
    if trace_seed is not None and can_count and device.target() == "XLA":
        return _counted_seed([trace_seed, 0])
    return tf.random.uniform([2], maxval=tf.int32.max, dtype=tf.int32, seed=trace_seed)


def stateless_seed(seed: Seed) -> tf.Tensor:
    """The int32 `[2]` seed for `tf.random.stateless_*`.

    An integer `n` means `[0, n]`. The same seed gives the same draw on every call, in a
    `tf.function` too. None gives a new seed on every call, following `tf.random.set_seed`, and
    a Keras `SeedGenerator` its next.
    """
    if seed is None:
        return _fresh_seed()
    if type(seed).__name__ == "SeedGenerator":  # By name, so that Keras is not imported.
        seed = seed.next()  # type: ignore[union-attr]
    pair = current().check("seed", seed, _Integers("() | 2"))
    if pair.shape.rank != 1:
        pair = tf.concat([tf.zeros([1], pair.dtype), tf.reshape(pair, [-1])], 0)[-2:]
    if pair.dtype is tf.int64:
        # Some XLA kernels take only int32. Mixing in the high half keeps large seeds apart.
        high = tf.bitwise.right_shift(pair + 2**31, tf.constant(32, tf.int64))
        pair = tf.cast(pair + high * 0x9E3779B1, tf.int32)
    return with_static_shape(pair, tf.TensorShape([2]))


def split(seed: Seed, count: int) -> list[tf.Tensor]:
    """`count` independent stateless seeds, for an op that draws more than once."""
    return tf.unstack(tf.random.split(stateless_seed(seed), count, alg=_philox()), count)


def integers(shape: Shape, seed: Seed) -> tf.Tensor:
    """Uniform int32 draws, none negative."""
    count = _size(shape)
    draws = tf.random.stateless_uniform(
        [size_bound(count)], stateless_seed(seed), 0, tf.int32.max, tf.int32, alg=_philox()
    )
    return tf.reshape(draws[:count], shape)


def _size(shape: Shape) -> int | tf.Tensor:
    sizes = tf.cast(shape, tf.int32)
    known = tf.get_static_value(sizes)
    return tf.reduce_prod(sizes) if known is None else int(known.prod())


def _fractions(count: int | tf.Tensor, seed: Seed, dtype: tf.DType) -> tf.Tensor:
    """Under XLA, TensorFlow's first `count` uniform draws, and more if that depends on the data."""
    shape = [size_bound(count), dtype.size // 4]
    # XLA makes its floats from the high bits of each word, and TensorFlow from the low ones.
    words = tf.random.stateless_uniform(
        shape, stateless_seed(seed), None, None, tf.uint32, alg=_philox()
    )
    words = tf.cast(words, tf.int64)
    if dtype is tf.float32:
        return tf.cast(words[:, 0] % 2**23, dtype) * 2.0**-23
    return tf.cast(words[:, 0] % 2**20 * 2**32 + words[:, 1], dtype) * 2.0**-52


def uniform(shape: Shape, seed: Seed, dtype: tf.DType = tf.float32) -> tf.Tensor:
    """Draws from [0, 1), in float32 or float64."""
    if device.target() != "XLA":
        return tf.random.stateless_uniform(shape, stateless_seed(seed), dtype=dtype)
    count = _size(shape)
    return tf.reshape(_fractions(count, seed, dtype)[:count], shape)


def normal(shape: Shape, seed: Seed, dtype: tf.DType = tf.float32) -> tf.Tensor:
    """Standard normal draws, in float32 or float64."""
    if device.target() != "XLA":
        return tf.raw_ops.StatelessRandomNormal(shape=shape, seed=stateless_seed(seed), dtype=dtype)
    # The Box-Muller transform as TensorFlow's own kernels have it, for the same numbers.
    count = _size(shape)
    fractions = _fractions(count + 1, seed, dtype)
    first, second = fractions[:-1:2], fractions[1::2]
    radius, angle = tf.sqrt(-2 * tf.math.log(tf.maximum(first, 1e-7))), 2 * math.pi * second
    pairs = tf.stack([radius * tf.sin(angle), radius * tf.cos(angle)], 1)
    return tf.reshape(tf.reshape(pairs, [-1])[:count], shape)


def categorical(probs: tf.Tensor, seed: Seed, argument: str) -> tf.Tensor:
    """One int32 index for each row of `[..., A]` weights, never one of weight 0."""
    totals = tf.cumsum(probs, -1)
    total, count = totals[..., -1:], axis_size(probs, -1)
    draw = uniform(tf.shape(total), seed, probs.dtype)
    # The last possible action whose interval starts at or before the draw. Whatever the rounding
    # of the sums, that is a possible action.
    before = tf.concat([tf.zeros_like(total), totals[..., :-1]], -1)
    possible = probs > 0
    reached = tf.reduce_max(select(possible & (before <= draw * total), tf.range(count), -1), -1)
    first = tf.reduce_min(tf.where(possible, tf.range(count), count), -1)
    valid = tf.reduce_all((probs >= 0) & (total > 0) & tf.math.is_finite(total), -1)
    rule = "must give finite probabilities, none negative and not all 0"
    return require(valid, tf.maximum(reached, first), argument, rule)
