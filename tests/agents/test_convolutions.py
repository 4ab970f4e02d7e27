"""The agents' convolutions, computed as products under XLA, give TensorFlow's own numbers."""

import numpy as np
import pytest
import tensorflow as tf

from rlops.agents._xla.graphs import has_convolutions
from rlops.agents.networks.layers import Convolution, uniform


@pytest.mark.deep
@pytest.mark.parametrize("kernel, stride", [(8, 4), (4, 2), (3, 1)])
def test_values_and_gradients(kernel, stride):
    rng = np.random.default_rng(0)
    layer = Convolution(5, kernel, stride, uniform(rng))
    images = tf.constant(rng.normal(size=(2, 23, 18, 3)), tf.float32)

    def run():
        with tf.GradientTape() as tape:
            tape.watch(images)
            y = tf.sin(layer(images))
        return y, *tape.gradient(y, [images, layer.w, layer.b])

    expected, compiled = run(), tf.function(run, jit_compile=True, autograph=False)
    assert not has_convolutions(compiled.get_concrete_function().graph)
    for found, wanted in zip(compiled(), expected, strict=True):
        np.testing.assert_allclose(found, wanted, 1e-4, 1e-4)
