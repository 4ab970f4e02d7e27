"""A hyperparameter that changes over a run, for code that is not told the progress."""

import tensorflow as tf


class Schedule(tf.Module):
    """Goes linearly from `first` to `last` over the first `fraction` of the run.

    One that is constant has no variable, and so no place in a checkpoint.
    """

    def __init__(self, first: float, last: float, fraction: float = 1.0) -> None:
        super().__init__()
        self._first, self._last, self._fraction = first, last, fraction
        self.value = first if first == last else tf.Variable(float(first), trainable=False)

    def move_to(self, progress: tf.Tensor) -> None:
        """Sets `value` for a `progress` between 0 and 1."""
        if isinstance(self.value, tf.Variable):
            share = tf.minimum(progress / self._fraction, 1.0)
            self.value.assign((1 - share) * self._first + share * self._last)
