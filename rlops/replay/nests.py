"""The structure of a field: one array, or dicts, tuples and namedtuples of arrays.

Each array has a path, such as `observation['arm'][0]`, which names it in errors and in files.
"""

from __future__ import annotations

import collections
import dataclasses
import sys
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from rlops._core.storage import Metadata

NestLike: TypeAlias = "ArrayLike | Mapping[Any, NestLike] | tuple[NestLike, ...]"
#: An array, or a nest of them. Only the caller knows which, so both must pass a type checker.
Nest: TypeAlias = "np.ndarray | Any"

_CONTAINERS = {kind.__name__: kind for kind in (dict, collections.OrderedDict, tuple)}


@dataclasses.dataclass(frozen=True)
class Leaf:
    """One array."""

    path: str

    def paths(self) -> Iterator[str]:
        yield self.path

    def flatten(self, value: NestLike, leaves: dict[str, np.ndarray], num_envs: int = 0) -> None:
        """Puts the arrays of `value` into `leaves`, by path. A batch comes with its `num_envs`."""
        try:
            leaves[self.path] = np.asarray(value)
        except ValueError as error:
            raise ValueError(f"{self.path} must be one array of numbers: {error}") from error
        if num_envs and isinstance(value, tuple):
            leaves[self.path] = self._with_envs_first(value, leaves[self.path], num_envs)

    def build(self, leaves: Mapping[str, np.ndarray]) -> Nest:
        """The reverse of `flatten`."""
        return leaves[self.path]

    def describe(self) -> Metadata | None:
        """As JSON, for `from_description`."""
        return None

    def _with_envs_first(self, value: NestLike, items: np.ndarray, num_envs: int) -> np.ndarray:
        """A tuple's items are environments, or else the parts of Gymnasium's `Tuple` space."""
        axis = 0  # That of the environments if they are parts, which may be tuples again.
        while isinstance(value, tuple) and value:
            value, axis = value[0], axis + 1
        if items.shape[axis : axis + 1] != (num_envs,):
            return items
        if len(items) == num_envs > 1:
            raise ValueError(
                f"{self.path} is a tuple of {num_envs} items that hold arrays of length "
                f"{num_envs}, so either axis could be the environments or steps. For the parts of "
                f"a Tuple space, pass np.moveaxis(np.array(x), {axis}, 0). For one item an "
                "environment or step, pass np.array(x)."
            )
        return np.moveaxis(items, axis, 0)


@dataclasses.dataclass(frozen=True)
class Branch:
    """A dict, tuple or namedtuple, with the methods of `Leaf`."""

    path: str
    container: type
    children: dict[str | int, Structure]

    def paths(self) -> Iterator[str]:
        for child in self.children.values():
            yield from child.paths()

    def flatten(self, value: NestLike, leaves: dict[str, np.ndarray], num_envs: int = 0) -> None:
        items = _items(value)
        if self.container is tuple and isinstance(value, tuple | list):
            items = dict(enumerate(value))
        if items is None or items.keys() != self.children.keys():
            raise ValueError(self._difference(value, items))
        for key, child in self.children.items():
            child.flatten(items[key], leaves, num_envs)

    def build(self, leaves: Mapping[str, np.ndarray]) -> Nest:
        parts = {key: child.build(leaves) for key, child in self.children.items()}
        if issubclass(self.container, dict):
            return self.container(parts)
        return tuple(parts.values()) if self.container is tuple else self.container(*parts.values())

    def describe(self) -> Metadata | None:
        named = hasattr(self.container, "_fields")
        return {
            "container": self.container.__name__,
            "module": self.container.__module__ if named else None,
            "children": [[key, child.describe()] for key, child in self.children.items()],
        }

    def _difference(self, value: NestLike, items: Mapping[str | int, NestLike] | None) -> str:
        rule = f"{self.path} must have the structure of the first one stored"
        if items is None:
            wanted = f"a {self.container.__name__} of {list(self.children)}"
            return f"{rule}, {wanted}; got {type(value).__name__}."
        changes = [f"{c.path} is missing" for key, c in self.children.items() if key not in items]
        new = [key for key in items if key not in self.children]
        changes += [f"{_child_path(self.path, self.container, key)} is new" for key in new]
        return f"{rule}: {', '.join(changes)}."


Structure: TypeAlias = Leaf | Branch


def structure_of(path: str, value: NestLike, *, outermost: bool = True) -> Structure:
    """The structure that `value` sets for all later values of a field."""
    items = _items(value)
    if items is None or (isinstance(value, tuple) and _is_one_array(value, outermost)):
        return Leaf(path)
    if not any(all(isinstance(key, kind) for key in items) for kind in (str, int)):
        raise ValueError(f"{path} must have only strings or only ints as keys; got {list(items)}.")
    container: type = type(value)
    if not hasattr(container, "_fields") and container is not collections.OrderedDict:
        container = tuple if isinstance(value, tuple) else dict
    children = {
        key: structure_of(_child_path(path, container, key), item, outermost=False)
        for key, item in items.items()
    }
    return Branch(path, container, children)


def from_description(path: str, description: Metadata | None) -> Structure:
    """The reverse of `describe`."""
    if description is None:
        return Leaf(path)
    name, module, children = (description[key] for key in ("container", "module", "children"))
    fields = tuple(key for key, _ in children)
    container = _CONTAINERS[name] if module is None else _namedtuple(module, name, fields)
    return Branch(
        path,
        container,
        {key: from_description(_child_path(path, container, key), x) for key, x in children},
    )


def _namedtuple(module: str, name: str, fields: tuple[str, ...]) -> type:
    """The program's own class if it is loaded, else one like it. A file never causes an import."""
    found = vars(sys.modules[module]).get(name) if module in sys.modules else None
    is_tuple = isinstance(found, type) and issubclass(found, tuple)
    if found and is_tuple and getattr(found, "_fields", None) == fields:
        return found
    return collections.namedtuple(name, fields, rename=True, module=module)


def _items(value: NestLike) -> Mapping[str | int, NestLike] | None:
    if isinstance(value, Mapping):
        return value
    if isinstance(value, tuple):
        return dict(zip(getattr(value, "_fields", range(len(value))), value, strict=True))
    return None


def _child_path(path: str, container: type, key: str | int) -> str:
    if hasattr(container, "_fields"):
        return f"{path}.{key}"
    # An enum's member must have the path of its value, which is all that a file keeps.
    plain = int(key) if isinstance(key, int) else key
    return f"{path}[{str.__repr__(key) if isinstance(key, str) else plain}]"


def _is_one_array(value: tuple, outermost: bool) -> bool:
    """Whether a tuple stands for an array, as Blackjack's observation `(14, 10, 0)` does."""
    named = hasattr(value, "_fields")
    if named and not outermost:
        return False
    try:
        numeric = np.asarray(value).dtype.kind in "biuf"
    except ValueError:
        return False
    return numeric and ((outermost and not named) or _holds_only_python_numbers(value))


def _holds_only_python_numbers(value: object) -> bool:
    if isinstance(value, tuple | list):
        return all(map(_holds_only_python_numbers, value))
    return type(value) in (bool, int, float)
