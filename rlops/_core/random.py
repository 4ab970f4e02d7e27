"""The one seed mechanism: every random op draws statelessly from `stateless_seed(seed)`."""

from typing import TypeAlias

import tensorflow as tf

from rlops._core.arguments import Index
from rlops._core.checks import current
from rlops._core.types import TensorLike

Seed: TypeAlias = int | TensorLike | None


class _Integers(Index):
    def fault(self, *unused: object) -> None:  # type: ignore[override]
        return None


def stateless_seed(seed: Seed) -> tf.Tensor:
    """The int32 `[2]` seed for `tf.random.stateless_*`.

    An integer `n` means `[0, n]`. The same seed gives the same draw on every call, in a
    `tf.function` too. None gives a new seed on every call, following `tf.random.set_seed`.
    """
    if seed is None:
        return tf.random.uniform([2], maxval=tf.int32.max, dtype=tf.int32)
    given = current().check("seed", seed, _Integers("() | 2"))
    pair = tf.concat([tf.zeros([1], given.dtype), tf.reshape(given, [-1])], 0)[-2:]
    if pair.dtype is tf.int64:
        # Some XLA kernels take only int32. Mixing in the high half keeps large seeds apart.
        high = tf.bitwise.right_shift(pair + 2**31, tf.constant(32, tf.int64))
        pair = tf.cast(pair + high * 0x9E3779B1, tf.int32)
    return tf.ensure_shape(pair, [2])


def split(seed: Seed, count: int) -> list[tf.Tensor]:
    """`count` independent stateless seeds, for an op that draws more than once."""
    return tf.unstack(tf.random.split(stateless_seed(seed), count), count)
