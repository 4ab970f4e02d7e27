"""The last layers of Q-networks: duelling streams, and IQN's embedding of quantile levels."""

import math
from collections.abc import Sequence

import keras
import numpy as np
import tensorflow as tf

from rlops._core.checking.arguments import UNIT, Real
from rlops._core.checking.checks import checked
from rlops._core.checking.scalars import check_count
from rlops._core.checking.shapes import Sizes
from rlops.layers.dense import Shape


@keras.saving.register_keras_serializable("rlops")
class Dueling(keras.Layer):
    r"""Joins a state's value and its actions' advantages into action values.

    $$Q(s, a) = V(s) + A(s, a) - \frac1{|A|} \sum_b A(s, b)$$

    Wang et al., 2016, "Dueling Network Architectures for Deep Reinforcement Learning". Further
    axes, such as atoms or quantiles, are each joined alone.

    >>> Dueling()([tf.constant([[10.]]), tf.constant([[1., 3.]])]).numpy()
    array([[ 9., 11.]], dtype=float32)
    """

    def call(self, inputs: Sequence[tf.Tensor]) -> tf.Tensor:
        """`[value, advantages]`, of shapes `[B, 1, ...]` and `[B, A, ...]`, to `[B, A, ...]`."""
        sizes, (value, advantages) = Sizes("Dueling"), inputs
        advantages = sizes.check("advantages", "B A ...", advantages)
        value = sizes.check("value", "B 1 ...", value)
        return value + (advantages - tf.reduce_mean(advantages, 1, keepdims=True))

    def compute_output_shape(self, input_shape: Sequence[Shape]) -> Shape:
        """For Keras."""
        return input_shape[1]


@keras.saving.register_keras_serializable("rlops")
class QuantileEmbedding(keras.Layer):
    r"""Multiplies a state's features by an embedding of each quantile level τ.

    $$y_j = x_j \operatorname{ReLU}\Big(\sum_{i=0}^{n-1} \cos(\pi i \tau)\, w_{ij} + b_j\Big)$$

    Dabney et al., 2018, "Implicit Quantile Networks for Distributional Reinforcement Learning".
    Dense layers after it give the `[B, N, A]` quantiles that `quantile_q_learning` takes.

    Args:
      cosines: n.
      seed: of the first weights.
      **options: what every Keras layer takes.

    >>> QuantileEmbedding()([tf.ones([5, 32]), tf.random.uniform([5, 8])]).shape
    TensorShape([5, 8, 32])
    """

    def __init__(self, cosines: int = 64, *, seed: int | None = None, **options: object) -> None:
        # A level in a half type would put the highest cosines out by most of a radian.
        super().__init__(**{**options, "autocast": False})
        self.cosines, self.seed = check_count("cosines", cosines), seed

    def build(self, input_shape: Sequence[Shape]) -> None:
        """Makes the `[cosines, F]` `kernel` and the `[F]` `bias`."""
        size = check_count("QuantileEmbedding: the number of features", input_shape[0][-1] or 0)
        glorot = keras.initializers.GlorotUniform(self.seed)
        self.kernel = self.add_weight((self.cosines, size), glorot, name="kernel")
        self.bias = self.add_weight((size,), "zeros", name="bias")

    def call(self, inputs: Sequence[tf.Tensor]) -> tf.Tensor:
        """`[features, taus]`, of shapes `[B, F]` and `[B, N]`, to `[B, N, F]`."""
        sizes, (features, taus) = Sizes("QuantileEmbedding"), inputs
        features = tf.cast(sizes.check("features", "B F", features), self.compute_dtype)
        taus = sizes.check("taus", "B N", taus)
        cosines = quantile_embedding(taus, self.cosines)
        embedded = tf.matmul(tf.cast(cosines, self.compute_dtype), self.kernel) + self.bias
        return features[:, None] * tf.nn.relu(embedded)

    def compute_output_shape(self, input_shape: Sequence[Shape]) -> Shape:
        """For Keras."""
        return (*input_shape[1], input_shape[0][-1] or 0)

    def get_config(self) -> dict[str, object]:
        """The arguments, for saving."""
        return super().get_config() | {"cosines": self.cosines, "seed": self.seed}


@checked(taus=Real("B N", UNIT))
def quantile_embedding(taus: tf.Tensor, count: int, name: str | None = None) -> tf.Tensor:
    """The `[B, N, count]` cosines, once the levels have passed the input rules."""
    return tf.cos(taus[..., None] * (math.pi * np.arange(count)))
