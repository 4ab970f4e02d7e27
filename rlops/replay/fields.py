"""The fields of a transition, and the checks on what goes into a buffer."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from rlops.replay.nests import NestLike

FIELDS = ("observation", "action", "reward", "next_observation", "terminated", "truncated")
FLAGS = ("terminated", "truncated")
SCALARS = ("reward", *FLAGS)


class Spec(NamedTuple):
    """The shape and type that an array has in every transition."""

    shape: tuple[int, ...]
    dtype: np.dtype


def named_fields(extras: Mapping[str, NestLike] | None, *fields: NestLike) -> dict[str, NestLike]:
    """`fields`, in the order of `FIELDS`, and `extras`, by name."""
    named = dict(zip(FIELDS, fields, strict=True))
    for name, value in (extras or {}).items():
        if name in FIELDS or not isinstance(name, str):
            raise ValueError(f"An extra's name must be a string other than {FIELDS}; got {name!r}.")
        named[name] = value
    return named


def count_steps(reward: ArrayLike) -> int:
    """How many steps a call of `extend` stores."""
    if len(shape := np.shape(reward)) != 1:
        raise ValueError(f"extend: reward must have shape [T]; got {list(shape)}.")
    return shape[0]


def conform(path: str, value: np.ndarray, spec: Spec, batch_axes: int) -> np.ndarray:
    """`value` in the type of `spec`, if it has its shape and no integer is lost on the way."""
    shape, numeric = value.shape[batch_axes:], value.dtype.kind in "biuf"
    if path in SCALARS and (shape or not numeric):
        raise ValueError(
            f"{path} must be one number a transition; got shape {list(shape)} and type "
            f"{value.dtype}."
        )
    if not numeric:
        found = type(value.item()).__name__ if value.ndim == 0 else value.dtype
        raise ValueError(f"{path} must be an array of numbers; got type {found}.")
    if path in FLAGS:
        return as_flags(path, value)
    if shape != spec.shape and path.startswith("next_observation"):
        raise ValueError(
            f"{path} must have the shape of {path.removeprefix('next_')}, {list(spec.shape)}; got "
            f"{list(shape)}."
        )
    if shape != spec.shape:
        raise ValueError(
            f"{path} must have shape {list(spec.shape)} in each transition, as in the first one "
            f"stored; got {list(shape)}."
        )
    if spec.dtype.kind == "f":
        return value.astype(spec.dtype, copy=False)
    with np.errstate(invalid="ignore"):
        cast = value.astype(spec.dtype, copy=False)
    if not (cast == value).all():
        raise ValueError(
            f"{path} is stored as {spec.dtype}, the type of the first one added, which cannot "
            f"hold these {value.dtype} values. Give the first one the type that all of them need."
        )
    return cast


def check_actions(name: str, actions: ArrayLike, shape: tuple[int, ...], count: int) -> np.ndarray:
    """`actions` as an array, if they are indices below `count` with this `shape`."""
    actions = np.asarray(actions)
    indices = actions.shape == shape and actions.dtype.kind in "iu"
    if not indices or ((actions < 0) | (actions >= count)).any():
        raise ValueError(
            f"{name} must be one integer from 0 to {count - 1} a transition; got {actions}."
        )
    return actions.astype(np.int32)


def as_flags(name: str, flags: ArrayLike) -> np.ndarray:
    """`flags` as bool. A discount in their place would end just the episodes that go on."""
    flags = np.asarray(flags)
    if flags.dtype != bool and ((flags != 0) & (flags != 1)).any():
        raise ValueError(f"{name} must be true or false, 1 or 0; got {flags}.")
    return flags.astype(bool, copy=False)


def as_keys(keys: ArrayLike) -> np.ndarray:
    """`keys` as `[B]` int64."""
    keys = np.asarray(keys)
    if keys.ndim != 1 or (keys.size and keys.dtype.kind not in "iu"):
        raise ValueError(
            f"keys must be integers of shape [B]; got {keys.dtype} of shape {list(keys.shape)}."
        )
    return keys.astype(np.int64)


def as_priorities(
    name: str, priorities: ArrayLike, shape: tuple[int, ...], axes: str
) -> np.ndarray:
    """`priorities` as float64, if they have this `shape`, which errors call `axes`."""
    priorities = np.asarray(priorities, np.float64)
    if priorities.shape != shape:
        raise ValueError(
            f"{name} must have shape {axes} = {list(shape)}; got {list(priorities.shape)}."
        )
    return priorities


def check_finite(name: str, priorities: np.ndarray) -> None:
    """Refuses priorities that would spoil every later draw."""
    if np.count_nonzero(np.isfinite(priorities)) < priorities.size:  # Faster than `all`.
        raise ValueError(f"{name} must be finite; got NaN or infinity.")
