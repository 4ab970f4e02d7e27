"""What an environment gives is stored as it is, or refused; it may change its actions freely."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

from rlops import inspection
from rlops.agents import Run, RunError
from rlops.agents.environments import evaluation
from rlops.agents.training.config import new_config
from tests.agents.fakes import Scripted, evaluate, make_env, scripted, serial

BYTES = spaces.Box(0, 255, (2,), np.uint8)
NESTED = spaces.Dict(a=spaces.Discrete(3), b=spaces.Tuple([spaces.Box(-1, 1, (2,)), BYTES]))
BOX = spaces.Box(-1, 1, (2,))


def one_copy(env):
    return serial(lambda: make_env(env), 1, np.random.default_rng(0))


def first_step(**script):
    return one_copy(scripted(**script)).step(np.zeros(1, int))


def zero_action(observations):
    return np.zeros(len(observations), int)


@pytest.mark.parametrize("reward", [np.array([0.5]), np.array([[0.5]]), [0.5], np.float16(0.5)])
def test_a_reward_in_an_array_of_one(reward):
    script = dict(reward=reward, terminated=np.array([True]))
    step = first_step(**script)
    assert (step.reward.tolist(), step.terminated.tolist()) == ([0.5], [True])
    episode = inspection.record_episode(gym.make(scripted(**script)), zero_action)
    assert episode.rewards.tolist() == [0.5]


@pytest.mark.parametrize(
    ("script", "message"),
    [
        (dict(first=np.zeros(1)), r"observation of shape \(1,\), where \(6,\) is declared"),
        (dict(first=np.zeros(8)), r"shape \(8,\), where \(6,\)"),
        (dict(later=np.zeros(1)), r"shape \(1,\), where \(6,\)"),
        (dict(later=np.zeros(8)), r"shape \(8,\), where \(6,\)"),
        (dict(later=0.0), r"shape \(\), where \(6,\)"),
        (dict(later=np.zeros((2, 3))), r"shape \(2, 3\), where \(6,\)"),
        (dict(later=[None] * 6), "not an array of numbers"),
        (dict(observations=BYTES, later=[1, 0.7]), "holds 0.7, but declares uint8"),
        (dict(observations=BYTES, first=[300, 1]), "holds 300, but declares uint8"),
        (dict(observations=BYTES, later=[-1, 1]), "holds -1, but"),
        (dict(observations=BYTES, later=[np.nan, 1]), "holds nan, but"),
        (dict(observations=spaces.Discrete(3), later=-1), r"of -1, but declares Discrete\(3\)"),
        (dict(observations=spaces.Discrete(3), later=1.5), "holds 1.5"),
        (dict(observations=spaces.MultiDiscrete([2, 3]), later=[2, 0]), r"of \[2, 0\]"),
        (dict(observations=NESTED, later={"a": 0}), "without all of the keys"),
        (dict(observations=NESTED, later={"a": 0, "b": [[0, 0]]}), "without the 2 parts"),
        (
            dict(observations=NESTED, later={"a": 0, "b": ([0], [0, 0, 0])}),
            r"\['b'\]\[0\] of shape",
        ),
        (dict(observations=NESTED, later={"a": 0, "b": ([0, 0], [0, 256])}), "holds 256"),
        (dict(reward=np.zeros(2)), r"a reward of shape \(2,\)"),
        (dict(reward=None), "a reward that is not"),
        (dict(terminated=np.zeros(2, bool)), "a terminated flag"),
    ],
)
def test_what_would_be_stored_wrongly_is_refused(script, message):
    with pytest.raises(RunError, match=message):
        first_step(**script)


@pytest.mark.parametrize(
    ("space", "given", "stored"),
    [
        (BYTES, [255.0, 0.0], [255, 0]),
        (BOX, [[0.5, 3]], [0.5, 3]),
        (spaces.Box(0, 9, (2,), np.int64), [0.5, 3], [0.5, 3]),
        (NESTED, {"a": 2.0, "b": ([0.5, 1], [3, 4])}, [0, 0, 1, 0.5, 1, 3, 4]),
    ],
)
def test_what_loses_nothing_is_accepted(space, given, stored):
    assert first_step(observations=space, later=given).next_observation.tolist() == [stored]


def test_a_recorded_episode_refuses_a_change_of_shape():
    with pytest.raises(ValueError, match=r"shape \(6,\), as reset did; got .* \(1,\)"):
        inspection.record_episode(gym.make(scripted(later=np.zeros(1))), zero_action)


class Meddling(Scripted):
    """Changes its action in place, and shows the sum of those so far."""

    def step(self, action):
        action += 0.25
        _, *rest = super().step(action)
        return np.full(6, np.sum(self.received), np.float32), *rest


def test_an_environment_that_changes_its_action_spoils_no_resume():
    env, action = scripted(Meddling, actions=BOX), np.float32([[0.5, -0.5]])
    first, second = one_copy(env), one_copy(env)
    for _ in range(3):
        assert first.step(action).action.tolist() == [[0.5, -0.5]]
    assert first.state()["actions"].tolist() == [[0.5, -0.5]] * 3
    assert second.load_state(first.state())
    assert second.observation[0, 0] == 1.5


def test_an_environment_that_changes_its_action_spoils_no_record():
    env = gym.make(scripted(Meddling, actions=BOX, length=2))
    episode = inspection.record_episode(env, lambda s: np.float32([[0.5, -0.5]]))
    assert episode.actions.tolist() == [[0.5, -0.5]] * 2


def test_an_environment_that_changes_an_option_spoils_no_other_copy():
    class Popping(Scripted):
        def __init__(self, lengths):
            super().__init__(length=lengths.pop())

    options = {"lengths": [3, 4]}
    make_env(scripted(Popping), options)
    assert options == {"lengths": [3, 4]}


@pytest.mark.deep
def test_a_long_episode_is_whole_or_marked():
    env = scripted(length=10_500)
    assert np.ravel(evaluate(zero_action, lambda: make_env(env), 1)[:2]).tolist() == [10_000, True]
    assert evaluate(zero_action, lambda: make_env(env), 1, 10_500).summary()["returns"] == [10_500]
    with pytest.warns(UserWarning, match="cut off after max_steps = 10,000"):
        inspection.record_episode(gym.make(env), zero_action)


def test_a_run_sets_the_limit_of_its_evaluations(monkeypatch):
    monkeypatch.setattr(evaluation, "DEFAULT_STEP_LIMIT", 3)
    choices = {"agent": "dqn", "env": scripted(length=9)}
    run = Run(new_config(choices | {"eval_step_limit": 5}))
    assert (run.evaluate(1), run.evaluate(1, max_steps=20)) == (5, 9)
    assert Run(new_config(choices | {"env_options": {"max_episode_steps": 7}})).evaluate(1) == 7
