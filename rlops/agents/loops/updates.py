"""Many updates as one loop inside a graph, and the minibatches of a rollout that they take."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np
import tensorflow as tf

from rlops._core.types import TensorLike
from rlops.agents._xla.graphs import IN_RANGE
from rlops.agents.environments.spaces import map_arrays
from rlops.agents.loops.base import Metrics
from rlops.agents.loops.seeds import Rng

_Nest = TypeVar("_Nest")


def shuffled_rows(size: int, batch_size: int, epochs: int, rng: Rng) -> TensorLike:
    """The `[updates, batch_size]` rows of each minibatch. −1 pads the last one of an epoch."""
    batch_size, orders = min(batch_size, size), [rng.permutation(size) for _ in range(epochs)]
    padding = [(0, 0), (0, -size % batch_size)]
    if isinstance(rng, np.random.Generator):
        return np.pad(np.array(orders, np.int32), padding, constant_values=-1).reshape(
            -1, batch_size
        )
    return tf.reshape(tf.pad(orders, padding, constant_values=-1), [-1, batch_size])


def take_rows(nest: _Nest, rows: tf.Tensor, axis: int = 0) -> _Nest:
    """One minibatch of `shuffled_rows` from each array. Its padding repeats the first row."""
    return map_arrays(lambda x: tf.gather(x, tf.maximum(rows, 0), axis=axis, name=IN_RANGE), nest)


def run_updates(
    update: Callable[[tf.Tensor], Metrics],
    rows: tf.Tensor,
    *,
    until: Callable[[Metrics], tf.Tensor] | None = None,
) -> Metrics:
    """Calls `update` on each of `rows`, or `until` its metrics say to stop. Gives their means."""
    return scan(lambda i: (tf.zeros([0]), update(rows[i])), rows.shape[0], until)[1]


def explained_variance(values: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
    """The share of the variance of `targets` that `values` explain; 0 for constant ones."""
    spread = tf.math.reduce_variance(targets)
    return tf.math.divide_no_nan(spread - tf.math.reduce_variance(targets - values), spread)


def scan(
    update: Callable[[tf.Tensor], tuple[tf.Tensor, Metrics]],
    count: int,
    until: Callable[[Metrics], tf.Tensor] | None = None,
) -> tuple[tf.Tensor, Metrics]:
    """Calls `update` with 0, 1 and so on. Gives its vectors, joined, and its metrics' means."""
    names: list[str] = []

    def step(
        done: tf.Tensor, stopped: tf.Tensor, table: tf.TensorArray
    ) -> tuple[tf.Tensor, tf.Tensor, tf.TensorArray]:
        vector, metrics = update(done)
        names[:] = metrics
        parts = [[tf.reduce_mean(tf.cast(x, tf.float32))] for x in metrics.values()]
        row = tf.concat([*parts, tf.reshape(tf.cast(vector, tf.float32), [-1])], 0)
        return done + 1, until(metrics) if until else stopped, table.write(done, row)

    done, _, table = tf.while_loop(
        lambda done, stopped, _: (done < count) & ~stopped,
        step,
        (0, False, tf.TensorArray(tf.float32, count)),
        parallel_iterations=1,
    )
    rows = table.stack()  # Those of the updates that were left out are zeros.
    means = tf.reduce_sum(rows[:, : len(names)], 0) / tf.cast(done, tf.float32)
    return tf.reshape(rows[:, len(names) :], [-1]), {x: means[i] for i, x in enumerate(names)}
