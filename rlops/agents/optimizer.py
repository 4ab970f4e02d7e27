"""Adam with a learning-rate schedule and gradient clipping."""

from collections.abc import Sequence

import sonnet as snt
import tensorflow as tf

from rlops.agents.settings import Settings


class Optimizer:
    """Sonnet's Adam for fixed `parameters`; its step size falls linearly over the run."""

    def __init__(self, parameters: Sequence[tf.Variable], settings: Settings) -> None:
        self.parameters = list(parameters)
        self._settings = settings
        self._adam = snt.optimizers.Adam(0.0)
        # Sonnet makes Adam's moments on first use, and a checkpoint needs them before that.
        self._adam.apply([tf.zeros_like(p) for p in self.parameters], self.parameters)
        self._adam.step.assign(0)

    @property
    def variables(self) -> list[tf.Variable]:
        """The step count and the two moments."""
        return [self._adam.step, *self._adam.m, *self._adam.v]

    def apply(self, gradients: Sequence[tf.Tensor], progress: tf.Tensor) -> None:
        """One step. `progress` runs from 0 at the start of training to 1 at its end."""
        decay = (1 - self._settings.final_learning_rate_scale) * progress
        self._adam.learning_rate = self._settings.learning_rate * (1 - decay)
        clipped, _ = tf.clip_by_global_norm(gradients, self._settings.max_gradient_norm)
        self._adam.apply(clipped, self.parameters)

    def minimize(self, loss: tf.Tensor, tape: tf.GradientTape, progress: tf.Tensor) -> None:
        """One step down the gradient of the scalar `loss`, which `tape` recorded."""
        self.apply(tape.gradient(loss, self.parameters), progress)
