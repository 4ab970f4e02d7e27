"""Small networks that train side by side, each on its own batches."""

import functools
import itertools
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from rlops.agents.networks.optimizer import Optimizer
from rlops.agents.settings import Settings

MEMBERS, BATCH_SIZE = 5, 128
_WIDTH, _CHUNK = 64, 512
_SETTINGS = Settings(
    learning_rate=1e-2, final_learning_rate_scale=0.02, adam_epsilon=1e-8, max_gradient_norm=0
)


class Ensemble:
    """`MEMBERS` networks from `features` numbers of about unit size to one, which starts at 0.

    Args:
      features: how many inputs.
      loss: from targets and outputs to the loss of each.
      rng: for the first weights.
    """

    def __init__(
        self,
        features: int,
        loss: Callable[[tf.Tensor, tf.Tensor], tf.Tensor],
        rng: np.random.Generator,
    ) -> None:
        first = []
        for inputs, outputs in itertools.pairwise([features, _WIDTH, _WIDTH]):
            first.append(rng.normal(0, inputs**-0.5, (MEMBERS, inputs, outputs)))
            first.append(rng.normal(0, 0.5, (MEMBERS, 1, outputs)))
        first += [np.zeros((MEMBERS, 1, _WIDTH)), np.zeros((MEMBERS, 1))]
        self._weights, self._average = (
            [tf.Variable(x.astype(np.float32)) for x in first] for _ in range(2)
        )
        self._loss, self._optimizer = loss, Optimizer(self._weights, _SETTINGS)
        # TensorFlow counts traces by code object, and would take a second ensemble's for retracing.
        compiled = functools.partial(tf.function, autograph=False, jit_compile=True)
        self._compiled_fit = compiled(functools.partial(self._fit))
        self._compiled_outputs = compiled(functools.partial(_outputs, self._average))

    def fit(self, inputs: np.ndarray, targets: np.ndarray, progress: float) -> None:
        """An update for each of K batches: `[MEMBERS, K, B, features]` and `[MEMBERS, K, B]`.

        The step size falls as `progress` goes from 0 to 1.
        """
        self._compiled_fit(inputs, targets.astype(np.float32), np.array(progress, np.float32))

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        """`[MEMBERS, ..., features]` to `[MEMBERS, ...]`, by the last fit's average weights."""
        rows = inputs.reshape(MEMBERS, -1, inputs.shape[-1])
        count = rows.shape[1]
        # XLA compiles for each shape, so every call gets chunks of one size.
        rows = np.pad(rows, [(0, 0), (0, -count % _CHUNK), (0, 0)])
        outputs = [self._compiled_outputs(x) for x in np.split(rows, rows.shape[1] // _CHUNK, 1)]
        return np.concatenate(outputs, 1, dtype=float)[:, :count].reshape(inputs.shape[:-1])

    def of_all(self, inputs: np.ndarray) -> np.ndarray:
        """`[N, features]` to every member's output, `[N, MEMBERS]`."""
        return self(np.broadcast_to(inputs, (MEMBERS, *inputs.shape))).T

    def _fit(self, inputs: tf.Tensor, targets: tf.Tensor, progress: tf.Tensor) -> None:
        def update(k: tf.Tensor) -> list[tf.Tensor]:
            with tf.GradientTape() as tape:
                outputs = _outputs(self._weights, tf.gather(inputs, k, axis=1))
                loss = tf.reduce_mean(self._loss(tf.gather(targets, k, axis=1), outputs))
            self._optimizer.minimize(loss, tape, progress)
            # The average, in which later updates count for more, has less of the updates' noise.
            for average, weight in zip(self._average, self._weights, strict=True):
                average.assign_add((weight - average) * 2 / tf.cast(k + 2, tf.float32))
            return [k + 1]

        tf.while_loop(lambda k: k < inputs.shape[1], update, [0])


def _outputs(weights: list[tf.Variable], x: tf.Tensor) -> tf.Tensor:
    *hidden, kernel, bias = weights
    for hidden_kernel, hidden_bias in zip(hidden[::2], hidden[1::2], strict=True):
        x = tf.matmul(x, hidden_kernel) + hidden_bias
        x *= tf.sigmoid(x)
    return tf.reduce_sum(x * kernel, -1) + bias
