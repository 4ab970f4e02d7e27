"""The fields of a transition, and the checks on what goes into a buffer."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

FIELDS = ("observation", "action", "reward", "next_observation", "terminated", "truncated")


def named_fields(
    extras: Mapping[str, ArrayLike] | None, *fields: ArrayLike
) -> dict[str, np.ndarray]:
    """`fields`, in the order of `FIELDS`, and `extras`, as arrays by name."""
    named = {name: np.asarray(value) for name, value in zip(FIELDS, fields, strict=True)}
    for name, value in (extras or {}).items():
        if name in FIELDS or not isinstance(name, str):
            raise ValueError(f"An extra's name must be a string other than {FIELDS}; got {name!r}.")
        named[name] = np.asarray(value)
    return named


def check_rows(rows: dict[str, np.ndarray], real: np.dtype) -> dict[str, np.ndarray]:
    """Checks fields with a leading axis against each other, and casts the scalar ones."""
    for name in ("reward", "terminated", "truncated"):
        if rows[name].ndim != 1 or rows[name].dtype.kind not in "biuf":
            raise ValueError(
                f"{name} must be one number a transition; got shape "
                f"{list(rows[name].shape[1:])} and type {rows[name].dtype}."
            )
    # These types are fixed, since a first reward of 0 must not make the column an integer.
    rows["reward"] = rows["reward"].astype(real, copy=False)
    for name in ("terminated", "truncated"):
        rows[name] = as_flags(name, rows[name])
    if rows["next_observation"].shape != rows["observation"].shape:
        raise ValueError(
            "next_observation must have the shape of observation, "
            f"{list(rows['observation'].shape[1:])}; got "
            f"{list(rows['next_observation'].shape[1:])}."
        )
    return rows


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
