"""The kinds of argument that a function can declare, and the rules for their values."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import ClassVar, NamedTuple

import numpy as np
import tensorflow as tf

from rlops._core.checking.shapes import StaticShape
from rlops._core.interop.negation import negated
from rlops._core.types import TensorLike


class Rule(NamedTuple):
    """A condition on values. `holds` uses only operators, so it takes arrays and tensors."""

    text: str
    holds: Callable[[TensorLike], TensorLike]


UNIT = Rule("must be in [0, 1]", lambda x: (x >= 0) & (x <= 1))
POSITIVE = Rule("must be positive", lambda x: x > 0)
NON_NEGATIVE = Rule("must not be negative", lambda x: x >= 0)

INDEX_RULE = "must be at least 0 and less than the size of the axis that it indexes"
SUPPORT_RULE = "must be finite and strictly increasing, with at least one atom"
LENGTH_RULE = "must hold whole numbers from 0 to the number of time steps"
LEGAL_RULE = "must allow at least one action in every row that is used"
PROBABILITY_RULE = "must not be negative, as logits and logarithms can be"
DISCOUNT_RULE = "must be in [0, 1]"

# An additive mask of 0 and −inf would mean its opposite, and `~` of integers is never 0.
_FLAG = Rule(
    "must be 1 for true and 0 for false", lambda x: (x >= 0) & (x <= 1) & ((x <= 0) | (x >= 1))
)
_PROBABILITY = Rule(PROBABILITY_RULE, lambda x: negated(x < 0))
# Padding may hold NaN or an infinity, which shows in the result if it is used.
DISCOUNT = Rule(DISCOUNT_RULE, lambda x: ~(((x < 0) | (x > 1)) & (abs(x) < np.inf)))
TRACE = Rule("must not be negative", lambda x: ~((x < 0) & (x > -np.inf)))


@dataclasses.dataclass(frozen=True)
class Kind:
    """An argument that becomes a tensor.

    Attributes:
      shape: a pattern of `shapes.py`.
      rule: values that break it are bad, and refused.
      unless: another argument, a mask or a discount. Where that is 0, this may hold anything.
      nullable: whether None is allowed even though it is not the argument's default.
      marker: an infinity that marks entries and passes into the result, as −inf does in logits
        that are returned. Strict mode leaves it alone.
    """

    shape: str
    rule: Rule | None = None
    _: dataclasses.KW_ONLY
    unless: str | None = None
    nullable: bool = False
    marker: float | None = None
    expects: ClassVar[str] = "real numbers"

    def dtype(self, given: tf.DType, real: tf.DType) -> tf.DType | None:
        """The type to compute in, where floats are `real`; None refuses the given type."""
        return real if given.is_floating or given.is_integer or given.is_bool else None

    def fault(self, array: np.ndarray, sizes: Mapping[str, StaticShape]) -> str | None:
        """The rule that these Python or NumPy values break, if any."""
        if self.rule is None:
            return None
        with np.errstate(invalid="ignore"):  # inf breaks a rule, and needs no warning besides.
            return None if self.rule.holds(array).all() else self.rule.text


@dataclasses.dataclass(frozen=True)
class Real(Kind):
    """Numbers, cast to the call's float type. A bare pattern string means this."""


@dataclasses.dataclass(frozen=True)
class Probability(Real):
    """Probabilities or their ratios. A negative one is refused where it is used."""

    rule: Rule | None = _PROBABILITY


@dataclasses.dataclass(frozen=True)
class Discount(Real):
    """Discounts or λs, in [0, 1]."""

    rule: Rule | None = DISCOUNT
    unless: str | None = dataclasses.field(default="mask", kw_only=True)


@dataclasses.dataclass(frozen=True)
class KernelDiscount(Real):
    """Discounts whose tensors a primitive checks as it reads them, which saves a pass."""

    rule: Rule | None = DISCOUNT


@dataclasses.dataclass(frozen=True)
class Support(Real):
    """Increasing atoms. Tensors are checked by the projection, or by `require_support`."""

    def fault(self, array: np.ndarray, sizes: Mapping[str, StaticShape]) -> str | None:
        good = array.size and np.isfinite(array).all() and (array[1:] > array[:-1]).all()
        return None if good else SUPPORT_RULE


@dataclasses.dataclass(frozen=True)
class Index(Kind):
    """Integers below the size named `of`. Tensors are checked where they are read, by `take`."""

    of: str = dataclasses.field(default="A", kw_only=True)
    expects: ClassVar[str] = "integers"

    def dtype(self, given: tf.DType, real: tf.DType) -> tf.DType | None:
        if not given.is_integer:
            return None
        return tf.int32 if given.size < 4 or given == tf.int32 else tf.int64

    def fault(self, array: np.ndarray, sizes: Mapping[str, StaticShape]) -> str | None:
        size = sizes.get(self.of, (None,))[0]
        if not np.any((array < 0) | (size is not None and array >= size)):
            return None
        return INDEX_RULE if size is None else f"must be in [0, {self.of}) = [0, {size})"


@dataclasses.dataclass(frozen=True)
class Length(Kind):
    """Lengths of sequences of up to T steps. Tensors are checked by `require_lengths`."""

    def dtype(self, given: tf.DType, real: tf.DType) -> tf.DType | None:
        return real if given.is_floating else tf.int64 if given.is_integer else None

    def fault(self, array: np.ndarray, sizes: Mapping[str, StaticShape]) -> str | None:
        steps = sizes.get("T", (None,))[0]
        good = (array >= 0) & (array == np.floor(array)) & (steps is None or array <= steps)
        return None if np.all(good) else LENGTH_RULE


@dataclasses.dataclass(frozen=True)
class Mask(Kind):
    """Flags, as bool."""

    rule: Rule | None = _FLAG

    def dtype(self, given: tf.DType, real: tf.DType) -> tf.DType | None:
        return super().dtype(given, tf.bool)


@dataclasses.dataclass(frozen=True)
class Data(Kind):
    """Values that are only moved about, and so keep their type."""

    def dtype(self, given: tf.DType, real: tf.DType) -> tf.DType | None:
        return given


LAMBDA = Discount("() | B | T B")
HUBER_DELTA = Real("()", POSITIVE)
STEP_COUNT = Real("()", Rule("must be a whole number from 1 up", lambda x: (x >= 1) & (x % 1 <= 0)))


def as_kind(kind: object) -> Kind:
    """A bare pattern means real numbers."""
    return kind if isinstance(kind, Kind) else Real(str(kind))


def as_array(value: object) -> np.ndarray | None:
    """Returns a Python or NumPy value as an array, and None for anything of TensorFlow's."""
    if isinstance(value, np.ndarray | np.generic | float | int):
        return np.asarray(value)
    if isinstance(value, list | tuple | range):
        leaves = value if isinstance(value, range) else tf.nest.flatten(value)
        if all(isinstance(leaf, float | int | np.generic | np.ndarray) for leaf in leaves):
            return np.asarray(value)
    return None
