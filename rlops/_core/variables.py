"""Variables of TensorFlow, Sonnet and Keras 3, seen as one type."""

from typing import Any

import tensorflow as tf

from rlops._core.checks import current


def unwrap(value: Any) -> Any:
    """The `tf.Variable` inside a Keras 3 variable; anything else as it is."""
    inner = None if isinstance(value, tf.Variable) else getattr(value, "value", None)
    return inner if isinstance(inner, tf.Variable) else value


def as_variable(argument: str, value: Any) -> tf.Variable:
    """Returns the `tf.Variable` that `value` is or holds."""
    variable = unwrap(value)
    if not isinstance(variable, tf.Variable):
        raise TypeError(
            f"{current().function}: {argument} must be a variable; got {type(value).__name__}."
        )
    return variable


def group(updates: list[Any]) -> Any:
    """`tf.group`, except that a `tf.function`, which cannot return an op, gets a tensor."""
    done = tf.group(*updates)
    if not tf.inside_function():
        return done
    with tf.control_dependencies([done]):
        return tf.identity(True)
