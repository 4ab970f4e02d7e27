"""A run's randomness: NumPy's generator, or what stands in for it inside a graph."""

import itertools
import math
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
import tensorflow as tf
from numpy.typing import DTypeLike

from rlops._core.maths import random
from rlops._core.types import TensorLike

# Two numbers keep their distance through a swap half of the time, and so through all almost never.
_SWAPS = 24


class GraphGenerator:
    """Two methods of `np.random.Generator`, as tensors that follow from a key and a step."""

    def __init__(self, key: int, step: tf.Tensor) -> None:
        self._keys, self._step = itertools.count(key), step

    def integers(
        self, high: int, *, size: int | Sequence[int] = (), dtype: DTypeLike = np.int64
    ) -> tf.Tensor:
        """Uniform in `[0, high)`."""
        shape, seed = np.atleast_1d(size).astype(int).tolist(), self._seed()
        if high == 2**31:
            return tf.cast(random.integers(shape, seed), tf.as_dtype(dtype))
        return tf.cast(
            tf.random.stateless_uniform(shape, seed, 0, high, tf.int64), tf.as_dtype(dtype)
        )

    def permutation(self, size: int) -> tf.Tensor:
        """`range(size)` in a random order, by the swap-or-not shuffle of Hoang et al., 2012.

        Sorting random keys would take a twentieth of a small agent's round.
        """
        keys = random.integers([_SWAPS, 3], self._seed())
        pivots, salts = keys[:, 0] % size, keys[:, 1:]

        def swap(i: tf.Tensor, x: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            partner = tf.where(x > pivots[i], pivots[i] - x + size, pivots[i] - x)
            mixed = tf.maximum(x, partner) * -1640531535 + salts[i, 0]
            mixed = (mixed ^ tf.bitwise.right_shift(mixed, 15)) * (2 * salts[i, 1] + 1)
            return i + 1, tf.where(mixed < 0, partner, x)

        return tf.while_loop(lambda i, _: i < _SWAPS, swap, (0, tf.range(size)))[1]

    def _seed(self) -> tf.Tensor:
        return tf.stack([tf.constant(next(self._keys), tf.int64), self._step])


#: What an agent's `learn` draws from.
Rng: TypeAlias = np.random.Generator | GraphGenerator


def draw_seed(rng: Rng, *shape: int) -> TensorLike:
    """Seeds for TensorFlow's stateless random ops, so that `rng` is a run's only randomness."""
    # The same numbers; `integers` takes as long as an easy step.
    if math.prod(shape) == 1 and isinstance(rng, np.random.Generator):
        raw = rng.bit_generator.ctypes
        pair = [raw.next_uint32(raw.state) >> 1, raw.next_uint32(raw.state) >> 1]
        return np.array(pair, np.int32, ndmin=len(shape) + 1)
    return rng.integers(2**31, size=(*shape, 2), dtype=np.int32)
