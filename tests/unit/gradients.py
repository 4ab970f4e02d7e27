"""Shorthands for tests that check a value and its gradient against known numbers."""

import numpy as np
import tensorflow as tf


def with_gradient(function, x):
    """`function(x)`, or its loss, and the gradient of the sum by the float32 `x`."""
    x = tf.constant(x, tf.float32)
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = function(x)
        y = getattr(y, "loss", y)
    return y.numpy(), tape.gradient(y, x, unconnected_gradients="zero").numpy()


def assert_gives(function, x, value, gradient):
    for actual, expected in zip(with_gradient(function, x), (value, gradient), strict=True):
        assert actual.shape == np.shape(expected)
        np.testing.assert_allclose(actual, expected, 1e-5, 1e-6)
