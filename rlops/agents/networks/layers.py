"""Sonnet's layers, with first weights that come from a run's generator alone."""

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import keras
import numpy as np
import sonnet as snt
import tensorflow as tf

from rlops.agents.settings import Settings

Initialiser: TypeAlias = Callable[[Sequence[int], tf.DType], tf.Tensor]


class LayerNormalized(snt.Module):
    """A layer, and a layer normalisation of its output."""

    def __init__(self, layer: snt.Module) -> None:
        super().__init__()
        self.layer, self.norm = layer, snt.LayerNorm(-1, create_scale=True, create_offset=True)

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        x = self.layer(x)
        if not hasattr(self.norm, "offset"):
            self.norm(x)  # For its variables. Its own formula takes nearly twice the passes.
        centred = x - tf.reduce_mean(x, -1, keepdims=True)
        inverse = tf.math.rsqrt(tf.reduce_mean(centred * centred, -1, keepdims=True) + 1e-5)
        return centred * inverse * self.norm.scale + self.norm.offset


class SmallConvolution(snt.Module):
    """The 16 filters of 3 × 3 of Young and Tian, 2019, as a product that XLA compiles well."""

    def __init__(self, weights: Initialiser) -> None:
        super().__init__()
        self._weights = weights

    @snt.once
    def _build(self, channels: int) -> None:
        self.w = tf.Variable(self._weights([3, 3, channels, 16], tf.float32))
        self.b = tf.Variable(tf.zeros([16]))

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        height, width, channels = x.shape[1] - 2, x.shape[2] - 2, x.shape[3]
        self._build(channels)
        shifted = [x[:, i : i + height, j : j + width] for i in range(3) for j in range(3)]
        patches = tf.reshape(tf.concat(shifted, -1), [-1, 9 * channels])
        return tf.reshape(patches @ tf.reshape(self.w, [-1, 16]) + self.b, [-1, height, width, 16])


def initialiser(
    settings: Settings, rng: np.random.Generator, output_scale: float | None = None
) -> Initialiser:
    """For the weights of a hidden layer, or with an `output_scale` for those of a head."""
    if not settings.orthogonal_init:
        return uniform(rng, 1.0 if output_scale is None else output_scale)
    gain = math.sqrt(2) if output_scale is None else output_scale
    # Saxe et al., 2014. Keras's initialiser takes a seed of its own, and so leaves the global one.
    return lambda shape, dtype: keras.initializers.Orthogonal(gain, int(rng.integers(2**31)))(
        tuple(shape), dtype.name
    )


def uniform(rng: np.random.Generator, scale: float = 1.0) -> Initialiser:
    """An initialiser for Sonnet, uniform in ±scale/√fan_in, that draws from `rng`."""

    def initialise(shape: Sequence[int], dtype: tf.DType) -> tf.Tensor:
        bound = scale / math.sqrt(math.prod(shape[:-1]) if len(shape) > 1 else shape[0])
        return tf.constant(rng.uniform(-bound, bound, shape), dtype)

    return initialise
