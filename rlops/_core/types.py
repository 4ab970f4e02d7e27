"""Types that every family of functions shares."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import tensorflow as tf

TensorLike: TypeAlias = tf.Tensor | tf.Variable | np.ndarray | Sequence[Any] | float


class LossOutput(NamedTuple):
    """What every loss returns.

    Attributes:
      loss: the quantity to minimise, not reduced over the batch.
      extra: a namedtuple of targets and diagnostics, described by each loss.
    """

    loss: tf.Tensor
    extra: Any
