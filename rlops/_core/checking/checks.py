"""The one input checker: every public function declares its arguments with `checked`."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import ParamSpec, TypeVar, cast

import numpy as np
import tensorflow as tf

from rlops._core.checking import plans, strictness
from rlops._core.checking.arguments import DISCOUNT_RULE, as_kind
from rlops._core.checking.batch_axes import (
    BATCHES,
    SEQUENCES,
    SUMS_OVER_TIME,
    TRANSITIONS,
    AnyBatch,
    Folding,
    batch_rank,
)
from rlops._core.checking.call import CURRENT, Call, current, in_network_type, require
from rlops._core.checking.non_finite import Watcher, run_and_name_what_is_not_finite
from rlops._core.checking.shapes import parse
from rlops._core.interop import device, private
from rlops._core.types import TensorLike

__all__ = [
    "BATCHES",
    "SEQUENCES",
    "SUMS_OVER_TIME",
    "TRANSITIONS",
    "checked",
    "current",
    "in_network_type",
    "require",
]

_P = ParamSpec("_P")
_R = TypeVar("_R")

#: The name scope of each call that was traced, by which its nodes are known in a graph.
SCOPES: set[str] = set()

_UNDER_XLA = (
    "rlops.strict() cannot name a tensor's entry under XLA, which drops assertions. To have a NaN "
    "named, run without jit_compile=True."
)


class _Function:
    """A public function's body, and what its declarations say about every call."""

    def __init__(
        self, body: Callable[..., object], kinds: Mapping[str, object], batch: AnyBatch | None
    ) -> None:
        self.body, self._batch = body, batch
        parameters = inspect.signature(body).parameters
        self.names = parameters.keys()
        self.positional = [k for k, p in parameters.items() if p.kind is p.POSITIONAL_OR_KEYWORD]
        self.defaults = {k: p.default for k, p in parameters.items() if p.default is not p.empty}
        self._plan = plans.empty_plan(body.__name__)
        self._declared = [
            (argument, kind, kind.nullable or self.defaults.get(argument, ...) is None)
            for argument, kind in zip(kinds, map(as_kind, kinds.values()), strict=True)
        ]
        if batch:
            self._counted = [(batch.counted_in, as_kind("T B"), False)] if batch.counted_in else []
            with_batch = (x for x in self._counted + self._declared if "B" in x[1].shape.split())
            self._first, kind, _ = next(with_batch)
            self._usual_rank = sum(not axis.variadic for axis in parse(kind.shape)[0])

    def run(
        self, given: dict[str, TensorLike], strict: bool = False, watcher: Watcher | None = None
    ) -> object:
        """Checks the arguments, and runs the body."""
        call = Call(self._plan, given, strict, watcher)
        token = CURRENT.set(call)
        try:
            items = [
                (argument, given[argument], kind)
                for argument, kind, optional in self._declared
                if not optional or given[argument] is not None
            ]
            if self._batch and not self._has_usual_rank(given[self._first]):
                more = [(argument, given[argument], kind) for argument, kind, _ in self._counted]
                rank = batch_rank(call.function, items + more, self._batch.least)
                call.folding = None if rank == 1 else Folding(rank)
            arguments = given.copy()
            for item, tensor in zip(items, call.check_all(items, "declared"), strict=True):
                arguments[item[0]] = tensor
            result = self.body(**arguments)
            if self._batch and call.folding:
                result = call.folding.unfold(result, self._batch, self._batch.axis)
            return call.spoil_if_unsound(result)
        except tf.errors.InvalidArgumentError as error:
            if DISCOUNT_RULE in error.message:
                call.show_bad_discount()
            raise _as_value_error_if_python(error, call.function, call.python_values) from None
        finally:
            CURRENT.reset(token)

    def _has_usual_rank(self, x: object) -> bool:
        """A short cut, which spares most calls the count of their batch axes."""
        shape = private.static_shape(x) if isinstance(x, tf.Tensor) else getattr(x, "shape", None)
        return isinstance(shape, tuple) and len(shape) == self._usual_rank

    def run_strictly(self, given: dict[str, TensorLike]) -> object:
        """`run`, which also fails at a NaN or an infinity that is used."""
        if device.target() == "XLA":
            strictness.warn(_UNDER_XLA)
            return self.run(given, True)
        if current().watching:  # What this call reads, the one that made it may leave unused.
            return self.run(given, True)
        # Replicas would not all run it again, so none may wait for the others.
        alone = given | {"across_replicas": False} if "across_replicas" in given else given
        run, rerun = (functools.partial(self.run, x, True) for x in (given, alone))
        try:
            return run_and_name_what_is_not_finite(self.body.__name__, run, rerun)
        except tf.errors.InvalidArgumentError as error:
            python_values = [k for k, value in given.items() if _is_python(value)]
            raise _as_value_error_if_python(error, self.body.__name__, python_values) from None


def checked(
    batch: AnyBatch | None = None, /, **kinds: object
) -> Callable[[Callable[_P, _R]], Callable[_P, _R]]:
    """Gives a function the input rules, and a name scope from its `name` argument.

    Each keyword declares an argument, as a `Kind` or a pattern, the network's output first. The
    body receives those as tensors of matching shapes, floats all float32 or all float64; one whose
    default is None may be None. Results stay in that type, unless it calls `in_network_type`.
    With `batch`, the axis B may be several or none, which the body gets folded into one.
    """

    def decorate(body: Callable[_P, _R]) -> Callable[_P, _R]:
        function = _Function(body, kinds, batch)

        @functools.wraps(body)
        def wrapper(*args: _P.args, **kwargs: _P.kwargs) -> _R:
            named = dict(zip(function.positional, args, strict=False), **kwargs)
            given = function.defaults | named
            if len(named) != len(args) + len(kwargs) or given.keys() != function.names:
                return body(*args, **kwargs)  # Python words the TypeError.
            run = function.run_strictly if strictness.is_strict() else function.run
            if tf.executing_eagerly():
                return cast(_R, run(given))
            scope = str(given["name"] or body.__name__)
            SCOPES.add(scope)
            with _graph_of(given).as_default(), tf.name_scope(scope):
                return cast(_R, run(given))

        wrapper.__signature__ = inspect.signature(body)  # type: ignore[attr-defined]
        return private.hide_from_autograph(wrapper)

    return decorate


def _is_python(value: object) -> bool:
    return all(isinstance(x, float | int | np.ndarray | np.generic) for x in tf.nest.flatten(value))


def _as_value_error_if_python(
    error: tf.errors.InvalidArgumentError, function: str, python_values: Sequence[str]
) -> Exception:
    """A kernel or an op sees only tensors, but the fault of a Python value is a ValueError."""
    blames_python = any(f"{function}: {name} must" in error.message for name in python_values)
    return ValueError(error.message) if blames_python else error


def _graph_of(given: dict[str, TensorLike]) -> tf.Graph:
    """In TensorFlow 1 programs, ops go to the graph of their inputs and not the default one."""
    if not tf.inside_function():
        for value in given.values():
            if tf.is_symbolic_tensor(value):
                return value.graph
    return tf.compat.v1.get_default_graph()
