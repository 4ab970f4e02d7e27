"""Alternates between a policy and its environments, where possible without leaving XLA."""

import contextlib
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
import tensorflow as tf

from rlops._core.interop import device
from rlops._core.native import exchange
from rlops.agents._xla.compiling import Trace, compile_function

_Function: TypeAlias = Callable[..., object]


class ActingLoop:
    """`play(count)` is `for _ in range(count): respond(*body(*arguments()))`.

    On a CPU, XLA runs that loop itself and calls back for each `respond`. It may stop after any
    `body`, so the same code serves where it cannot loop at all.

    Args:
      body: TensorFlow code that gives a tensor or a tuple of them.
      arguments: gives nests of NumPy arrays, of the same shapes and types each time.
      respond: gets the results as NumPy arrays.
      may_use_xla: as in `compile_function`.
      inspect: the same.
      may_loop: is shown the graph of `body`. XLA's loop reads copies of its variables, made as
        `play` starts, so it suits only a graph whose variables stay as they are.
      copies: false to save the time of that copying, where `respond` assigns none of them.
    """

    def __init__(
        self,
        body: _Function,
        arguments: Callable[[], Sequence[object]],
        respond: Callable[..., None],
        may_use_xla: Callable[[], bool],
        inspect: Callable[[Trace], None],
        may_loop: Callable[[tf.Graph], bool],
        *,
        copies: bool = True,
    ) -> None:
        self._body, self._arguments, self._respond = body, arguments, respond
        self._inspect, self._may_loop, self._copies = inspect, may_loop, copies
        self._on_cpu = device.target() == "CPU"
        self._run = compile_function(self._loop, may_use_xla, self._read_from_copies)
        self._exchange: exchange.Exchange | None = None
        self._copy_variables: Callable[[], object] = lambda: None
        self._left = 0

    def play(self, count: int) -> None:
        """Takes `count` steps."""
        self._left = count
        while self._left:
            self._copy_variables()
            # The first call only makes the exchange, and so takes one step.
            with self._exchange.answering() if self._exchange else contextlib.nullcontext():
                results = self._run(*self._arguments())
            self._left -= 1
            self._respond(*results)  # type: ignore[misc]

    def _read_from_copies(self, trace: Trace) -> None:
        """XLA locks the variables that it reads. An environment that assigned one would hang."""
        self._inspect(trace)
        if not (self._copies and self._exchange and trace.variables):
            return
        pairs = [(variable, tf.Variable(variable)) for variable in trace.variables]
        handles = {id(variable.handle): copy.handle for variable, copy in pairs}
        trace.set_external_captures([handles.get(id(x), x) for x in trace.captured_inputs])

        def copy_variables() -> tf.Tensor:
            for variable, copy in pairs:
                copy.assign(variable)
            return tf.constant(True)

        self._copy_variables = compile_function(copy_variables, lambda: True, lambda _: None)

    def _answer(self, results: list[np.ndarray]) -> list[np.ndarray] | None:
        if self._left == 1:
            return None
        self._left -= 1
        self._respond(*results)
        return tf.nest.flatten(self._arguments())

    def _loop(self, *args: object) -> tuple[tf.Tensor, ...]:
        """Takes steps for as long as they are answered, and gives the results of the last."""

        def once(*flat: tf.Tensor) -> tuple[tf.Tensor, ...]:
            return tuple(tf.nest.flatten(self._body(*tf.nest.pack_sequence_as(args, flat))))

        flat, self._exchange = tf.nest.flatten(args), None
        if not (self._on_cpu and exchange.is_possible()):
            return once(*flat)
        traced = tf.function(once, autograph=False).get_concrete_function(*flat)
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
