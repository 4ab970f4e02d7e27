"""The off-policy estimators, against values that dynamic programming gives."""

import functools

import numpy as np
import pytest
import tensorflow as tf

import rlops
from tests import small_mdp
from tests.reference import evaluation as oracles

HORIZON, EPISODES, TRIALS = 5, 400, 1000
LOGGED, TARGET = small_mdp.policy(0.5, 0.6, 0.4, 0.5), small_mdp.policy(0.7)
TRUTH = small_mdp.value(TARGET, HORIZON)


@functools.cache
def trials():
    """The arguments of `doubly_robust_value`, each `[TRIALS, T, B]`, with a Q that is wrong."""
    rng = np.random.default_rng(0)
    log = small_mdp.play(LOGGED, HORIZON, TRIALS * EPISODES, rng)
    q = 0.8 * small_mdp.action_values(TARGET, HORIZON) + rng.normal(0, 0.3, (HORIZON, 4, 2))
    t = np.arange(HORIZON)[:, None]
    arguments = dict(
        rewards=log.reward,
        pcontinues=small_mdp.DISCOUNT * ~log.terminated,
        log_rhos=np.log(TARGET / LOGGED)[log.state, log.action],
        q_values=q[t, log.state, log.action],
        values=np.sum(TARGET * q, -1)[t, log.state],
        mask=log.mask,
    )
    return {k: x.reshape(HORIZON, TRIALS, EPISODES).swapaxes(0, 1) for k, x in arguments.items()}


@functools.cache
def estimates(function, self_normalize):
    unused = ("q_values", "values") if function is rlops.importance_sampling_value else ()
    arguments = {k: x for k, x in trials().items() if k not in unused}
    outputs = rlops.ValueEstimate(*[tf.float64] * 3)

    @tf.function(autograph=False)
    def run(arguments):
        return tf.map_fn(lambda x: function(**x, self_normalize=self_normalize), arguments, outputs)

    return tf.nest.map_structure(np.asarray, run(arguments))


both = pytest.mark.parametrize(
    "function", [rlops.importance_sampling_value, rlops.doubly_robust_value]
)


@pytest.mark.deep
@both
def test_the_plain_estimators_are_unbiased(function):
    values = estimates(function, False).value
    assert abs(values.mean() - TRUTH) < 3 * values.std() / TRIALS**0.5
    assert abs(small_mdp.value(LOGGED, HORIZON) - TRUTH) > 100 * values.std() / TRIALS**0.5


@both
@pytest.mark.parametrize("self_normalize", [False, True])
def test_the_intervals_cover(function, self_normalize):
    value, error, _ = estimates(function, self_normalize)
    assert 0.92 <= np.mean(abs(value - TRUTH) <= 1.96 * error) <= 0.98


def test_a_model_and_self_normalising_each_lower_the_variance():
    plain = estimates(rlops.importance_sampling_value, False).value.std()
    assert estimates(rlops.importance_sampling_value, True).value.std() < 0.8 * plain
    assert estimates(rlops.doubly_robust_value, False).value.std() < 0.8 * plain


def test_an_episode_that_has_ended_keeps_its_weight():
    """Normalised over the live episodes alone, the second step would add 8 and not 8/4."""
    rewards, log_rhos = [[0.0, 0.0], [np.nan, 8.0]], np.log([[3.0, 1.0], [np.nan, 1.0]])
    for pcontinues, mask in ([[0, 1], [1, 1]], None), (np.ones((2, 2)), [[1, 1], [0, 1]]):
        estimate = rlops.importance_sampling_value(
            rewards, pcontinues, log_rhos, mask=mask, self_normalize=True
        )
        assert float(estimate.value) == pytest.approx(2)


@pytest.mark.parametrize("log_rho", [-1.0, 1.0])
def test_self_normalised_weights_neither_overflow_nor_vanish(log_rho):
    ones = tf.ones([2000, 4])
    estimate = rlops.importance_sampling_value(ones, ones, log_rho * ones, self_normalize=True)
    np.testing.assert_allclose(estimate, [2000, 0, 4])


def test_a_weight_may_pass_the_largest_float_on_its_way():
    rewards, log_rhos = [[0.0, 0.0], [1.0, 3.0]], [[200.0, 200.0], [-140.0, -140.0]]
    estimate = rlops.importance_sampling_value(rewards, tf.ones([2, 2]), log_rhos)
    np.testing.assert_allclose(estimate, [2 * np.exp(60), np.exp(60), 2], 1e-5)


@pytest.mark.parametrize("self_normalize", [False, True])
@pytest.mark.parametrize("survivors", [0, 1, 3])
def test_actions_that_the_target_policy_never_takes(self_normalize, survivors):
    rewards, log_rhos, q_values, values = np.random.default_rng(0).normal(size=(4, 3, 5))
    log_rhos[1, survivors:] = -np.inf
    rewards[1:, survivors:] = log_rhos[2, survivors:] = values[2, survivors:] = np.nan
    arguments = rewards, np.full((3, 5), 0.9), log_rhos, q_values, values
    estimate = rlops.doubly_robust_value(*arguments, self_normalize=self_normalize)
    np.testing.assert_allclose(
        estimate, oracles.doubly_robust_value(*arguments, None, self_normalize)
    )
    assert np.isfinite(estimate.value)
    assert np.isinf(estimate.standard_error) == (survivors < 2)
