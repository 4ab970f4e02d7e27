"""A recurrent layer over steps that span several episodes."""

from collections.abc import Sequence

import keras
import tensorflow as tf

from rlops._core.checking.arguments import Data, Mask
from rlops._core.checking.checks import checked
from rlops._core.checking.shapes import Sizes
from rlops._core.types import TensorLike
from rlops.layers.dense import Shape


@keras.saving.register_keras_serializable("rlops")
class ResettingRNN(keras.Layer):
    """Runs a Keras cell along time, and zeroes its state wherever an episode starts.

    Time comes first, unlike in Keras's `RNN`. Neither a value nor a gradient passes from one
    episode into the next. To act, call it on one step at a time, with T = 1.

    Args:
      cell: such as `keras.layers.LSTMCell(64)` or a `GRUCell`. Its dropout is new at each step.
      **options: what every Keras layer takes.

    >>> rnn = ResettingRNN(keras.layers.GRUCell(4))
    >>> outputs, state = rnn(tf.ones([3, 1, 2]), is_first=tf.constant([[True], [False], [True]]))
    >>> bool(tf.reduce_all(outputs[0] == outputs[2])), state[0].shape
    (True, TensorShape([1, 4]))
    """

    def __init__(self, cell: keras.Layer, **options: object) -> None:
        super().__init__(**options)
        if not hasattr(cell, "state_size") or hasattr(cell, "cell"):
            raise TypeError(f"ResettingRNN needs a cell, such as LSTMCell(64); got {cell!r}.")
        self.cell = cell

    def build(self, inputs_shape: Shape) -> None:
        """Builds the cell."""
        if not self.cell.built:
            self.cell.build(inputs_shape[1:])
            self.cell.built = True

    def initial_state(self, batch_size: TensorLike) -> list[tf.Tensor]:
        """Zeros for each part of the cell's state, `[B, size]`."""
        sizes = tf.nest.flatten(self.cell.state_size)
        return [tf.zeros([batch_size, size], self.cell.compute_dtype) for size in sizes]

    def call(
        self,
        inputs: tf.Tensor,
        is_first: tf.Tensor,
        state: Sequence[tf.Tensor] | None = None,
        training: bool = False,
    ) -> tuple[tf.Tensor, list[tf.Tensor]]:
        """The `[T, B, units]` outputs, and the state after the last step.

        Args:
          inputs: `[T, B, F]`.
          is_first: `[T, B]`, true where the input is the first of its episode. That is one step
            after `terminated | truncated`.
          state: what the last call gave; by default zeros.
          training: for the cell's dropout.
        """
        inputs, is_first = resetting_rnn(inputs, is_first)
        inputs = tf.cast(inputs, self.cell.compute_dtype)
        first = self.initial_state(tf.shape(inputs)[1])
        if state is not None:
            parts, sizes = tf.nest.flatten(state), Sizes("ResettingRNN")
            if len(parts) != len(first):
                raise ValueError(
                    f"ResettingRNN: state must have {len(first)} parts; got {len(parts)}."
                )
            sizes.check("inputs", "T B F", inputs)
            first = [
                tf.cast(sizes.check("state", f"B {zeros.shape[1]}", part), zeros.dtype)
                for part, zeros in zip(parts, first, strict=True)
            ]

        def step(before: Sequence[object], now: Sequence[tf.Tensor]) -> tuple[tf.Tensor, object]:
            x, starts = now
            kept = [tf.where(starts[:, None], tf.zeros_like(s), s) for s in before[1]]  # type: ignore[attr-defined]
            output, after = self._one_step(x, kept, training)
            return output, tf.nest.flatten(after)

        if inputs.shape[0] == 0:
            return tf.zeros([0, tf.shape(inputs)[1], self._units()], inputs.dtype), first
        no_output = tf.zeros([tf.shape(inputs)[1], self._units()], inputs.dtype)
        outputs, states = tf.scan(step, (inputs, is_first), (no_output, first))
        return outputs, [x[-1] for x in states]

    def compute_output_shape(self, inputs_shape: Shape) -> tuple[Shape, list[Shape]]:
        """For Keras."""
        sizes = tf.nest.flatten(self.cell.state_size)
        return (*inputs_shape[:2], self._units()), [(inputs_shape[1], size) for size in sizes]

    def get_config(self) -> dict[str, object]:
        """The arguments, for saving."""
        return super().get_config() | {"cell": keras.saving.serialize_keras_object(self.cell)}

    @classmethod
    def from_config(cls, config: dict[str, object]) -> "ResettingRNN":
        """Takes `get_config()` back."""
        return cls(**{**config, "cell": keras.saving.deserialize_keras_object(config["cell"])})

    def _units(self) -> int:
        return getattr(self.cell, "output_size", None) or tf.nest.flatten(self.cell.state_size)[0]

    def _one_step(
        self, x: tf.Tensor, state: list[tf.Tensor], training: bool
    ) -> tuple[tf.Tensor, object]:
        sizes = self.cell.state_size
        nested = tf.nest.pack_sequence_as(sizes, state) if tf.nest.is_nested(sizes) else state
        result = self.cell(x, nested, training=training)
        # A cell keeps its masks until it is told not to, and these belong to the loop's body.
        for cell in getattr(self.cell, "cells", [self.cell]):
            if hasattr(cell, "reset_dropout_mask"):
                cell.reset_dropout_mask()
                cell.reset_recurrent_dropout_mask()
        return result


@checked(inputs=Data("T B F"), is_first=Mask("T B"))
def resetting_rnn(
    inputs: TensorLike, is_first: TensorLike, name: str | None = None
) -> tuple[tf.Tensor, tf.Tensor]:
    """The layer's arguments, once they have passed the input rules."""
    return inputs, is_first
