"""Shape patterns, and the one checker that holds tensors to them.

A pattern is a string of axes, such as `"T B A"`:

    B       a named size, the same wherever it stands in one call
    T+1     a named size plus a constant
    1       that size
    _       any size
    ...     any number of axes, the same wherever it stands; `...E` is a second such group,
            and `..._` one that is compared with nothing
    B?      (also `...?`) that size or 1: the only way in which anything broadcasts
    ()      a scalar
    X | Y   either pattern

What is known when tracing is checked then; the rest is checked when the graph runs.
"""

import functools
import re
from collections.abc import Sequence
from typing import NamedTuple

import tensorflow as tf

from rlops._core.interop.private import hide_from_autograph, inside_xla, static_shape

StaticShape = tuple[int | None, ...]

_MAX_RANK = 32


class Axis(NamedTuple):
    """One token of a pattern."""

    text: str
    name: str
    offset: int
    variadic: bool
    broadcasts: bool

    @property
    def binds(self) -> bool:
        """Whether a tensor's size along this axis defines the name for the other tensors."""
        return not (self.broadcasts or self.name.endswith("_") or self.name.isdigit())


Pattern = tuple[Axis, ...]


@functools.cache
def parse(text: str) -> tuple[Pattern, ...]:
    """Returns the alternatives of a pattern."""

    def axis(token: str) -> Axis:
        name, _, offset = token.rstrip("?").partition("+")
        return Axis(token, name, int(offset or 0), name.startswith("..."), token.endswith("?"))

    return tuple(
        tuple(axis(token) for token in option.split() if token != "()")
        for option in text.split("|")
    )


def _split(pattern: Pattern, shape: StaticShape) -> list[StaticShape] | None:
    """Cuts a shape into one piece for each axis; None if the rank does not fit."""
    spare = len(shape) - sum(not axis.variadic for axis in pattern)
    if spare < 0 or (spare and not any(axis.variadic for axis in pattern)):
        return None
    pieces, start = [], 0
    for axis in pattern:
        stop = start + (spare if axis.variadic else 1)
        pieces.append(shape[start:stop])
        start = stop
    return pieces


def _shift(sizes: StaticShape, offset: int) -> StaticShape:
    return tuple(None if size is None else size + offset for size in sizes)


def _bracket(items: Sequence[object]) -> str:
    return "[" + ", ".join("?" if item is None else str(item) for item in items) + "]"


def _letters(pattern: Pattern) -> str:
    def show(axis: Axis) -> str:
        text = axis.text.rstrip("?").replace("..._", "...").replace("_", "any")
        return f"{text} or 1" if axis.broadcasts else text

    return _bracket([show(axis) for axis in pattern])


def _fit(vector: tf.Tensor, length: int | tf.Tensor) -> tf.Tensor:
    """Cuts or pads a shape vector, so that a wrong rank fails a comparison and not a slice."""
    return tf.concat([vector, tf.fill([_MAX_RANK], -1)], 0)[:length]


def _assertion(fits: tf.Tensor, message: str, *shapes: tf.Tensor) -> tf.Operation:
    return tf.raw_ops.Assert(condition=fits, data=[message, *shapes], summarize=_MAX_RANK)


def _nothing_if(fits: tf.Tensor, rule: str) -> tf.Tensor:
    """An empty vector, from an op named after `rule` that fails unless the shape `fits`.

    XLA drops assertions, but refuses to compile that op. It lets it pass where a size depends on
    the data, as it does in any arithmetic.
    """
    label = re.sub(r"\W+", "_", rule, flags=re.ASCII).rstrip("_")
    pair_if_it_fits = tf.range(3)[: 3 - tf.cast(fits, tf.int32)]
    return tf.add(pair_if_it_fits, [1, 2], name=label)[:0]


def _unpad_constant(x: tf.Tensor, shape: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """`x`, cut to a `shape` that depends on the data; and whether it lost only a constant.

    Under XLA, `tf.ones_like` of such a tensor has the size of its padding too.
    """
    numbers, own = tf.cast(tf.stop_gradient(x), tf.float64), tf.shape(x)
    is_constant = tf.equal(tf.reduce_min(numbers), tf.reduce_max(numbers))
    # XLA's arithmetic keeps the shorter size, and unlike its slices has a gradient.
    zeros = tf.zeros(tf.minimum(own, shape), x.dtype)
    return x | zeros if x.dtype.is_bool else x + zeros, is_constant & tf.reduce_all(own >= shape)


class Sizes:
    """The named sizes of one call.

    Attributes:
      fits: the outcome of each check at run time. Where a size depends on the data, nothing can
        raise under XLA, so the caller must spoil its results if one is false.
    """

    def __init__(self, function: str) -> None:
        self.function = function
        self.static: dict[str, StaticShape] = {}
        self.fits: list[tf.Tensor] = []
        self._origin: dict[str, str] = {}
        self._dynamic: dict[str, tf.Tensor] = {}

    def copy(self, traced: "Sizes | None" = None) -> "Sizes":
        """Returns the static knowledge, with the run-time sizes that `traced` has found."""
        other = Sizes(self.function)
        other.static, other._origin = self.static.copy(), self._origin.copy()
        if traced:
            other._dynamic, other.fits = traced._dynamic, traced.fits
        return other

    @hide_from_autograph
    def check(self, argument: str, text: str, tensor: tf.Tensor) -> tf.Tensor:
        """Both checks, for a tensor that is no argument of a `checked` function."""
        self.check_static(argument, text, static_shape(tensor))
        return self.check_dynamic(argument, text, tensor)

    def check_static(self, argument: str, text: str, shape: StaticShape | None) -> None:
        """Raises ValueError if what is known of a shape rules it out, and learns its sizes."""
        if shape is None:
            return
        options = [option for option in parse(text) if self._admits(option, shape)]
        if not options:
            raise ValueError(self._mismatch(argument, parse(text), shape))
        if len(options) > 1:
            return
        for axis, piece in zip(options[0], _split(options[0], shape) or (), strict=True):
            if axis.binds:
                self._learn(axis.name, _shift(piece, -axis.offset), argument)

    def check_dynamic(self, argument: str, text: str, tensor: tf.Tensor) -> tf.Tensor:
        """Returns the tensor behind a run-time check of whatever `check_static` could not see."""
        static = static_shape(tensor)
        options = [o for o in parse(text) if static is None or self._admits(o, static)]
        if static is not None and all(self._settled(option, static) for option in options):
            return tensor
        if static is not None and len(options) == 1 and self._cannot_fail(options[0], static):
            self._bind(options[0], static, tf.shape(tensor), argument)
            return tensor
        shape = tf.shape(tensor)
        expected = [self._expected(o, shape, argument, len(options) == 1) for o in options]
        given, wanted = _fit(shape, _MAX_RANK), [_fit(e, _MAX_RANK) for e in expected]
        fits = tf.reduce_any(tf.reduce_all(tf.equal(given, wanted), 1))
        letters = " or ".join(_letters(option) for option in parse(text))
        message = f"{self.function}: {argument} must have shape {letters}; expected, then given:"
        # XLA would log each assertion that it drops.
        checks = [] if inside_xla() else [_assertion(fits, message, *expected, shape)]
        with tf.control_dependencies(checks):
            nothing = _nothing_if(fits, f"{argument} must have shape {letters}")
        if inside_xla():  # TensorFlow 2.16 cannot read a shape that `nothing` is part of.
            with tf.control_dependencies([nothing]):
                checked = tf.reshape(tensor, shape)
        else:
            checked = tf.reshape(tensor, tf.concat([shape, nothing], 0))
        is_rigid = len(options) == 1 and not any(axis.broadcasts for axis in options[0])
        if inside_xla() and static is not None and is_rigid:
            checked, was_padded = _unpad_constant(checked, _fit(expected[0], len(static)))
            fits |= was_padded
        self.fits.append(fits)
        checked.set_shape(tensor.shape)
        if len(options) == 1:
            checked.set_shape(self._static_shape(options[0]))
        return checked

    def _learn(self, name: str, sizes: StaticShape, argument: str) -> None:
        known = self.static.get(name, sizes)
        merged = tuple(new if old is None else old for old, new in zip(known, sizes, strict=True))
        if merged != self.static.get(name):
            self.static[name], self._origin[name] = merged, argument

    def _known(self, axis: Axis) -> StaticShape | None:
        """The sizes that an axis must have; None where not even their number is known."""
        if axis.name.isdigit():
            return (int(axis.name),)
        sizes = self.static.get(axis.name, None if axis.variadic else (None,))
        return None if sizes is None else _shift(sizes, axis.offset)

    def _admits(self, pattern: Pattern, shape: StaticShape) -> bool:
        pieces = _split(pattern, shape)
        if pieces is None:
            return False
        seen: dict[str, StaticShape] = {}
        for axis, piece in zip(pattern, pieces, strict=True):
            known = seen.get(axis.text, self._known(axis))
            if known is None:
                continue
            if len(known) != len(piece):
                return False
            for want, size in zip(known, piece, strict=True):
                if size is None or (axis.broadcasts and size == 1):
                    continue
                if size < axis.offset or want not in (None, size):
                    return False
            if axis.binds and None not in piece:
                seen[axis.text] = piece
        return True

    def _settled(self, pattern: Pattern, shape: StaticShape) -> bool:
        return None not in shape and not any(axis.name in self._dynamic for axis in pattern)

    def _cannot_fail(self, pattern: Pattern, shape: StaticShape) -> bool:
        """Whether its unknown sizes are the first of their names, and so may be anything."""
        names = [axis.name for axis in pattern]
        if len(set(names)) < len(names) or any(name in self._dynamic for name in names):
            return False
        return all(
            None not in piece or (not axis.offset and self._known(axis) in (None, piece))
            for axis, piece in zip(pattern, _split(pattern, shape) or (), strict=True)
        )

    def _bind(self, pattern: Pattern, static: StaticShape, shape: tf.Tensor, argument: str) -> None:
        """Keeps the unknown sizes of a tensor that `_cannot_fail`, to check others against."""
        start = 0
        for axis, piece in zip(pattern, _split(pattern, static) or (), strict=True):
            if axis.binds and None in (self._known(axis) or (None,)):
                self._dynamic[axis.name] = tf.slice(shape, [start], [len(piece)])
                self._origin.setdefault(axis.name, argument)
            start += len(piece)

    def _static_shape(self, pattern: Pattern) -> list[int | None] | None:
        shape: list[int | None] = []
        for axis in pattern:
            known = self._known(axis)
            if known is None:
                return None
            shape += [None] * len(known) if axis.broadcasts else known
        return shape

    def _expected(self, pattern: Pattern, shape: tf.Tensor, argument: str, bind: bool) -> tf.Tensor:
        """The shape that a tensor must have, taking sizes not yet seen from its own."""
        spare = tf.maximum(tf.size(shape) - sum(not axis.variadic for axis in pattern), 0)
        pieces, start = [tf.zeros([0], tf.int32)], 0
        for axis in pattern:
            stop = start + (spare if axis.variadic else 1)
            own = _fit(shape, stop)[start:]
            start = stop
            known = self._known(axis)
            if axis.name in self._dynamic:
                want = self._dynamic[axis.name] + axis.offset
            elif known is not None and None not in known:
                want = tf.constant(known, tf.int32)
            else:
                want = tf.maximum(own, axis.offset)
                if known is not None and any(size is not None for size in known):
                    want = _fit(want, len(known))
                    want = tf.stack([want[i] if s is None else s for i, s in enumerate(known)])
                if bind and axis.binds:
                    self._dynamic[axis.name] = want - axis.offset
                    self._origin.setdefault(axis.name, argument)
            if axis.broadcasts:
                want = tf.where(tf.equal(_fit(own, tf.size(want)), 1), 1, want)
            pieces.append(want)
        return tf.concat(pieces, 0)

    def _mismatch(self, argument: str, options: Sequence[Pattern], shape: StaticShape) -> str:
        wanted = []
        sources: dict[str, str] = {}
        for option in options:
            sizes = self._static_shape(tuple(axis._replace(broadcasts=False) for axis in option))
            named = any(not axis.name.isdigit() for axis in option)
            informative = named and sizes and any(size is not None for size in sizes)
            wanted.append(_letters(option) + (f" = {_bracket(sizes or ())}" if informative else ""))
            sources |= {a.name: self._origin[a.name] for a in option if a.name in self._origin}
        taken = ", ".join(f"{name} taken from {source}" for name, source in sources.items())
        hint = ""
        if shape[-1:] == (1,) and any(self._admits(option, shape[:-1]) for option in options):
            hint = " Squeeze its last axis."
        elif len(shape) > 1 and any(
            self._admits(option, (shape[1], shape[0], *shape[2:])) for option in options
        ):
            hint = " Swap its first two axes."
            # The network's output sets T, and is the likelier one to be batch first.
            if sources.get("T", argument) != argument:
                hint = f" Swap its first two axes, or those of {sources['T']}: time comes first."
        return (
            f"{self.function}: {argument} must have shape {' or '.join(wanted)}"
            f"{', with ' + taken if taken else ''}; got {_bracket(shape)}.{hint}"
        )
