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


@pytest.mark.deep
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


@pytest.mark.parametrize("atoms", [3, 5, 9, 51])
def test_the_greedy_distribution_wins_by_a_hair(backend, atoms):
    """Two unlike distributions, with empty atoms, whose means are 4e-6 apart on [−1, 1]."""
    rng, support = np.random.default_rng(0), np.linspace(-1, 1, atoms)
    probs = rng.dirichlet(np.full(atoms, 0.3), (200, 2)) * (np.arange(atoms) != 1)
    probs /= probs.sum(-1, keepdims=True)
    best = rng.integers(2, size=200)
    # Mass at the two ends gives each action the mean that it is to have.
    means = rng.uniform(-0.2, 0.2, (200, 1)) + 4e-6 * (best[:, None] == [0, 1])
    tilt = (means - 0.4 * probs @ support)[..., None] * [-1, 1]
    probs *= 0.4
    probs[..., [0, -1]] += (0.6 + tilt) / 2
    with np.errstate(divide="ignore"):
        logits = np.log(probs).astype(np.float32)
    logits[0, 1 - best[0], 2] = np.nan
    # With no reward and no discounting, the target is the best distribution itself.
    step = (np.zeros(200, int), np.zeros(200), np.ones(200))
    out = rlops.categorical_dist_qlearning(support, tf.zeros_like(logits), *step, support, logits)
    expected = probs[np.arange(200), best]
    expected[0] = np.nan
    np.testing.assert_allclose(out.extra.target, expected, atol=1e-5)
