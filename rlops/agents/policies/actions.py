"""From an agent's action, which is one flat array, to the form that its environment takes.

The flat action of a `Dict` or a `Tuple` has the choices of its discrete parts first, counted from
0, and then the numbers of its `Box` parts. Both are in the order of the space.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, TypeAlias, TypeGuard

import numpy as np
import tensorflow as tf

from rlops._core.interop.private import hide_from_autograph
from rlops._core.types import TensorLike

if TYPE_CHECKING:
    from gymnasium import Space, spaces

#: An array or a tensor, or dicts and tuples of them, as the action space has it.
RawAction: TypeAlias = TensorLike

#: Of an action mask, in an environment's `info` or in its observation.
MASK_KEY = "action_mask"
#: Floats are held to this before they become int64, which they might overflow.
LARGEST_WHOLE = 2.0**62


def is_box(space: "Space") -> "TypeGuard[spaces.Box]":
    """Whether it is a `Box`. Policies do not import Gymnasium."""
    return hasattr(space, "low")


def parts_of(space: "Space") -> "list[Space]":
    """The spaces in a nest of `Dict` and `Tuple`, in its own order."""
    if not isinstance(space, Mapping | Sequence):
        return [space]
    children = space.values() if isinstance(space, Mapping) else space
    return [part for child in children for part in parts_of(child)]


def choice_sizes(space: "Space") -> list[int]:
    """How many values each discrete entry of an action can take."""
    sizes = []
    for part in parts_of(space):
        if hasattr(part, "nvec"):
            sizes += part.nvec.ravel().tolist()
        elif hasattr(part, "n"):  # `MultiBinary` has a shape, and `Discrete` none.
            sizes += [2] * math.prod(part.shape) if part.shape else [int(part.n)]
    return sizes


def map_parts(convert: "Callable[[Space, slice], TensorLike]", space: "Space") -> RawAction:
    """`convert(part, its columns of the flat action)` for each part, nested as `space` is."""
    choices = sum(math.prod(part.shape or ()) for part in parts_of(space) if not is_box(part))
    ends = {False: 0, True: choices}

    def visit(space: "Space") -> RawAction:
        if isinstance(space, Mapping):
            return {key: visit(child) for key, child in space.items()}
        if isinstance(space, Sequence):
            return tuple(map(visit, space))
        start = ends[is_box(space)]
        ends[is_box(space)] = end = start + math.prod(space.shape or ())
        return convert(space, slice(start, end))

    return visit(space)


@hide_from_autograph
def mask_parts(mask: TensorLike, space: object) -> list[TensorLike]:
    """The arrays of a mask, which may be nested as for `space.sample`, in the order of `space`."""
    if isinstance(mask, Mapping) and isinstance(space, Mapping):
        return [x for key in space for x in mask_parts(mask.get(key), space[key])]
    if isinstance(mask, tuple | list) and mask and not np.isscalar(mask[0]):
        fits = isinstance(space, Sequence) and len(space) == len(mask)
        children = space if fits else [None] * len(mask)
        return [x for pair in zip(mask, children, strict=True) for x in mask_parts(*pair)]  # type: ignore[call-overload]
    return [] if mask is None else [mask]


@hide_from_autograph
def raw_action(action: tf.Tensor, space: "Space", *, float32: bool) -> RawAction:
    """One flat action or a batch, as members of `space`; with `float32`, floats keep that type.

    A negative choice or a NaN says that no action could be chosen. In the result that is NaN or
    the lowest whole number of its type, or for an unsigned type the highest.
    """
    flat = tf.expand_dims(action, -1) if hasattr(space, "n") and not space.shape else action
    is_nest, rank = isinstance(space, Mapping | Sequence), flat.shape.rank

    def convert(part: "Space", columns: slice) -> tf.Tensor:
        x, shape = flat[..., columns] if is_nest else flat, [int(n) for n in part.shape or ()]
        if rank is None:
            x = tf.reshape(x, tf.concat([tf.shape(x)[:-1], tf.constant(shape, tf.int32)], 0))
        else:
            x = tf.reshape(x, [-1] * (rank - 1) + shape)
        dtype = tf.as_dtype(part.dtype)
        if not is_box(part):
            return _whole(x >= 0, tf.cast(x, tf.int64) + np.int64(getattr(part, "start", 0)), dtype)
        if not dtype.is_floating:
            rounded = tf.round(_clip(x, -LARGEST_WHOLE, LARGEST_WHOLE))
            whole = _clip(tf.cast(rounded, tf.int64), *whole_bounds(part))
            return _whole(~tf.math.is_nan(x), whole, dtype)
        x = tf.cast(x, tf.float32 if float32 else dtype)
        return _clip(x, *(float32_bounds(part) if float32 else (part.low, part.high)))

    return map_parts(convert, space)


def logged_value(action: tf.Tensor, values: Sequence[int | str]) -> tf.Tensor:
    """`values[action]`. For the action −1, that is an empty label or the lowest int64."""
    none, dtype = ("", tf.string) if isinstance(values[0], str) else (tf.int64.min, tf.int64)
    return tf.gather(tf.constant([none, *values], dtype), action + 1)


def float32_bounds(space: "spaces.Box") -> tuple[np.ndarray, np.ndarray]:
    """`low` and `high`, rounded inwards, so that an action on one of them is in the box."""
    with np.errstate(over="ignore"):
        low, high = space.low.astype(np.float32), space.high.astype(np.float32)
    low = np.where(low < space.low, np.nextafter(low, high), low)
    return low, np.where(high > space.high, np.nextafter(high, low), high)


def whole_bounds(space: "spaces.Box") -> tuple[np.ndarray, np.ndarray]:
    """`low` and `high` of a `Box` of whole numbers, as int64."""
    high = np.where(space.high > LARGEST_WHOLE, int(LARGEST_WHOLE), space.high.astype(np.int64))
    return space.low.astype(np.int64), high


def _clip(x: tf.Tensor, low: np.ndarray | float, high: np.ndarray | float) -> tf.Tensor:
    """Keeps a NaN, which the minimum and maximum of some runtimes do not."""
    low, high = tf.constant(low, x.dtype), tf.constant(high, x.dtype)
    return tf.where(x < low, low, tf.where(x > high, high, x))


def _whole(is_chosen: tf.Tensor, x: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    none = -1 if dtype.is_unsigned or dtype.is_bool else dtype.min
    return tf.cast(tf.where(is_chosen, x, tf.constant(none, tf.int64)), dtype)
