"""Batch normalisation whose training and inference agree."""

from collections.abc import Sequence

import keras
import numpy as np
import tensorflow as tf

from rlops._core.checking.scalars import check_fraction, check_number
from rlops.layers.dense import Shape


@keras.saving.register_keras_serializable("rlops")
class BatchRenormalization(keras.Layer):
    r"""Normalises by a batch's statistics, and corrects the result towards the moving ones.

    $$y = \gamma \Big(\frac{x - \mu_B}{\sigma_B} r + d\Big) + \beta, \quad
    r = \operatorname{clip}\frac{\sigma_B}{\sigma}, \quad
    d = \operatorname{clip}\frac{\mu_B - \mu}{\sigma}$$

    Ioffe, 2017, "Batch Renormalization". r and d carry no gradient. Only a call with
    `training=True` uses its batch and moves μ and σ; any other gives `γ·(x − μ)/σ + β`.

    Args:
      axis: the axis of the features. `(0, -1)` keeps the members of an ensemble apart too.
      momentum: the share of μ and σ that each training call keeps.
      epsilon: added to a batch's variance.
      max_r: r is clipped to `[1 / max_r, max_r]`.
      max_d: d is clipped to `[−max_d, max_d]`.
      warmup_steps: the first training calls, which have r = 1 and d = 0 as in batch normalisation.
      **options: what every Keras layer takes.

    >>> BatchRenormalization(epsilon=0.)(tf.constant([[1.], [5.]]), training=True).numpy()
    array([[-1.],
           [ 1.]], dtype=float32)
    """

    def __init__(
        self,
        axis: int | Sequence[int] = -1,
        *,
        momentum: float = 0.99,
        epsilon: float = 1e-3,
        max_r: float = 3.0,
        max_d: float = 5.0,
        warmup_steps: int = 5000,
        **options: object,
    ) -> None:
        # Cast to a half type first, a large input would lose its distance from the mean.
        super().__init__(**{**options, "autocast": False})
        self.axis = [check_number("axis", x, int) for x in np.ravel(axis).tolist()]
        self.momentum = check_fraction("momentum", momentum)
        self.epsilon = check_number("epsilon", epsilon, float, 0)
        self.max_r = check_number("max_r", max_r, float, 1)
        self.max_d = check_number("max_d", max_d, float, 0)
        self.warmup_steps = check_number("warmup_steps", warmup_steps, int, 0)

    def build(self, input_shape: Shape) -> None:
        """Makes `gamma`, `beta`, `moving_mean` and `moving_std`, which have the input's rank."""
        rank = len(input_shape)
        kept = {axis + rank * (axis < 0) for axis in self.axis}
        shape = [size if axis in kept else 1 for axis, size in enumerate(input_shape)]
        if not kept < set(range(rank)) or None in shape:
            raise ValueError(
                f"BatchRenormalization: axis = {self.axis} must name axes of known size, and leave "
                f"one for the batch; the input has shape {list(input_shape)}."
            )
        self.input_spec = keras.InputSpec(ndim=rank, axes={axis: shape[axis] for axis in kept})
        self._batch_axes = sorted(set(range(rank)) - kept)
        dtype = "float64" if self.variable_dtype == "float64" else "float32"
        wide = dict(dtype=dtype, autocast=False)
        self.gamma = self.add_weight(shape, "ones", name="gamma", **wide)
        self.beta = self.add_weight(shape, "zeros", name="beta", **wide)
        moving = dict(trainable=False, aggregation="mean", **wide)
        self.moving_mean = self.add_weight(shape, "zeros", name="moving_mean", **moving)
        self.moving_std = self.add_weight(shape, "ones", name="moving_std", **moving)
        self.calls = self.add_weight(
            (), "zeros", "int64", trainable=False, aggregation="only_first_replica", name="calls"
        )

    def call(self, inputs: tf.Tensor, training: bool = False) -> tf.Tensor:
        """The normalised `inputs`, in their own shape."""
        x = tf.cast(inputs, self.gamma.dtype)
        moving_mean, moving_std = map(tf.convert_to_tensor, (self.moving_mean, self.moving_std))
        if not (training and self.trainable):
            y = (x - moving_mean) * (self.gamma / moving_std) + self.beta
            return tf.cast(y, self.compute_dtype)

        mean, variance = tf.nn.moments(x, self._batch_axes, keepdims=True)
        std = tf.sqrt(variance + self.epsilon)
        r = tf.clip_by_value(std / moving_std, 1 / self.max_r, self.max_r)
        d = tf.clip_by_value((mean - moving_mean) / moving_std, -self.max_d, self.max_d)
        is_warm = self.calls >= self.warmup_steps
        r, d = map(tf.stop_gradient, (tf.where(is_warm, r, 1), tf.where(is_warm, d, 0)))
        self.moving_mean.assign(moving_mean + (1 - self.momentum) * (mean - moving_mean))
        self.moving_std.assign(moving_std + (1 - self.momentum) * (std - moving_std))
        self.calls.assign(self.calls + 1)
        y = (x - mean) * (self.gamma * r / std) + (self.gamma * d + self.beta)
        return tf.cast(y, self.compute_dtype)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        """For Keras."""
        return input_shape

    def get_config(self) -> dict[str, object]:
        """The arguments, for saving."""
        names = "axis", "momentum", "epsilon", "max_r", "max_d", "warmup_steps"
        return super().get_config() | {name: getattr(self, name) for name in names}
