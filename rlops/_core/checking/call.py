"""One call of a public function: its arguments' checks, and `require` for those of its body."""

import contextvars
from collections.abc import Hashable, Sequence
from typing import TypeVar

import numpy as np
import tensorflow as tf

from rlops._core.checking import plans, reports, values
from rlops._core.checking.arguments import Data, KernelDiscount, Kind, Real, as_array, as_kind
from rlops._core.checking.batch_axes import Folding
from rlops._core.checking.non_finite import Watcher
from rlops._core.checking.plans import Item, Plan, Step, Value
from rlops._core.checking.shapes import Sizes
from rlops._core.interop import device, private
from rlops._core.types import TensorLike

_R = TypeVar("_R")


class Call:
    """One call of a public function.

    Attributes:
      function: its name, for errors.
      given: its arguments as the user passed them.
      dtype: the float type of the network's output: that of the first declared argument that is a
        float array or tensor, where NumPy counts only in first place; else float32.
      strict: whether it is in strict mode.
      python_values: the arguments that were no tensors, whose faults are ValueErrors.
      watching: whether strict mode has begun to watch its float arguments.
      folding: set where B stands for other than one axis. The body still sees one.
    """

    def __init__(
        self,
        plan: Plan,
        given: dict[str, TensorLike],
        strict: bool = False,
        watcher: Watcher | None = None,
    ) -> None:
        self.function = plan.sizes.function
        self.given, self.strict = given, strict
        self.dtype: tf.DType | None = None
        self.python_values: list[str] = []
        self.watching = False
        self.folding: Folding | None = None
        self._plan, self._watcher = plan, watcher
        self._traced_sizes: Sizes | None = None
        self._sound_masks: list[tf.Tensor] = []
        self._checked: list[tuple[Sequence[Item], list[tf.Tensor]]] = []

    @property
    def real(self) -> tf.DType:
        """The float type to compute in, and that of the results."""
        return tf.float64 if self.dtype is tf.float64 else tf.float32

    def is_python_number(self, argument: str, number: float) -> bool:
        """Whether the user gave this very number, as opposed to a tensor that may hold it."""
        given = self.given[argument]
        return isinstance(given, int | float) and given == number

    def check(self, argument: str, value: TensorLike, kind: Kind | str) -> tf.Tensor:
        """Checks one more value against the sizes so far: a leaf of a nest, a log-probability."""
        return self.check_all([(argument, value, as_kind(kind))])[0]

    def check_all(self, items: Sequence[Item], kinds_key: Hashable = None) -> list[tf.Tensor]:
        """Converts and checks arguments. `kinds_key` stands for their kinds, if it is cheaper."""
        if (folding := self.folding) is None:
            return self._check_as_given(items, kinds_key)
        spread = [(argument, raw, folding.spread(kind)) for argument, raw, kind in items]
        pairs = zip(items, self._check_as_given(spread, kinds_key), strict=True)
        return [folding.fold(argument, kind, x) for (argument, _, kind), x in pairs]

    def _check_as_given(self, items: Sequence[Item], kinds_key: Hashable) -> list[tf.Tensor]:
        read: list[Value] = []
        signature: list[object] = [
            kinds_key or tuple((argument, kind) for argument, _, kind in items),
            self.dtype,
        ]
        for argument, raw, _ in items:
            value, part = plans.read(self.function, argument, raw)
            read.append(value)
            signature += argument, part
        key = tuple(signature)
        plan = self._plan.following.get(key) or self._plan.extend(key, items, read, self.dtype)
        self._plan, self.dtype = plan, plan.dtype

        eager = tf.executing_eagerly()
        tensors: list[tf.Tensor] = list(read)
        unsettled = []
        for step in plan.steps:
            i = step.position
            tensors[i], settled = self._convert(step, items[i], read[i], eager)
            if not settled:
                unsettled.append(i)
        if not eager:
            self._traced_sizes = sizes = plan.sizes.copy(self._traced_sizes)
            for i, (argument, _, kind) in enumerate(items):
                tensors[i] = sizes.check_dynamic(argument, kind.shape, tensors[i])
        for i in unsettled:
            argument, _, kind = items[i]
            gates = (x for item, x in zip(items, tensors, strict=True) if item[0] == kind.unless)
            tensors[i] = self._judge_with_ops(
                argument, kind, read[i], tensors[i], next(gates, None)
            )
        if self._watcher:
            for i, (argument, _, kind) in enumerate(items):
                if isinstance(kind, Real | Data) and tensors[i].dtype.is_floating:
                    self.watching, tensors[i] = True, self._watcher(argument, tensors[i], kind)
        self._checked.append((items, tensors))
        return tensors

    def show_bad_discount(self) -> None:
        """After an eager failure, raises an error that shows a bad discount, if there is one."""
        for items, tensors in self._checked if tf.executing_eagerly() else ():
            for (argument, _, kind), tensor in zip(items, tensors, strict=True):
                if isinstance(kind, KernelDiscount):
                    self._judge_on_host(argument, kind, tensor.numpy())

    def spoil_if_unsound(self, result: _R) -> _R:
        """A mask or a shape cannot hold NaN, so where nothing can raise, the whole result does."""
        sound = self._sound_masks + (self._traced_sizes.fits if self._traced_sizes else [])
        if not sound:
            return result
        holds = tf.reduce_all(sound)
        return tf.nest.map_structure(
            lambda x: reports.nan_unless(holds, x) if isinstance(x, tf.Tensor) else x, result
        )

    def _convert(self, step: Step, item: Item, value: Value, eager: bool) -> tuple[tf.Tensor, bool]:
        """An argument as a tensor, and whether the checks on its values are done."""
        argument, raw, kind = item
        if isinstance(value, tf.Tensor):
            tensor = value if value.dtype is step.dtype else tf.cast(value, step.dtype)
            if not step.has_rules:
                return tensor, True
            if not (eager and device.target() == "CPU"):
                return tensor, False
            return tensor, self._judge_on_host(argument, kind, private.host_view(value))
        self.python_values.append(argument)
        if step.dtype is None:
            return tf.convert_to_tensor(raw), True
        is_number = eager and not isinstance(value, np.ndarray)
        last, tensor = step.accepted
        if is_number and value == last:
            return tensor, True
        array = np.asarray(value)
        settled = self._judge_on_host(argument, kind, array)
        tensor = tf.constant(array.astype(step.dtype.as_numpy_dtype, copy=False))
        if is_number:
            step.accepted = (value, tensor)
        return tensor, settled

    def _judge_on_host(self, argument: str, kind: Kind, array: np.ndarray) -> bool:
        """Raises at once. Returns False if only ops can tell which entries are used."""
        sizes = self._plan.sizes.static
        if not kind.fault(array, sizes):
            return True
        gate = self.given.get(kind.unless) if kind.unless and array.ndim else None
        if gate is not None:
            gate = np.asarray(gate) if tf.executing_eagerly() else as_array(gate)
            if gate is None:
                return False
        if fault := kind.fault(values.used_entries(array, gate), sizes):
            shown = values.show_fault(array, kind.rule, gate)
            message = f"{self.function}: {argument} {fault}; got {shown}."
            raise reports.bad_value(message, argument in self.python_values) from None
        return True

    def _judge_with_ops(
        self, argument: str, kind: Kind, value: Value, x: tf.Tensor, gate: tf.Tensor | None
    ) -> tf.Tensor:
        """Returns `x`, the tensor made from `value`, behind the checks on its values."""
        if kind.rule is None:
            return x
        numbers = tf.cast(value, self.real) if x.dtype.is_bool else x
        holds = values.or_unused(kind.rule.holds(numbers), gate)
        if x.dtype.is_bool:
            self._sound_masks.append(tf.reduce_all(holds))
        return require(holds, x, argument, kind.rule.text)


CURRENT: contextvars.ContextVar[Call] = contextvars.ContextVar("rlops_call")


def current() -> Call:
    """Returns the innermost call in progress."""
    return CURRENT.get(None) or Call(plans.empty_plan("rlops"), {})


def in_network_type(x: tf.Tensor) -> tf.Tensor:
    """A sample or a transform, back in the half type that the network's output had, if any."""
    dtype = current().dtype
    return tf.cast(x, dtype) if dtype in (tf.float16, tf.bfloat16) else x


def require(holds: tf.Tensor, x: tf.Tensor, argument: str, rule: str) -> tf.Tensor:
    """Returns `x` if `holds` is true throughout; else fails, or puts NaN where it is false.

    XLA drops assertions, and a GPU would stall on them, which only strict mode accepts. There the
    NaN is the report. `holds` broadcasts to the shape of `x`.
    """
    call, target = current(), device.target()
    if target == "CPU" or (call.strict and target == "GPU"):
        x = reports.fail_unless(holds, f"{call.function}: {argument} {rule}.", x)
        if tf.executing_eagerly():
            return x
    elif target == "XLA" and private.may_also_run_outside_xla():
        passed = reports.fail_outside_xla(holds, f"{call.function}: {argument} {rule}.")
        holds, x = holds & passed, x & passed if x.dtype.is_bool else x
    # In a graph on the CPU too, since TensorFlow may reuse this trace under XLA.
    return reports.nan_unless(holds, x)
