"""With the noise off, both searches visit what mctx's do, and give its weights."""

import contextlib

import pytest

from benchmarks.search import POLICIES, worker
from benchmarks.search_contenders import Problem, in_rlops

pytestmark = pytest.mark.deep

VARIANTS = {
    "plain": {},
    "two players, masked and shallow": dict(masked=True, max_depth=3, discounts=(-1, -1, 0.9, 0)),
}


@pytest.fixture(scope="module")
def mctx(python_with):
    with contextlib.closing(worker(python_with("rlax"))) as process:
        yield process


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize(("dtype", "share"), [("float64", 1), ("float32", 0.95)])
def test_visits_and_weights(mctx, policy, variant, dtype, share):
    problem = Problem(policy, 200, 18, 50, noise=False, dtype=dtype, **VARIANTS[variant])
    action, weights, visits = in_rlops(problem, xla=False)()
    their_action, their_weights, their_visits = mctx.ask("results", "mctx", problem)
    tolerance = 1e-9 if dtype == "float64" else 1e-4
    same = (visits == their_visits).all(1) & (abs(weights - their_weights) < tolerance).all(1)
    if policy == "gumbel_muzero_policy":  # The other draws its action.
        same &= action == their_action
    assert same.mean() >= share
