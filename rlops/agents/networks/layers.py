"""Sonnet's layers, with first weights that come from a run's generator alone."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import TypeAlias

import keras
import numpy as np
import sonnet as snt
import tensorflow as tf

from rlops._core.interop import device
from rlops._core.interop.private import inside_xla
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
        return _standardized(x) * self.norm.scale + self.norm.offset


def _standardized(x: tf.Tensor) -> tf.Tensor:
    centred = x - tf.reduce_mean(x, -1, keepdims=True)
    return centred * tf.math.rsqrt(tf.reduce_mean(centred * centred, -1, keepdims=True) + 1e-5)


def stacked(layers: Sequence[snt.Linear | LayerNormalized], x: tf.Tensor) -> tf.Tensor:
    """Each of N like layers on its own part of `[N, B, F]`."""

    def of_all(name: str) -> tf.Tensor:
        return tf.stack([operator.attrgetter(name)(layer) for layer in layers])

    if isinstance(layers[0], snt.Linear):
        return x @ of_all("w") + of_all("b")[:, None]
    x = _standardized(stacked([normalized.layer for normalized in layers], x))
    return x * of_all("norm.scale")[:, None] + of_all("norm.offset")[:, None]


class Convolution(snt.Conv2D):
    """An unpadded one whose stride divides its kernel. Under XLA on a CPU it is a few products.

    Those take half the time of TensorFlow's convolution there, and a tenth of that of XLA's.
    """

    def __init__(self, channels: int, kernel: int, stride: int, weights: Initialiser) -> None:
        super().__init__(channels, kernel, stride, padding="VALID", w_init=weights)
        self._on_cpu = device.target() == "CPU"

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        if not (self._on_cpu and inside_xla()):
            return super().__call__(x)
        # With each square of stride × stride pixels as one row, the stride is 1.
        stride, span = self.stride, self.kernel_shape // self.stride
        height, width, line = x.shape[1] // stride, x.shape[2] // stride, stride * x.shape[3]
        x = tf.reshape(x[:, : height * stride, : width * stride], [-1, height, stride, width, line])
        rows = tf.reshape(tf.transpose(x, [0, 1, 3, 2, 4]), [-1, stride * line])
        taps = tf.reshape(self.w, [span, stride, span, line, -1])

        def of_tap(i: int, j: int) -> tf.Tensor:
            products, offset = rows @ tf.reshape(taps[i, :, j], [stride * line, -1]), i * width + j
            return tf.pad(products[offset:], [[0, offset], [0, 0]])

        sums = tf.add_n([of_tap(i, j) for i in range(span) for j in range(span)])
        sums = tf.reshape(sums, [-1, height, width, self.output_channels])
        return sums[:, : height - span + 1, : width - span + 1] + self.b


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
