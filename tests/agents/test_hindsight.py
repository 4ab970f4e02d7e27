"""The setting `hindsight` of the off-policy agents."""

import contextlib

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

from rlops import agents
from rlops.agents.training.config import new_config
from tests.agents.fakes import assert_resumes_bit_for_bit, scripted, short_run

pytestmark = pytest.mark.usefixtures("no_export")


class Bits(gym.Env):
    """Flip one bit a step, to reach a goal within as many steps as there are bits."""

    def __init__(self, count=3, bonus=0.0):
        self.action_space, self.bonus, bits = (
            spaces.Discrete(count),
            bonus,
            spaces.MultiBinary(count),
        )
        self.observation_space = spaces.Dict(achieved_goal=bits, desired_goal=bits)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bits, self.goal = self.np_random.integers(2, size=(2, self.action_space.n), dtype="i1")
        self.time = 0
        return {"achieved_goal": self.bits.copy(), "desired_goal": self.goal}, {}

    def step(self, action):
        self.bits[action] ^= 1
        self.time += 1
        reward = float(self.compute_reward(self.bits, self.goal, {}))
        observation = {"achieved_goal": self.bits.copy(), "desired_goal": self.goal}
        return (
            observation,
            reward + self.bonus,
            reward == 0,
            self.time == len(self.bits),
            {"is_success": reward == 0},
        )

    def compute_reward(self, achieved, desired, info):
        return (achieved == desired).all(-1) - 1.0


class OneAtATime(Bits):
    """Given a batch, its functions would give one answer for all of it."""

    def compute_reward(self, achieved, desired, info):
        return np.array_equal(achieved, desired) - 1.0

    def compute_terminated(self, achieved, desired, info):
        return np.array_equal(achieved, desired)


@pytest.mark.parametrize("kind", [Bits, OneAtATime])
def test_a_relabelled_step_pays_and_ends_as_the_environment_would(kind):
    settings = {"hindsight": True, "xla": False}
    run = agents.Run(new_config({"agent": "dqn", "env": scripted(kind), "settings": settings}))
    with contextlib.ExitStack() as stack:
        _, loop = run._open_loop([0], np.random.default_rng(0), stack)
        loop.advance(0, 0.0)
        batch, stored = loop.memory.sample(500), loop.memory.buffer.get(loop.memory.buffer.keys())
    reached = (batch.next_observation["achieved_goal"] == batch.observation["desired_goal"]).all(1)
    assert reached.mean() > 0.4 > 2 * stored.terminated.mean() > 0
    np.testing.assert_array_equal(batch.reward, reached - 1.0)
    np.testing.assert_array_equal(batch.discount == 0, reached)


def test_the_statistics_of_a_fixed_goal_cover_those_that_are_reached(tmp_path):
    class Fixed(Bits):
        def __init__(self):
            super().__init__()
            goals = spaces.Box(0, 1, (3,))
            self.observation_space = spaces.Dict(achieved_goal=goals, desired_goal=goals)

        def reset(self, **options):
            observation, info = super().reset(**options)
            self.goal[:] = 1
            return observation, info

    run = short_run(tmp_path, "dqn", Fixed, {"hindsight": True}, steps=16, eval_episodes=0)
    assert (run.agent.normalization.observations.moments[1].variance.numpy() > 0.01).all()


@pytest.mark.deep
def test_it_resumes_and_refuses_what_it_could_not_relabel(tmp_path):
    short_run(tmp_path / "run", "dqn", scripted(Bits), {"hindsight": True})
    assert_resumes_bit_for_bit(tmp_path / "run")
    for env, message in (
        ("CartPole-v1", "achieved_goal"),
        (scripted(Bits, bonus=1.0), "the rewards that step"),
    ):
        with pytest.raises(agents.RunError, match=message):
            short_run(tmp_path / message, "dqn", env, {"hindsight": True})


@pytest.mark.slow
@pytest.mark.parametrize("hindsight", [True, False])
def test_it_solves_what_plain_replay_does_not(tmp_path, hindsight):
    settings = {"hindsight": hindsight, "n_step": 1, "discount": 0.9, "width": 128}
    run = agents.train(
        tmp_path,
        agent="dqn",
        env=scripted(Bits, count=15),
        settings=settings,
        steps=60_000,
        eval_every=60_000,
    )
    success = run.history[-1]["eval_is_success"]
    assert success > 0.8 if hindsight else success < 0.2
