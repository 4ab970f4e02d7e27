"""Types that every family of functions shares."""

from typing import Any, NamedTuple, TypeAlias

import tensorflow as tf

# A tensor, a variable, a NumPy array, a list or a number. Not a union, because inside a function
# the checker has already turned each into a tensor.
TensorLike: TypeAlias = Any


class LossOutput(NamedTuple):
    """What every loss returns.

    Attributes:
      loss: the quantity to minimise, not reduced over the batch.
      extra: a namedtuple of targets and diagnostics, described by each loss.
    """

    loss: tf.Tensor
    extra: Any
