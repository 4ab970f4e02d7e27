"""Lets the axis B of a function stand for any number of axes, by folding those into one."""

import collections
import dataclasses
import functools
import math
from collections.abc import Mapping, Sequence
from typing import TypeVar

import numpy as np
import tensorflow as tf

from rlops._core.checking import plans
from rlops._core.checking.arguments import Kind
from rlops._core.checking.plans import Item
from rlops._core.checking.shapes import parse

_R = TypeVar("_R")
_Sizes = list[int | tf.Tensor]


@dataclasses.dataclass(frozen=True)
class AnyBatch:
    """Declares that a function works on each entry of B alone, and says where its results have B.

    Attributes:
      axis: the place of B in a result.
      fields: the same for the fields that differ, by name; None for one without B.
      least: the fewest axes for B. It is 1 where a batch would else pass for critics or actions.
      counted_in: a `[T, B]` argument that shows those axes, if no declared one is sure to.
    """

    axis: int
    fields: Mapping[str, int | None] = dataclasses.field(default_factory=dict)
    least: int = 0
    counted_in: str | None = None

    def but(self, **fields: int | None) -> "AnyBatch":
        """The same, with these `fields`."""
        return dataclasses.replace(self, fields=fields)


TRANSITIONS, SEQUENCES = AnyBatch(0), AnyBatch(1)
BATCHES, SUMS_OVER_TIME = AnyBatch(0, least=1), AnyBatch(0, counted_in="action_values")


def batch_rank(function: str, items: Sequence[Item], least: int) -> int:
    """How many axes B stands for in most arguments, so that an error blames the odd one out."""
    votes = collections.Counter({1: 0})  # It wins a tie.
    for argument, raw, kind in items:
        pattern, *others = parse(kind.shape)
        if others or "B" not in [axis.name for axis in pattern]:
            continue
        value = plans.read(function, argument, raw)[0]
        rank = value.shape.rank if isinstance(value, tf.Tensor) else np.ndim(value)
        if rank is not None:
            count = rank + 1 - sum(not axis.variadic for axis in pattern)
            votes[min(count, 1) if any(axis.variadic for axis in pattern) else count] += 1
    rank = votes.most_common(1)[0][0]
    return 1 if rank < least else rank


class Folding:
    """One call in which B stands for `rank` axes, which are checked as B1, B2 and so on."""

    def __init__(self, rank: int) -> None:
        self.rank = rank
        self._sizes: _Sizes | None = None

    def spread(self, kind: Kind) -> Kind:
        """`kind`, with those axes in its pattern."""
        return _spread(kind, self.rank)

    def fold(self, argument: str, kind: Kind, x: tf.Tensor) -> tf.Tensor:
        """`x`, which fits `spread(kind)`, in the shape that `kind` itself asks for."""
        options = [[axis.name for axis in option] for option in parse(kind.shape)]
        if not any("B" in names for names in options):
            return x
        if x.shape.rank is None:
            raise ValueError(
                f"With other than one batch axis, the rank of {argument} must be known."
            )
        ranks = [len(names) + (self.rank - 1) * ("B" in names) for names in options]
        names = options[ranks.index(x.shape.rank) if len(options) > 1 else 0]
        if "B" not in names:
            return x
        start, sizes = names.index("B"), _sizes_of(x)
        batch = slice(start, start + self.rank)
        self._sizes = sizes[batch] if self._sizes is None else self._sizes
        sizes[batch] = [math.prod(sizes[batch])]
        return tf.reshape(x, sizes)

    def unfold(self, result: _R, declared: AnyBatch, axis: int | None) -> _R:
        """A tensor or namedtuples of them, with the call's own axes in place of B."""
        if hasattr(result, "_fields"):
            parts = result._asdict().items()  # type: ignore[attr-defined]
            return type(result)(
                *(self.unfold(x, declared, declared.fields.get(name, axis)) for name, x in parts)
            )
        if result is None or axis is None:
            return result
        sizes = _sizes_of(result)
        sizes[axis : axis + 1] = self._sizes or []
        return tf.reshape(result, sizes)


@functools.lru_cache(1024)
def _spread(kind: Kind, rank: int) -> Kind:
    axes = " ".join(f"B{i + 1}" for i in range(rank))
    tokens = (axes if token == "B" else token for token in kind.shape.split())
    options = dict.fromkeys(option.strip() or "()" for option in " ".join(tokens).split("|"))
    return dataclasses.replace(kind, shape=" | ".join(options))


def _sizes_of(x: tf.Tensor) -> _Sizes:
    return [tf.shape(x)[i] if size is None else size for i, size in enumerate(x.shape.as_list())]
