"""Passes over a rollout in shuffled minibatches, as one loop inside a graph."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from rlops.agents.loops.agent import Metrics


def shuffled_rows(size: int, batch_size: int, epochs: int, rng: np.random.Generator) -> np.ndarray:
    """The `[updates, batch_size]` rows of each minibatch. −1 pads the last one of an epoch."""
    batch_size = min(batch_size, size)
    rows = np.full((epochs, size + -size % batch_size), -1, np.int32)
    for order in rows:
        order[:size] = rng.permutation(size)
    return rows.reshape(-1, batch_size)


def run_updates(
    update: Callable[[tf.Tensor], Metrics],
    rows: tf.Tensor,
    *,
    until: Callable[[Metrics], tf.Tensor] | None = None,
) -> Metrics:
    """Calls `update` on each of `rows`, or `until` its metrics say to stop. Gives their means."""
    names: list[str] = []

    def step(
        done: tf.Tensor, stopped: tf.Tensor, table: tf.TensorArray
    ) -> tuple[tf.Tensor, tf.Tensor, tf.TensorArray]:
        metrics = update(rows[done])
        names[:] = metrics
        means = [tf.reduce_mean(tf.cast(value, tf.float32)) for value in metrics.values()]
        return done + 1, until(metrics) if until else stopped, table.write(done, tf.stack(means))

    done, _, table = tf.while_loop(
        lambda done, stopped, _: (done < rows.shape[0]) & ~stopped,
        step,
        (0, False, tf.TensorArray(tf.float32, rows.shape[0])),
        parallel_iterations=1,
    )
    # The rows of the updates that were left out are zeros.
    means = tf.reduce_sum(table.stack(), 0) / tf.cast(done, tf.float32)
    return {name: means[i] for i, name in enumerate(names)}
