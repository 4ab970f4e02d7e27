"""The kernels through TensorFlow, at sizes that fill vectors and threads, against the oracles."""

import numpy as np
import pytest
import tensorflow as tf

import rlops
from tests.conformance.case import leaves
from tests.conformance.cases import distributional, returns, values
from tests.conformance.comparing import assert_close, assert_same_gradients

CASES = [*values.CASES, *returns.CASES, *distributional.CASES]
WIDE = dict(T=7, B=21, A=18, K=19, P=17, N=19, M=70, S=3)


@pytest.mark.parametrize("dtype, tolerance", [(tf.float32, 2e-5), (tf.float64, 1e-10)])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_values_match_the_oracle_and_gradients_the_graph(case, dtype, tolerance):
    inputs = {
        name: x.astype(np.float32).astype(float) if name in case.floats else x
        for name, x in case.draw(**WIDE).items()
    }
    results = [case.evaluate(case.tensors(inputs, dtype)) for _ in case.backends()]
    assert_close(leaves(results[0][0]), case.expected(inputs), tolerance)
    assert_same_gradients(results[0][1], results[-1][1], tolerance)


def test_projection_of_a_large_batch(backend):
    support = np.linspace(-10, 10, 51, dtype=np.float32)
    probs = np.random.default_rng(0).dirichlet(np.ones(51), 4096).astype(np.float32)
    # Half a step to the right: each atom splits evenly, and the last stays where it is.
    result = rlops.l2_project(np.tile(support + 0.2, (4096, 1)), probs, support)
    expected = probs / 2
    expected[:, 1:] += probs[:, :-1] / 2
    expected[:, -1] += probs[:, -1] / 2
    np.testing.assert_allclose(result, expected, atol=1e-6)
