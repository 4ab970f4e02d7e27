"""Takes turns between a policy and its environments, where possible without leaving XLA."""

import contextlib
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
import tensorflow as tf

from rlops._core.native import exchange

_Function: TypeAlias = Callable[..., object]


class Turns:
    """`play(count)` is `for _ in range(count): respond(*body(*arguments()))`.

    On a CPU, XLA runs that loop itself and calls back for each `respond`. It may stop after any
    `body`, so the same code serves where it cannot loop at all.

    Args:
      body: TensorFlow code that gives a tensor or a tuple of them.
      arguments: gives nests of NumPy arrays, of the same shapes and types each time.
      respond: gets the results as NumPy arrays.
      compiled: an agent's method of that name.
      may_loop: is shown the graph of `body`. XLA locks its variables until the loop ends, so
        `respond` would wait for ever to assign one, or to read one that `body` assigns.
    """

    def __init__(
        self,
        body: _Function,
        arguments: Callable[[], Sequence[object]],
        respond: Callable[..., None],
        compiled: Callable[[_Function], _Function],
        may_loop: Callable[[tf.Graph], bool],
    ) -> None:
        self._body, self._arguments, self._respond = body, arguments, respond
        self._run, self._may_loop = compiled(self._loop), may_loop
        self._exchange: exchange.Exchange | None = None
        self._left = 0

    def play(self, count: int) -> None:
        """Takes `count` turns."""
        self._left = count
        while self._left:
            # The first call only makes the exchange, and so takes one turn.
            with self._exchange.answering() if self._exchange else contextlib.nullcontext():
                results = self._run(*self._arguments())
            self._left -= 1
            self._respond(*results)  # type: ignore[misc]

    def _answer(self, results: list[np.ndarray]) -> list[np.ndarray] | None:
        if self._left == 1:
            return None
        self._left -= 1
        self._respond(*results)
        return tf.nest.flatten(self._arguments())

    def _loop(self, *args: object) -> tuple[tf.Tensor, ...]:
        """Takes turns for as long as they are answered, and gives the results of the last."""

        def turn(*flat: tf.Tensor) -> tuple[tf.Tensor, ...]:
            return tuple(tf.nest.flatten(self._body(*tf.nest.pack_sequence_as(args, flat))))

        flat = tf.nest.flatten(args)
        if not exchange.is_possible():
            return turn(*flat)
        traced = tf.function(turn, autograph=False).get_concrete_function(*flat)
        sent = [tf.TensorSpec(y.shape, y.dtype) for y in traced.structured_outputs]
        if not (all(x.shape.is_fully_defined() for x in sent) and self._may_loop(traced.graph)):
            return traced(*flat)
        answers = [tf.TensorSpec(x.shape, x.dtype) for x in flat]
        self._exchange = link = exchange.Exchange(sent, answers, self._answer)

        def step(_: tf.Tensor, flat: list[tf.Tensor], __: object) -> tuple[object, ...]:
            results = traced(*flat)
            is_answered, *flat = link.send(results)
            return is_answered, flat, results

        zeros = tuple(tf.zeros(spec.shape, spec.dtype) for spec in sent)
        return tf.while_loop(lambda goes_on, *_: goes_on, step, (True, flat, zeros))[2]
