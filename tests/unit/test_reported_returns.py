"""Inputs on which users of other libraries have reported wrong targets."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import rlops

pytestmark = pytest.mark.usefixtures("backend")

ATOMS, PROBS = np.array([-1.0, 0.0, 1.0]), np.array([[0.2, 0.5, 0.3]])


def column(*values):
    return np.array(values, np.float32)[:, None]


REWARDS, DISCOUNTS, TRUNCATED = column(1, 1, 1), column(0.9, 0.9, 0.9), column(0, 1, 0)
VALUES, NEXT_VALUES = column(2, 3, 10), column(3, 4, 20)


@pytest.mark.parametrize(("reward", "expected"), [(0.5, [0, 0.45, 0.55]), (5.0, [0, 0, 1])])
def test_mass_that_lands_on_an_atom_or_outside_is_kept(reward, expected):
    logits, step = np.log(PROBS), ([reward], [0.5], ATOMS)
    by_action = (ATOMS, logits[None], [0], *step, logits[None])
    for result in (
        rlops.l2_project(reward + 0.5 * ATOMS[None], PROBS, ATOMS),
        rlops.categorical_dist_td_learning(ATOMS, logits, *step, logits).extra.target,
        rlops.categorical_dist_qlearning(*by_action).extra.target,
        rlops.categorical_dist_double_qlearning(*by_action, [[0.0]]).extra.target,
    ):
        assert_allclose(result, [expected], atol=1e-12)


def test_two_hot():
    expected = [[0, 0.75, 0.25, 0], [0, 0, 1, 0], [0, 0, 0, 1]]
    x, support = [0.5, 2, 9], [-2, 0, 2, 4]
    assert rlops.two_hot(x, support).numpy().tolist() == expected
    assert (
        rlops.two_hot_loss(np.zeros((3, 4)), x, support).extra.target.numpy().tolist() == expected
    )


def test_quantile_loss_sums_over_quantiles_and_averages_over_targets():
    quantiles, taus, targets = np.array([[0.0, 2.0]]), [0.25, 0.75], np.array([[1.0, 5.0]])
    step, following = (quantiles[..., None], taus, [0], [0], [1]), targets[..., None]
    for out in (
        rlops.quantile_regression_loss(quantiles, taus, targets, 1),
        rlops.quantile_q_learning(*step, following, following, 1),
        rlops.quantile_expected_sarsa(*step, following, [[1]], 1),
        rlops.truncated_quantile_critics_loss(quantiles[None], taus, [0], [1], [[[9, 1, 5]]], 1),
    ):
        assert_allclose(out.loss, [1.625])


def test_gae_at_a_time_limit():
    out = rlops.generalized_advantage_estimation(
        REWARDS, DISCOUNTS, VALUES, NEXT_VALUES, 0.8, truncated=TRUNCATED
    )
    assert_allclose(out.advantages, column(2.852, 1.6, 9), 1e-6)
    returns = rlops.lambda_returns(REWARDS, DISCOUNTS, NEXT_VALUES, 0.8, truncated=TRUNCATED)
    assert_allclose(returns, column(4.852, 4.6, 19), 1e-6)


def test_vtrace_at_a_time_limit():
    steps = (DISCOUNTS, REWARDS, VALUES, [20])
    limits = dict(truncated=TRUNCATED, next_values=NEXT_VALUES)
    logits, actions = np.zeros((3, 1, 2)), np.zeros((3, 1), int)
    for out in (
        rlops.vtrace_from_importance_weights(column(0, 0, 0), *steps, **limits),
        rlops.vtrace_from_logits(logits, logits, actions, *steps, **limits),
        rlops.leaky_vtrace(
            VALUES, NEXT_VALUES, REWARDS, DISCOUNTS, column(1, 1, 1), 0.5, truncated=TRUNCATED
        ),
    ):
        assert_allclose(out.vs, column(5.14, 4.6, 19), 1e-6)
        assert_allclose(out.pg_advantages, column(3.14, 1.6, 9), 1e-6)


def test_retrace_weighs_by_the_next_action():
    r, g, a, c = column(1, 2), column(0.9, 0.9), [[0], [0]], column(0.5, 0.5)
    q, pi, mu = np.float32([[[3, 1]], [[4, 4]]]), np.full((2, 1, 2), 0.5), column(1, 1)
    for targets in (
        rlops.retrace_core(1, q, a, r, g, pi, mu, q, a).extra.target,
        rlops.transformed_retrace(q, q, a, a, r, g, pi, mu, 1).extra.target,
        rlops.general_off_policy_returns_from_action_values(q, a, r, g, c, pi),
        rlops.general_off_policy_returns_from_q_and_v(column(3, 4), column(2, 4), r, g, c),
        rlops.retrace_from_importance_weights(
            np.log(column(0.1, 0.5)), g, r, column(7, 3), column(7, 2), [4]
        ).qs,
    ):
        assert_allclose(targets, column(3.97, 5.6), 1e-6)


def test_double_q_selects_among_legal_actions():
    selector, values = np.float32([[9, 2, 1]]), np.float32([[100, 4, 6]])
    legal, step = dict(legal_actions_mask_t=[[0, 1, 1]]), ([0], [1], [0.5])
    out = rlops.double_qlearning(values, *step, values, selector, **legal)
    assert_allclose(out.extra.target, [3])
    out = rlops.quantile_q_learning(
        values[None], [0.5], *step, selector[None], values[None], **legal
    )
    assert_allclose(out.extra.target, [[3]])
