"""Values along episodes, against arithmetic and the regulator's exact Q."""

import gymnasium
import numpy as np
import pytest
import tensorflow as tf

from rlops import agents, inspection

TABLE = np.array([[1.0, 2.0], [6.0, 4.0], [8.0, 10.0]])


def two_steps(terminated):
    return inspection.Episode(np.arange(3), [0, 1], [1, 3], terminated)


@pytest.mark.parametrize(("terminated", "last"), [(True, 3 - 4), (False, 3 + 5 - 4)])
def test_td_errors_of_q_and_of_v(terminated, last):
    table = np.vstack([TABLE[:2], [np.nan, np.inf]]) if terminated else TABLE
    found = inspection.q_along_episode(lambda s: table[s], two_steps(terminated), discount=0.5)
    assert found.q_values.tolist() == [[1, 2], [6, 4]]
    assert found.td_errors.tolist() == [1 + 3 - 1, last]
    assert found.figure.axes[1].lines[-1].get_ydata().tolist() == [3, last]
    assert list(found.table) == ["step", "action", "reward", "q_0", "q_1", "taken", "td_error"]
    found = inspection.q_along_episode(lambda s: table[s, 1], two_steps(terminated), discount=0.5)
    assert found.td_errors.tolist() == [1 + 2 - 2, last]


def test_realised_returns_bootstrap_only_past_a_time_limit():
    episodes = [two_steps(True), two_steps(False)]
    found = inspection.predicted_against_realised(lambda s: TABLE[s], episodes, discount=0.5)
    assert found.predicted.tolist() == [1, 4, 1, 4]
    assert found.realised.tolist() == [2.5, 3, 5, 8]
    assert found.observed.tolist() == [1, 1, 0.75, 0.5]
    assert found.overestimation == -8.5 / 3.25
    points = found.figure.axes[0].collections[0].get_offsets()
    np.testing.assert_array_equal(points.T, [found.realised, found.predicted])


@pytest.mark.parametrize("offset", [0.0, 2.0])
def test_the_exact_q_has_no_error_and_an_offset_is_measured_in_full(offset):
    env = agents.Regulator(clip=True)
    episode = inspection.record_episode(env, env.optimal_action, seed=0, max_steps=30)
    assert (episode.observations.shape, episode.terminated) == ((31, 1), False)

    def q(states, actions):
        return env.optimal_q(states, actions) + offset

    found = inspection.q_along_episode(q, episode, actor=env.optimal_action)
    np.testing.assert_allclose(found.td_errors, -0.01 * offset, atol=1e-6)
    found = inspection.predicted_against_realised(q, episode, actor=env.optimal_action)
    assert found.overestimation == pytest.approx(offset, abs=1e-5)
    with pytest.raises(ValueError, match="pass actor="):
        inspection.q_along_episode(q, episode)


def test_a_recurrent_policy_is_played_and_valued_with_its_state():
    policy = agents.RecurrentQPolicy(
        lambda x, count: (tf.concat([count, 5 - count], 1), count + 1),
        initial_state=lambda size: tf.zeros([size, 1]),
    )
    episode = inspection.record_episode(gymnasium.make("CartPole-v1"), policy, seed=0)
    assert episode.terminated
    assert episode.actions[:5].tolist() == [1, 1, 1, 0, 0]
    assert inspection.q_along_episode(policy, episode).taken[:5].tolist() == [5, 4, 3, 3, 4]
    with pytest.raises(ValueError, match="only along an episode"):
        inspection.q_grid(policy, episode.observations)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"observations": [0, 1]}, r"observations \[T \+ 1, ...\]"),
        ({"rewards": [[1], [3]]}, r"rewards \[T\]"),
        ({"actions": [0, -1]}, "integers from 0 to 1"),
    ],
)
def test_bad_episodes(change, message):
    with pytest.raises(ValueError, match=message):
        inspection.q_along_episode(lambda s: TABLE[s], two_steps(True)._replace(**change))
