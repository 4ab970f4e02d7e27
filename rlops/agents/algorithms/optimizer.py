"""Adam with a learning-rate schedule and gradient clipping."""

from collections.abc import Sequence

import tensorflow as tf

from rlops._core.interop.variables import unwrap
from rlops.agents.errors import RunError
from rlops.agents.loops.hyperparameters import Settings, built_in

_BETA1, _BETA2 = 0.9, 0.999


class Optimizer(tf.Module):
    """Adam for those of `parameters` that are trainable; its step size falls linearly over the run.

    It calls TensorFlow's fused kernel. Sonnet's Adam takes a dozen ops a variable, which for a
    small network cost more than the gradient.
    """

    def __init__(self, parameters: Sequence[tf.Variable], settings: Settings) -> None:
        super().__init__()
        self.parameters: list[tf.Variable] = [unwrap(p) for p in parameters if p.trainable]
        if not self.parameters:
            raise RunError("Optimizer got no variable to train. Call or build the model first.")
        self.step = tf.Variable(0, dtype=tf.int64, trainable=False)
        self._settings = built_in(settings)
        self._moments = [
            [tf.Variable(tf.zeros_like(p), trainable=False) for p in self.parameters]
            for _ in range(2)
        ]

    @property
    def variables(self) -> list[tf.Variable]:
        """The step count and the two moments, in the order that checkpoints have."""
        return tf.nest.flatten([self.step, self._moments])

    def apply(self, gradients: Sequence[tf.Tensor], progress: tf.Tensor) -> None:
        """One step. `progress` runs from 0 at the start of training to 1 at its end."""
        decay = (1 - self._settings.final_learning_rate_scale) * progress
        step = tf.cast(self.step.assign_add(1), tf.float32)
        shared = dict(
            lr=self._settings.learning_rate * (1 - decay),
            beta1=_BETA1,
            beta2=_BETA2,
            beta1_power=_BETA1**step,
            beta2_power=_BETA2**step,
            epsilon=self._settings.adam_epsilon,
        )
        dense = [tf.convert_to_tensor(gradient) for gradient in gradients]
        limit = self._settings.max_gradient_norm
        clipped = tf.clip_by_global_norm(dense, limit)[0] if limit else dense
        for parameter, m, v, gradient in zip(self.parameters, *self._moments, clipped, strict=True):
            tf.raw_ops.ResourceApplyAdam(
                var=parameter.handle, m=m.handle, v=v.handle, grad=gradient, **shared
            )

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
