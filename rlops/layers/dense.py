"""Dense layers with noisy weights, and with several sets of weights at once."""

import math
from collections.abc import Callable
from typing import TypeAlias

import keras
import tensorflow as tf

from rlops._core.checking.scalars import check_count, check_number
from rlops._core.maths import random

Activation: TypeAlias = str | Callable[[tf.Tensor], tf.Tensor] | None
Shape: TypeAlias = tuple[int | None, ...]


@keras.saving.register_keras_serializable("rlops")
class NoisyDense(keras.Layer):
    r"""A dense layer whose weights carry factorised noise of a learned size.

    $$y = x \big(\mu_w + \sigma_w \odot f(\epsilon_\text{in}) f(\epsilon_\text{out})^\top\big)
    + \mu_b + \sigma_b \odot f(\epsilon_\text{out}), \quad f(e) = \operatorname{sgn}(e) \sqrt{|e|}$$

    Fortunato et al., 2018, "Noisy Networks for Exploration". A call with `training=True` draws new
    noise, which its whole batch shares. Any other call uses the mean weights, so pass
    `training=True` to explore as well as to learn.

    Args:
      units: the size of the output.
      activation: as in Keras's `Dense`.
      sigma: each σ starts at this, over the root of the number of inputs.
      seed: of the first weights and of the noise.
      **options: what every Keras layer takes.

    >>> layer, x = NoisyDense(3), tf.ones([1, 2])
    >>> (layer(x, training=True) == layer(x)).numpy()
    array([[False, False, False]])
    """

    def __init__(
        self,
        units: int,
        activation: Activation = None,
        *,
        sigma: float = 0.5,
        seed: int | keras.random.SeedGenerator | None = None,
        **options: object,
    ) -> None:
        super().__init__(**options)
        self.units, self.sigma = check_count("units", units), check_number("sigma", sigma, float, 0)
        is_generator = isinstance(seed, keras.random.SeedGenerator)
        self.activation, self.seed = (
            keras.activations.get(activation),
            None if is_generator else seed,
        )
        self.seed_generator = seed if is_generator else keras.random.SeedGenerator(seed)

    def build(self, input_shape: Shape) -> None:
        """Makes the means `kernel` and `bias`, and their `kernel_sigma` and `bias_sigma`."""
        inputs = check_count("NoisyDense: the size of the input's last axis", input_shape[-1] or 0)
        bound = 1 / math.sqrt(inputs)
        means = keras.initializers.RandomUniform(-bound, bound, self.seed_generator)
        sigmas = keras.initializers.Constant(self.sigma * bound)
        self.kernel = self.add_weight((inputs, self.units), means, name="kernel")
        self.bias = self.add_weight((self.units,), means, name="bias")
        self.kernel_sigma = self.add_weight((inputs, self.units), sigmas, name="kernel_sigma")
        self.bias_sigma = self.add_weight((self.units,), sigmas, name="bias_sigma")

    def call(
        self, inputs: tf.Tensor, training: bool = False, seed: random.Seed = None
    ) -> tf.Tensor:
        """`[..., F]` to `[..., units]`. A `seed` draws the noise in place of the layer's own."""
        kernel, bias = self.kernel, self.bias
        if training:
            seed = self.seed_generator if seed is None else seed
            normal = random.normal([sum(kernel.shape)], seed)
            noise = tf.cast(tf.sign(normal) * tf.sqrt(tf.abs(normal)), self.compute_dtype)
            of_inputs, of_outputs = tf.split(noise, list(kernel.shape))
            kernel = kernel + self.kernel_sigma * (of_inputs[:, None] * of_outputs)
            bias = bias + self.bias_sigma * of_outputs
        return self.activation(tf.matmul(tf.cast(inputs, self.compute_dtype), kernel) + bias)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        """For Keras."""
        return (*input_shape[:-1], self.units)

    def get_config(self) -> dict[str, object]:
        """The arguments, for saving."""
        own = {"units": self.units, "sigma": self.sigma, "seed": self.seed}
        return (
            super().get_config()
            | own
            | {"activation": keras.activations.serialize(self.activation)}
        )


@keras.saving.register_keras_serializable("rlops")
class EnsembleDense(keras.Layer):
    """N independent dense layers, run as one product.

    Each member starts as Keras's `Dense` would, from its own draw. The members come first in the
    output, as the critics do in `sac_critic_loss`.

    Args:
      members: N.
      units: the size of each member's output.
      activation: as in Keras's `Dense`.
      seed: of the first weights.
      **options: what every Keras layer takes.

    >>> hidden = EnsembleDense(2, 8, "relu")(tf.ones([5, 3]))
    >>> EnsembleDense(2, 1)(hidden).shape
    TensorShape([2, 5, 1])
    """

    def __init__(
        self,
        members: int,
        units: int,
        activation: Activation = None,
        *,
        seed: int | None = None,
        **options: object,
    ) -> None:
        super().__init__(**options)
        self.members, self.units = check_count("members", members), check_count("units", units)
        self.activation, self.seed = keras.activations.get(activation), seed

    def build(self, input_shape: Shape) -> None:
        """Makes the `[N, F, units]` `kernel` and the `[N, units]` `bias`."""
        inputs = check_count(
            "EnsembleDense: the size of the input's last axis", input_shape[-1] or 0
        )
        bound = math.sqrt(6 / (inputs + self.units))
        glorot = keras.initializers.RandomUniform(-bound, bound, self.seed)
        self.kernel = self.add_weight((self.members, inputs, self.units), glorot, name="kernel")
        self.bias = self.add_weight((self.members, self.units), "zeros", name="bias")

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        """`[B, F]` for all members, or `[N, B, F]` for each its own, to `[N, B, units]`."""
        self.compute_output_shape(tuple(inputs.shape))
        products = tf.matmul(tf.cast(inputs, self.compute_dtype), self.kernel)
        return self.activation(products + tf.expand_dims(self.bias, 1))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        """For Keras."""
        if len(input_shape) < 2 or tuple(input_shape[:-2]) not in ((), (None,), (self.members,)):
            raise ValueError(
                f"EnsembleDense: the input must have shape [B, F] or [N, B, F] with N = "
                f"{self.members}; got {list(input_shape)}."
            )
        return self.members, input_shape[-2], self.units

    def get_config(self) -> dict[str, object]:
        """The arguments, for saving."""
        own = {"members": self.members, "units": self.units, "seed": self.seed}
        return (
            super().get_config()
            | own
            | {"activation": keras.activations.serialize(self.activation)}
        )
