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
        """`range(size)` in a random order."""
        return tf.argsort(random.integers([int(size)], self._seed()))

    def _seed(self) -> tf.Tensor:
        return tf.stack([tf.constant(next(self._keys), tf.int64), self._step])


#: What an agent's `learn` draws from.
Rng: TypeAlias = np.random.Generator | GraphGenerator


def draw_seed(rng: Rng, *shape: int) -> TensorLike:
    """Seeds for TensorFlow's stateless random ops, so that `rng` is a run's only randomness."""
    # The same numbers; `size` alone takes as long as an easy step.
    if math.prod(shape) == 1 and isinstance(rng, np.random.Generator):
        return np.array([rng.integers(2**31), rng.integers(2**31)], np.int32, ndmin=len(shape) + 1)
    return rng.integers(2**31, size=(*shape, 2), dtype=np.int32)
