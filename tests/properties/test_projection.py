"""The projection keeps mass, and the mean of the atoms once they are clipped to the support."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rlops
from tests.properties.strategies import examples, numbers, reals


@st.composite
def problems(draw):
    """Uneven supports, and unsorted atoms on, between and beyond their points."""
    rows, atoms, bins = (draw(st.integers(1, top)) for top in (4, 40, 40))
    support = draw(numbers(-50, 50)) + np.cumsum(draw(reals(bins, 1e-3, 10)))
    inside = support[0] + draw(reals((rows, atoms), -0.5, 1.5)) * (support[-1] - support[0] + 1)
    exact = support[draw(reals((rows, atoms), 0, bins - 1)).astype(int)]
    z = np.where(draw(reals((rows, atoms), 0, 1)) < 0.2, exact, inside)
    return z, draw(reals((rows, atoms), 0, 1)), support


@pytest.mark.deep
@examples(50)
@given(problem=problems(), dtype=st.sampled_from([np.float32, np.float64]))
def test_mass_and_clipped_mean_are_kept(backend, problem, dtype):
    z, p, support = (x.astype(dtype) for x in problem)
    projected = rlops.l2_project(z, p, support).numpy().astype(float)
    z, p, support = (x.astype(float) for x in (z, p, support))
    slack = 64 * np.finfo(dtype).eps * max(1, p.sum(1).max())
    assert projected.min() >= 0
    np.testing.assert_allclose(projected.sum(1), p.sum(1), 0, slack)
    mean = np.sum(p * np.clip(z, support[0], support[-1]), 1)
    np.testing.assert_allclose(projected @ support, mean, 0, slack * np.abs(support).max(initial=1))


@examples(20)
@given(problem=problems())
def test_a_second_projection_changes_nothing(backend, problem):
    support = problem[2]
    once = rlops.l2_project(*problem).numpy()
    twice = rlops.l2_project(np.broadcast_to(support, once.shape), once, support)
    np.testing.assert_allclose(twice, once, 1e-12, 1e-12)
