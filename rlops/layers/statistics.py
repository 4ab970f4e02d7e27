"""Statistics that keep their state, in a Keras model, a Sonnet module or a `tf.Module` alike."""

from collections.abc import Sequence

import keras
import tensorflow as tf

from rlops._core.checking.precision import refuse_half_statistic
from rlops._core.checking.scalars import check_count
from rlops._core.interop.keras_module import KerasModule, Weight
from rlops._core.types import TensorLike
from rlops.batches.moments import Moments, standardize, update_moments
from rlops.batches.pop_art import PopArtOutput, PopArtState, art, pop, unnormalize_linear


@keras.saving.register_keras_serializable("rlops")
class RunningMoments(KerasModule):
    """`update_moments` and `standardize` with their state in float64 variables.

    It is saved with the model, module or checkpoint that holds it, and uses only stock TensorFlow
    ops. Calling it never changes the moments, in training either.

    Args:
      shape: the shape of one sample.
      decay: as in `update_moments`; below 1 the moments are moving averages.
      epsilon: as in `standardize`.
      clip: as in `standardize`.
      name: the layer's name.
      **options: what every Keras layer takes.

    >>> normalizer = RunningMoments([2])
    >>> normalizer.update([[0., 10.], [2., 30.]])
    >>> normalizer([[1., 40.]]).numpy()
    array([[0., 2.]], dtype=float32)
    """

    count, mean, variance = Weight(), Weight(), Weight()

    def __init__(
        self,
        shape: Sequence[int] = (),
        *,
        decay: float = 1.0,
        epsilon: float = 1e-8,
        clip: float | None = None,
        name: str | None = None,
        **options: object,
    ) -> None:
        super().__init__(name=name, **options)
        self._decay, self._epsilon, self._clip = decay, epsilon, clip
        self.count = self._new_weight("count", (), "zeros")
        self.mean = self._new_weight("mean", shape, "zeros")
        self.variance = self._new_weight("variance", shape, "ones")
        self.built = True

    @property
    def moments(self) -> Moments:
        """The variables, as the functions take them."""
        return Moments(self.count, self.mean, self.variance)

    def call(self, x: TensorLike) -> tf.Tensor:
        """Standardises `[B, ...]` samples, and does not add them."""
        if getattr(x, "dtype", None) in ("int32", "int64"):  # A clock has too many digits.
            return tf.cast(self.call(tf.cast(x, tf.float64)), tf.float32)
        return standardize(x, self.moments, epsilon=self._epsilon, clip=self._clip)

    def update(
        self, x: TensorLike, mask: TensorLike | None = None, *, across_replicas: bool = True
    ) -> None:
        """Adds `[B, ...]` samples: inside `strategy.run`, those of all replicas."""
        self._assign(
            update_moments(
                self.moments, x, mask, decay=self._decay, across_replicas=across_replicas
            )
        )

    def get_config(self) -> dict[str, object]:
        """The arguments, for saving."""
        own = {"decay": self._decay, "epsilon": self._epsilon, "clip": self._clip}
        return {**super().get_config(), "shape": list(self.mean.shape), **own}


@keras.saving.register_keras_serializable("rlops")
class PopArt(KerasModule):
    """A linear value head that keeps its own PopArt statistics, in float64.

    Train `normalized` towards `normalize(head.state, returns, indices)`, and bootstrap from
    `unnormalized`. The kernel `w` and the bias `b` are trainable, and start at 0.

    `step_size` is for each target, not for each batch: at the default, one `[100, 32]` batch moves
    the mean 96% of the way to its own. To average over about N batches of n targets, take
    `step_size = 1 / (N * n)`.

    Args:
      num_inputs: the number of features D.
      num_outputs: the number of tasks K.
      step_size: as in `art`.
      scale_lb: as in `art`.
      scale_ub: as in `art`.
      dtype: the type of the kernel and the bias, float32 or float64.
      name: the layer's name.
      **options: what every Keras layer takes.

    >>> head = PopArt(3, step_size=.5)
    >>> head.update([2., 6.])
    >>> [float(x[0]) for x in head([[1., 1., 1.]])]
    [-2.0, 0.0]
    """

    w, b, shift, scale, second_moment = Weight(), Weight(), Weight(), Weight(), Weight()

    def __init__(
        self,
        num_inputs: int,
        num_outputs: int = 1,
        *,
        step_size: float = 3e-4,
        scale_lb: float = 1e-4,
        scale_ub: float = 1e6,
        dtype: tf.DType | str = "float32",
        name: str | None = None,
        **options: object,
    ) -> None:
        dtype = tf.as_dtype(dtype).name if isinstance(dtype, tf.DType | type) else dtype
        super().__init__(name=name, dtype=dtype, **options)
        shape = [check_count("num_inputs", num_inputs), check_count("num_outputs", num_outputs)]
        self._settings = (step_size, scale_lb, scale_ub)
        self.w = self._new_weight("w", shape, "zeros", trainable=True)
        self.b = self._new_weight("b", shape[1:], "zeros", trainable=True)
        self.shift = self._new_weight("shift", shape[1:], "zeros")
        self.scale = self._new_weight("scale", shape[1:], "ones")
        self.second_moment = self._new_weight("second_moment", shape[1:], "ones")
        self.built = True

    @property
    def state(self) -> PopArtState:
        """The statistics as they are now."""
        return PopArtState(*map(tf.convert_to_tensor, (self.shift, self.scale, self.second_moment)))

    def call(self, features: TensorLike, indices: TensorLike | None = None) -> PopArtOutput:
        """The `[...]` values of `[..., D]` features. With one output, `indices` may be left out."""
        outputs = tf.einsum("...d,dk->...k", tf.cast(features, self.w.dtype), self.w) + self.b
        return unnormalize_linear(self.state, outputs, self._tasks(indices, tf.shape(outputs)[:-1]))

    def update(
        self,
        targets: TensorLike,
        indices: TensorLike | None = None,
        *,
        mask: TensorLike | None = None,
        across_replicas: bool = True,
    ) -> None:
        """Runs `art` and `pop`: inside `strategy.run`, on the targets of all replicas."""
        refuse_half_statistic("PopArt's kernel", self.w)
        old, tasks = self.state, self._tasks(indices, tf.shape(targets))
        new = art(old, targets, tasks, *self._settings, mask=mask, across_replicas=across_replicas)
        layer = pop({"w": tf.cast(self.w, tf.float64), "b": tf.cast(self.b, tf.float64)}, old, new)
        self._assign([layer["w"], layer["b"], *new])

    def get_config(self) -> dict[str, object]:
        """The arguments, for saving."""
        names = ("num_inputs", "num_outputs", "step_size", "scale_lb", "scale_ub")
        own = zip(names, (*self.w.shape, *self._settings), strict=True)
        return {**super().get_config(), **dict(own)}

    def _tasks(self, indices: TensorLike | None, shape: tf.Tensor) -> TensorLike:
        if indices is None and self.b.shape[0] > 1:
            raise ValueError(
                "PopArt: with several outputs, indices must say which each sample has."
            )
        return tf.zeros(shape, tf.int32) if indices is None else indices
