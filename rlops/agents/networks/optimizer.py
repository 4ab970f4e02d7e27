"""Adam with gradient clipping, and the linear schedules of its step size and other settings."""

from collections.abc import Sequence

import tensorflow as tf

from rlops._core.types import TensorLike
from rlops.agents.errors import RunError
from rlops.agents.networks.variables import settle, variables_of
from rlops.agents.settings import Settings

_BETA2 = 0.999


class Optimizer(tf.Module):
    """Adam, whose step size falls linearly over the run. It keeps the constraints of Keras layers.

    It calls TensorFlow's fused kernel. Sonnet's Adam takes a dozen ops a variable, which for a
    small network cost more than the gradient.

    Args:
      parameters: variables, or networks that hold them. Those that are frozen are left out.
      settings: the agent's.
      beta1: the decay of Adam's mean of the gradients.
    """

    def __init__(
        self,
        parameters: Sequence[tf.Variable | tf.Module],
        settings: Settings,
        *,
        beta1: float = 0.9,
    ) -> None:
        super().__init__()
        settle(parameters)
        self.parameters: list[tf.Variable] = variables_of(*parameters, only_trainable=True)
        if not self.parameters:
            raise RunError("Optimizer got no variable to train. Call or build the model first.")
        for parameter in self.parameters:
            if parameter.dtype != tf.float32:
                raise RunError(
                    f"The variable {parameter.name} is {parameter.dtype.name}, and agents train "
                    'float32 ones. For speed, give the layer dtype="mixed_bfloat16".'
                )
        self.step = tf.Variable(0, dtype=tf.int64, trainable=False)
        self.m, self.v = (
            [tf.Variable(tf.zeros_like(p), trainable=False) for p in self.parameters] for _ in "mv"
        )
        self._settings, self._beta1 = settings, beta1

    @property
    def variables(self) -> list[tf.Variable]:
        """The step count and the two moments."""
        return [self.step, *self.m, *self.v]

    def apply(self, gradients: Sequence[tf.Tensor], progress: tf.Tensor) -> None:
        """One step. `progress` runs from 0 at the start of training to 1 at its end."""
        settings, step = self._settings, tf.cast(self.step.assign_add(1), tf.float32)
        shared = dict(
            lr=settings.learning_rate * linear_decay(settings.final_learning_rate_scale, progress),
            beta1=self._beta1,
            beta2=_BETA2,
            beta1_power=self._beta1**step,
            beta2_power=_BETA2**step,
            epsilon=settings.adam_epsilon,
        )
        gradients = [tf.convert_to_tensor(gradient) for gradient in gradients]
        if settings.max_gradient_norm:
            gradients, _ = tf.clip_by_global_norm(gradients, settings.max_gradient_norm)
        for parameter, m, v, grad in zip(self.parameters, self.m, self.v, gradients, strict=True):
            tf.raw_ops.ResourceApplyAdam(
                var=parameter.handle, m=m.handle, v=v.handle, grad=grad, **shared
            )
            if parameter.constraint is not None:
                parameter.assign(parameter.constraint(parameter))

    def gradients(self, loss: tf.Tensor, tape: tf.GradientTape) -> list[tf.Tensor]:
        """The gradient of the scalar `loss` for each parameter; 0 for one that it does not use."""
        gradients = tape.gradient(loss, self.parameters)
        if all(gradient is None for gradient in gradients):
            raise RunError("The loss depends on no parameter. Call the network inside the tape.")
        pairs = zip(gradients, self.parameters, strict=True)
        return [tf.zeros_like(p) if gradient is None else gradient for gradient, p in pairs]

    def minimize(self, loss: tf.Tensor, tape: tf.GradientTape, progress: tf.Tensor) -> None:
        """One step down the gradient of the scalar `loss`, which `tape` recorded."""
        self.apply(self.gradients(loss, tape), progress)


def linear_decay(final: float, progress: TensorLike, fraction: float = 1.0) -> tf.Tensor:
    """Falls from 1 to `final` over the first `fraction` of the run, and stays there."""
    return 1 - (1 - final) * tf.minimum(progress / fraction, 1.0)


class Schedule(tf.Module):
    """`first` times a `linear_decay`, as a `value` for code that is not told the progress."""

    def __init__(self, first: float, final: float, fraction: float = 1.0) -> None:
        super().__init__()
        self._first, self._final, self._fraction = first, final, fraction
        is_constant = first == first * final
        self.value = first if is_constant else tf.Variable(float(first), trainable=False)

    def move_to(self, progress: tf.Tensor) -> None:
        """Sets `value` for a `progress` between 0 and 1."""
        if isinstance(self.value, tf.Variable):
            self.value.assign(self._first * linear_decay(self._final, progress, self._fraction))
