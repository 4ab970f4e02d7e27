"""Q grids: their numbers, what is drawn, and what is saved."""

import keras
import matplotlib.image
import numpy as np
import pytest
import sonnet as snt
import tensorflow as tf

from rlops import agents, inspection

STATES, ACTIONS = np.linspace(-2, 2, 41), np.linspace(-1, 3, 81)


def bowl(states, actions):
    """Best at a = 1 − s/2."""
    return states - (actions - 1 + states / 2) ** 2


BOWL = bowl(STATES[:, None], ACTIONS)


def line(axes, label):
    return next(drawn.get_xydata() for drawn in axes.lines if drawn.get_label() == label)


def test_a_continuous_grid_is_drawn_as_computed_and_saved(tmp_path):
    grid = inspection.q_grid(bowl, STATES, ACTIONS, actor=lambda s: s / 4)
    np.testing.assert_allclose(grid.q_values, BOWL, atol=1e-5)
    np.testing.assert_allclose(grid.greedy_actions[:, 0], 1 - STATES / 2, atol=1e-9)
    axes, colour_bar = grid.figure.axes
    np.testing.assert_array_equal(axes.collections[0].get_array(), grid.q_values.T)
    np.testing.assert_allclose(line(axes, "greedy").T, [STATES, 1 - STATES / 2], atol=1e-9)
    np.testing.assert_allclose(line(axes, "actor").T, [STATES, STATES / 4], atol=1e-6)
    labels = axes.get_xlabel(), axes.get_ylabel(), colour_bar.get_ylabel()
    assert labels == ("state", "action", "Q(s, a)")

    picture, numbers = grid.save(tmp_path / "new" / "gamma0.9")
    assert (picture.name, numbers.name) == ("gamma0.9.png", "gamma0.9.csv")
    assert matplotlib.image.imread(picture).std() > 0.1
    table = np.genfromtxt(numbers, delimiter=",", names=True)
    np.testing.assert_allclose(table["q"], bowl(table["state"], table["action"]), atol=1e-5)
    best = table[table["greedy"] == 1]
    np.testing.assert_allclose(best["action"], 1 - STATES / 2, atol=1e-9)


def test_a_policy_brings_its_actor_and_the_varying_entries_are_the_axes():
    policy = agents.ContinuousQPolicy(lambda s: s * 2, lambda s, a: bowl(s[:, 1], a[:, 1]))
    states = inspection.states_through([9, 0], 1, STATES)
    grid = inspection.q_grid(policy, states, inspection.states_through([7, 0], 1, ACTIONS))
    np.testing.assert_allclose(grid.q_values, BOWL, atol=1e-5)
    axes = grid.figure.axes[0]
    np.testing.assert_allclose(line(axes, "actor")[:, 1], 2 * STATES, atol=1e-6)
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("state[1]", "action[1]")


def test_keras_and_sonnet_models():
    inputs = [keras.Input([1]), keras.Input([1])]
    product = keras.Model(inputs, keras.layers.Multiply()(inputs))
    assert inspection.q_grid(product, [1, 2], [3, 4]).q_values.tolist() == [[3, 4], [6, 8]]
    grid = inspection.q_grid(snt.Flatten(), [[[1, 5]], [[4, 2]]])
    assert grid.greedy_actions.tolist() == [1, 0]
    assert grid.figure.axes[1].get_xlabel() == "state number"


def test_a_table_with_illegal_and_nan_entries():
    table = np.array([[0, 1], [-5, -np.inf], [np.nan, 2]])
    grid = inspection.q_grid(lambda s: table[s], range(3), action_names=["left", "right"])
    np.testing.assert_array_equal(grid.greedy_actions, [1, 0, np.nan])
    assert [t.get_text() for t in grid.figure.axes[0].get_yticklabels()] == ["left", "right"]


def test_a_comparison_reports_the_bias_apart():
    comparison = inspection.compare_q(
        lambda s, a: s * a + 3 + 4 * s, lambda s, a: s * a, [-1, 1], [0, 5]
    )
    assert (comparison.bias, comparison.rms_error, comparison.exact_range) == (3, 5, 10)
    learned, exact = (axes.collections[0] for axes in comparison.figure.axes[:2])
    assert learned.get_clim() == exact.get_clim() == (-6, 12)
    assert comparison.table["error"].tolist() == [-1, -1, 7, 7]


@pytest.mark.parametrize(
    ("q", "arguments", "message"),
    [
        (bowl, {"actions": None}, "q takes states and actions, so pass actions"),
        (lambda s, a: s + a[:, 0], {}, r"q must give shape \[N\] or \[N, 1\].*got \[4, 4\]"),
        (lambda s, a: s.sum(), {}, r"q must give shape \[N, ...\]"),
        (bowl, {"states": []}, "states must be a non-empty array"),
        (bowl, {"actor": lambda s: s.repeat(2, 1)}, r"actor must give shape \[2, 1\]"),
        (abs, {"actions": None, "action_names": ["a", "b"]}, "action_names must have 1"),
    ],
)
def test_errors(q, arguments, message):
    with pytest.raises(ValueError, match=message):
        inspection.q_grid(q, **{"states": [0, 1], "actions": [0, 1]} | arguments)


@pytest.mark.deep
def test_a_loaded_export_is_drawn_like_the_policy(tmp_path):
    policy = agents.ContinuousQPolicy(lambda s: s / 4, bowl)
    policy.export(tmp_path, observation_spec=tf.TensorSpec([1]))
    grid = inspection.q_grid(tf.saved_model.load(tmp_path), STATES, ACTIONS)
    np.testing.assert_allclose(grid.q_values, BOWL, atol=1e-5)
    np.testing.assert_allclose(grid.actor_actions[:, 0], STATES / 4, atol=1e-6)
