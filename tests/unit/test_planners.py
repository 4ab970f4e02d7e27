"""The cross-entropy method and MPPI."""

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

import rlops

PLANNERS = {"cem": rlops.cross_entropy_method, "mppi": rlops.mppi}
GOAL = np.random.default_rng(0).uniform(-1, 1, (3, 4, 2))
MEAN, STD = np.zeros_like(GOAL), np.ones_like(GOAL)
each = pytest.mark.parametrize("name", PLANNERS)


def closeness(actions):
    return -10 * tf.reduce_sum(tf.square(actions - GOAL[:, None]), [0, 3])


@each
def test_each_turn_refits_to_the_elites_of_its_samples(name):
    seen = []

    def score(actions):
        seen.append(actions.numpy())
        return closeness(actions)

    options = dict(num_samples=2000, num_elites=9, iterations=2, low=[-9, -0.5], high=9, seed=1)
    plan = PLANNERS[name](score, MEAN, STD, **options)
    mean, std = MEAN.copy(), STD.copy()
    for actions in seen:
        assert actions[..., 1].min() >= -0.5
        noise = (actions[..., 0] - mean[:, None, :, 0]) / std[:, None, :, 0]
        assert_allclose([noise.mean(), noise.std()], [0, 1], atol=0.03)
        for b, scores in enumerate(closeness(actions).numpy().T):
            best = np.argsort(-scores)[:9]
            weights = np.exp(scores[best] / 0.5) if name == "mppi" else None
            elites = actions[:, best, b]
            mean[:, b] = np.average(elites, 1, weights)
            std[:, b] = np.average((elites - mean[:, b, None]) ** 2, 1, weights) ** 0.5
    assert len(seen) == 2
    assert_allclose(plan, (mean, std), 1e-9, 1e-12)


@pytest.mark.deep
@each
@pytest.mark.parametrize("xla", [False, True])
def test_a_graph_of_unknown_sizes_finds_the_same_plan(name, xla):
    def plan(mean, std):
        options = dict(temperature=5) if name == "mppi" else {}
        return PLANNERS[name](closeness, mean, std, iterations=12, high=0.5, seed=0, **options)

    specs = [tf.TensorSpec([None] * 3, tf.float64)] * 2
    found = tf.function(plan, specs, autograph=False, jit_compile=xla)(MEAN, STD)
    assert_allclose(found, plan(MEAN, STD), atol=1e-3)
    assert np.max(found.mean) <= 0.5
    assert np.abs(found.mean - np.minimum(GOAL, 0.5)).mean() < 0.05


def step_by_step(actions):
    total = tf.zeros(actions.shape[1:3])
    for action in actions:
        total -= (action[..., 0] - 1) ** 2
    return total


def test_autograph_reaches_the_score_function():
    plan = tf.function(lambda x: rlops.cross_entropy_method(step_by_step, x, x + 1, seed=0))
    assert_allclose(plan(tf.zeros([2, 1, 1])).mean, 1, atol=0.01)


@each
def test_a_sequence_that_is_ruled_out_has_no_weight(name):
    def only_above_two(actions):
        return tf.where(actions[0, :, :, 0] > 2, 0.0, -np.inf)

    plan = PLANNERS[name](only_above_two, [[[0.0]]], [[[1.0]]], iterations=1, seed=0)
    assert 2 < plan.mean[0, 0, 0] < 3


@pytest.mark.deep
@each
@pytest.mark.parametrize("bad", [np.nan, -np.inf])
def test_a_bad_score_is_an_error_or_under_xla_spoils_its_row(name, bad):
    def plan(mean):
        return PLANNERS[name](lambda x: closeness(x) + [0, bad, 0, 0], mean, STD, seed=0)  # noqa: RUF005

    with pytest.raises(tf.errors.InvalidArgumentError, match="score_fn must give no NaN"):
        plan(MEAN)
    found = tf.function(plan, autograph=False, jit_compile=True)(MEAN)
    assert np.isnan(found).all((0, 1, 3)).tolist() == np.isnan(found).any((0, 1, 3)).tolist()
    assert np.isnan(found).any((0, 1, 3)).tolist() == [False, True, False, False]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            dict(score_fn=lambda x: tf.transpose(closeness(x))),
            r"score_fn's result must have shape \[N, B\]",
        ),
        (dict(std=STD[0]), "std must have shape"),
        (dict(std=-STD), "std must not be negative"),
        (dict(num_elites=513), "num_elites must be a whole number from 1 to 512"),
        (dict(low=1, high=[2, 0]), "low must not be above high"),
        (dict(temperature=0), "temperature must be positive"),
    ],
)
def test_bad_arguments(change, message):
    with pytest.raises(ValueError, match=f"mppi: {message}"):
        rlops.mppi(**dict(score_fn=closeness, mean=MEAN, std=STD) | change)
