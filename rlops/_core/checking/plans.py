"""What the shapes and types of a call's arguments decide, worked out once for each signature."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
import tensorflow as tf

from rlops._core.checking.arguments import Data, KernelDiscount, Kind, Real, as_array
from rlops._core.checking.shapes import Sizes
from rlops._core.interop import private
from rlops._core.types import TensorLike

# An argument's name, what was passed for it, and its kind.
Item: TypeAlias = tuple[str, TensorLike, Kind]
Value: TypeAlias = tf.Tensor | np.ndarray | float

_REMEMBERED_SIGNATURES = 64


def read(function: str, argument: str, raw: object) -> tuple[Value, object]:
    """What was passed as a tensor, an array or a Python number; and all that a plan depends on."""
    if isinstance(raw, tf.Tensor):
        return raw, (private.static_shape(raw), raw.dtype)
    if type(raw) is float or (type(raw) is int and abs(raw) < 2**63):
        return raw, type(raw)
    # Stacked, the fields of a result would pass for one more axis.
    if isinstance(raw, tuple) and type(raw).__module__.startswith("rlops."):
        raise TypeError(
            f"{function}: {argument} is a whole {type(raw).__name__}. "
            f"Pass one of its fields: {', '.join(getattr(raw, '_fields', ()))}."
        )
    try:
        array = as_array(raw)
        if array is None:
            tensor = tf.convert_to_tensor(raw)
            return tensor, (private.static_shape(tensor), tensor.dtype)
    except (TypeError, ValueError) as error:
        raise type(error)(f"{function}: {argument} is not a tensor: {error}") from None
    return array, (type(raw), array.dtype, array.shape)


class Step:
    """The work left for each call on one argument.

    Attributes:
      position: its place among the items.
      dtype: the type to convert it to; None for the one that `tf.constant` would choose.
      has_rules: whether a tensor's values have to be looked at.
      accepted: the last Python number that broke no rule, and its eager tensor.
    """

    def __init__(self, position: int, dtype: tf.DType | None, has_rules: bool) -> None:
        self.position, self.dtype = position, dtype
        self.has_rules = has_rules
        self.accepted: tuple[Value | None, tf.Tensor | None] = (None, None)


class Plan(NamedTuple):
    """The state of a call after some of its arguments, whose shapes and types have passed.

    Attributes:
      sizes: the named sizes so far.
      dtype: the float type of the network's output, once an argument has set it.
      steps: the work on the latest arguments. A tensor that is fit as it stands has none.
      following: the plans for the arguments that come next, by their signature.
    """

    sizes: Sizes
    dtype: tf.DType | None
    steps: tuple[Step, ...]
    following: dict[Hashable, "Plan"]

    def extend(
        self, key: Hashable, items: Sequence[Item], values: Sequence[Value], dtype: tf.DType | None
    ) -> "Plan":
        """Checks the shapes and types of more arguments, and remembers the plan under `key`."""
        sizes = self.sizes.copy()
        known = [v if isinstance(v, tf.Tensor) else np.asarray(v) for v in values]
        for (argument, _, kind), value in zip(items, known, strict=True):
            shape = private.static_shape(value) if isinstance(value, tf.Tensor) else value.shape
            sizes.check_static(argument, kind.shape, shape)
        dtype = dtype or _network_type(items, known)
        real = tf.float64 if dtype is tf.float64 else tf.float32
        steps = (
            _step(sizes.function, position, item, value, real)
            for position, (item, value) in enumerate(zip(items, known, strict=True))
        )
        plan = Plan(sizes, dtype, tuple(filter(None, steps)), {})
        if len(self.following) >= _REMEMBERED_SIGNATURES:
            self.following.clear()
        self.following[key] = plan
        return plan


def empty_plan(function: str) -> Plan:
    """The plan of a call before any argument."""
    return Plan(Sizes(function), None, (), {})


def _step(
    function: str, position: int, item: Item, value: tf.Tensor | np.ndarray, real: tf.DType
) -> Step | None:
    argument, raw, kind = item
    is_tensor = isinstance(value, tf.Tensor)
    is_typed = is_tensor or isinstance(raw, np.ndarray | np.generic)
    if not is_typed and isinstance(kind, Data):
        return Step(position, None, has_rules=False)
    is_empty_index_list = not is_typed and value.size == 0 and kind.dtype(tf.float32, real) is None
    given = tf.int32 if is_empty_index_list else tf.as_dtype(value.dtype)
    wanted = kind.dtype(given, real)
    if wanted is None:
        raise TypeError(f"{function}: {argument} must hold {kind.expects}; got {given.name}.")
    is_settled = isinstance(kind, KernelDiscount) or (given.is_bool and wanted.is_bool)
    has_rules = bool(kind.rule) and not is_settled
    if is_tensor and given is wanted and not has_rules:
        return None
    return Step(position, wanted, has_rules)


def _network_type(
    items: Sequence[Item], values: Sequence[tf.Tensor | np.ndarray]
) -> tf.DType | None:
    first = True
    for (_, raw, kind), value in zip(items, values, strict=True):
        if isinstance(kind, Real):
            if isinstance(value, tf.Tensor) or (first and isinstance(raw, np.ndarray | np.generic)):
                dtype = tf.as_dtype(value.dtype)
                if dtype.is_floating:
                    return dtype
            first = False
    return None if first else tf.float32
