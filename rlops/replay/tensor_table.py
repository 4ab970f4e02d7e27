"""Rows of nested fields in TensorFlow variables, which are read and written in place."""

import itertools
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from rlops._core.interop import private
from rlops._core.interop.private_names import find
from rlops._core.types import TensorLike

# Arrays up to this size share a row with others, and so share its cache misses.
_SMALL = 64


class _Place(NamedTuple):
    spec: tf.TensorSpec
    variable: int
    columns: slice


class TensorTable(tf.Module):
    """`capacity` rows. Each field is a nest of `tf.TensorSpec`s, for one row."""

    def __init__(self, fields: Mapping[str, TensorLike], capacity: int) -> None:
        super().__init__()
        numbers: dict[object, int] = {}
        widths: list[int] = []
        dtypes, unique = [], itertools.count()

        def place(spec: tf.TensorSpec) -> _Place:
            size, dtype = spec.shape.num_elements(), _stored_type(spec)
            number = numbers.setdefault(dtype if size <= _SMALL else next(unique), len(numbers))
            if number == len(widths):
                widths.append(0)
                dtypes.append(dtype)
            widths[number] += size
            return _Place(spec, number, slice(widths[number] - size, widths[number]))

        # Behind methods, since a module would take apart and track a dict that it held.
        places = {name: [*map(place, tf.nest.flatten(nest))] for name, nest in fields.items()}
        self._places_of, self._structure_of = places.__getitem__, dict(fields).__getitem__
        self._names = tuple(fields)
        self.columns = [
            tf.Variable(tf.zeros([capacity, width], dtype), trainable=False)
            for width, dtype in zip(widths, dtypes, strict=True)
        ]

    def write(self, slots: tf.Tensor, fields: Mapping[str, TensorLike]) -> None:
        """Stores `[T, E, ...]` fields in `[T, E]` slots. Those of one step follow one another."""
        rows: list[list[tf.Tensor]] = [[] for _ in self.columns]
        for name in self._names:
            for place, x in zip(self._places_of(name), tf.nest.flatten(fields[name]), strict=True):
                stored = _converted(x, self.columns[place.variable].dtype)
                rows[place.variable].append(tf.reshape(stored, [slots.shape.num_elements(), -1]))
        # XLA copies one block several times as fast as it scatters rows, by an op that only it has.
        is_compiled = private.inside_xla() and not private.may_also_run_outside_xla()
        copy_into = find("dynamic_update_slice") if is_compiled and slots.shape[0] == 1 else None
        for variable, parts in zip(self.columns, rows, strict=True):
            if copy_into is None:
                variable.scatter_nd_update(tf.reshape(slots, [-1, 1]), tf.concat(parts, 1))
                continue
            column, runs = 0, itertools.groupby(parts, lambda x: x.shape[1] == 1 or id(x))
            for part in (tf.concat(list(run), 1) for _, run in runs):  # Single numbers go together.
                variable.assign(copy_into(variable, part, tf.stack([slots[0, 0], column])))
                column += part.shape[1]

    def read(self, slots: tf.Tensor, names: Iterable[str]) -> dict[str, TensorLike]:
        """The fields `names`, each with the axes of `slots` in front."""
        places = {name: self._places_of(name) for name in names}
        needed = sorted({place.variable for field in places.values() for place in field})
        rows = {i: self.columns[i].sparse_read(tf.reshape(slots, [-1])) for i in needed}
        leading = [-1 if size is None else size for size in slots.shape]

        def array(place: _Place) -> tf.Tensor:
            stored = rows[place.variable][:, place.columns]
            return tf.reshape(_converted(stored, place.spec.dtype), [*leading, *place.spec.shape])

        return {
            name: tf.nest.pack_sequence_as(self._structure_of(name), [*map(array, field)])
            for name, field in places.items()
        }

    def state(self, used: int) -> dict[str, np.ndarray]:
        """The first `used` rows."""
        return {f"table/{i}": np.asarray(x[:used]) for i, x in enumerate(self.columns)}

    def load_state(self, state: Mapping[str, np.ndarray]) -> None:
        """Takes `state` back."""
        for i, variable in enumerate(self.columns):
            rows = state[f"table/{i}"]
            variable[: len(rows)].assign(rows)


def _stored_type(spec: tf.TensorSpec) -> tf.DType:
    """Flags, and the bits of an int32, fit in beside the reward."""
    if spec.dtype.is_bool and spec.shape.num_elements() > _SMALL:
        return tf.uint8
    return tf.float32 if spec.dtype in (tf.bool, tf.int32) else spec.dtype


def _converted(x: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    return tf.bitcast(x, dtype) if {x.dtype, dtype} == {tf.int32, tf.float32} else tf.cast(x, dtype)
