"""Runs a loop's round many times in one graph."""

import time
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
import tensorflow as tf

from rlops._core.types import TensorLike
from rlops.agents.loops.seeds import GraphGenerator, Rng

if TYPE_CHECKING:
    from rlops.agents.agent import Agent

# Python answers Ctrl-C only between calls.
_SECONDS_A_CALL = 0.5


class RoundsInGraph:
    """A round's randomness follows from its step, so results do not depend on where calls end.

    Args:
      agent: compiles the graph.
      one_round: from the progress and a generator to the round's metrics.
      key: of all the draws.
      most: rounds in one call.
    """

    def __init__(
        self,
        agent: "Agent",
        one_round: Callable[[TensorLike, Rng], dict[str, TensorLike]],
        key: int,
        most: int,
    ) -> None:
        self._one_round, self._key, self._most, self._at_once = one_round, key, most, 1
        self._call = agent.compiled(self.rounds)
        self._names: list[str] = []

    def run(
        self, step: int, stride: int, budget: int, most: int
    ) -> tuple[int, dict[str, TensorLike]]:
        """As `Loop.advance_many`. It stops after a round whose metrics are not finite."""
        started, count = time.perf_counter(), min(most, self._at_once)
        done, metrics = self._call(np.array([step, stride, budget, count], np.int64))
        in_time = _SECONDS_A_CALL * int(done) / (time.perf_counter() - started)
        self._at_once = min(max(int(in_time), 1), self._most)
        return int(done), dict(zip(self._names, metrics, strict=True))

    def rounds(self, numbers: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The graph: how many rounds it has run, and the metrics of the last."""
        first, stride, budget, count = tf.unstack(numbers)

        def one_round(done: tf.Tensor, _: tf.Tensor, last: tf.TensorArray) -> tuple[object, ...]:
            step = first + done * stride
            progress = tf.cast(step / budget, tf.float32)
            metrics = self._one_round(progress, GraphGenerator(self._key, step))
            self._names = list(metrics)
            means = [tf.reduce_mean(tf.cast(x, tf.float32)) for x in metrics.values()]
            row = tf.convert_to_tensor(means, tf.float32)
            return done + 1, tf.reduce_all(tf.math.is_finite(row)), last.write(0, row)

        done, _, last = tf.while_loop(
            lambda done, is_finite, _: (done < count) & is_finite,
            one_round,
            (tf.zeros_like(count), True, tf.TensorArray(tf.float32, 1)),
            parallel_iterations=1,
        )
        return done, last.read(0)
