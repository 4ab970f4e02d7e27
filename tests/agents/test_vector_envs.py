"""Training on a Gymnasium `VectorEnv`, however that starts its next episodes."""

import functools
import json

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from rlops import agents
from rlops.agents.environments import atari
from rlops.agents.training.checkpoints import RunDirectory
from rlops.replay import ReplayBuffer
from tests.agents.fakes import short_run
from tests.agents.tallies import Tally, assert_real, assert_windows_are_real

pytestmark = pytest.mark.usefixtures("no_export")
RAW = {"normalize_observations": False, "normalize_rewards": False}
each_mode = pytest.mark.parametrize("mode", list(AutoresetMode), ids=str)


def vector(mode, make=Tally, count=2):
    return functools.partial(SyncVectorEnv, [make] * count, autoreset_mode=mode, copy=False)


def stored_buffer(directory):
    state = RunDirectory(directory).newest().arrays["loop"]
    return ReplayBuffer.from_state(state, json.loads(state["metadata"].item()))


@pytest.mark.deep
@each_mode
def test_replay_holds_the_real_steps_and_no_others(mode, tmp_path, caplog):
    run = short_run(tmp_path, "dqn", vector(mode), steps=32, eval_every=32, eval_episodes=5)
    assert len(run.result["returns"]) == 5 and 2 <= run.result["episode_means"]["length"] <= 6
    agents.train(tmp_path, env=vector(mode), resume=True, steps=64)
    assert "episodes restart" in caplog.text

    buffer = stored_buffer(tmp_path)
    steps = buffer.get(buffer.keys())
    assert_real(steps.observation, steps.action, steps.reward, steps.next_observation)
    assert_windows_are_real(buffer.get(buffer.keys(), n_step=9, discount=1))
    name, time, total = steps.next_observation.T
    ends = time == 2 + name % 5
    np.testing.assert_array_equal(steps.terminated, ends & (name % 2 == 0))
    finished = agents.load_run(tmp_path, env=vector(mode))
    assert sorted(value for _, value in finished.episodes) == sorted(total[ends])
    assert (len(buffer) < 64) == (mode is AutoresetMode.NEXT_STEP)


@pytest.mark.deep
@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP], ids=str)
def test_rollouts_hold_real_steps_in_order_with_their_masks_and_states(mode, tmp_path):
    seen = []

    class Watching(agents.RecurrentPPO):
        def learn(self, rollout, progress, rng):
            seen.append(rollout.steps)
            return {}

    short_run(tmp_path, Watching, vector(mode, lambda: Tally(masks=True)), RAW, eval_episodes=0)
    for steps in seen:
        ((before, legal), state), after = steps.observation, steps.next_observation[0]
        assert before.shape == (8, 2, 3)
        assert_real(before, steps.action, steps.reward, after)
        np.testing.assert_array_equal(legal.argmin(-1), before[..., 1] % 3)
        ends = (steps.terminated | steps.truncated)[:-1]
        np.testing.assert_array_equal(before[1:, :, 1], np.where(ends, 0, after[:-1, :, 1]))
        np.testing.assert_array_equal(state.any(-1), before[..., 1] > 0)


@pytest.mark.deep
def test_a_vector_that_cannot_reset_one_copy_sets_num_envs_and_is_judged_whole(tmp_path):
    options = dict(
        agent="impala", steps=96, eval_every=96, eval_episodes=4, settings={"xla": False}
    )
    run = agents.train(tmp_path, env=lambda: gym.make_vec("CartPole-v1", 3), **options)
    assert run.config.settings["num_envs"] == 3
    assert run.result["mean_return"] == run.result["episode_means"]["length"] >= 8
    assert run.history[-1]["train_return"] == run.history[-1]["train_length"]
    np.testing.assert_array_equal(run.evaluate(4, max_steps=3), [3] * 4)


def test_a_final_observation_that_the_reset_has_overwritten_is_refused(tmp_path):
    class InPlace(gym.ObservationWrapper):
        def __init__(self):
            super().__init__(gym.make("Pendulum-v1", max_episode_steps=2))
            self.array = np.zeros(3, np.float32)

        def observation(self, observation):
            self.array[:] = observation
            return self.array

    with pytest.raises(agents.RunError, match="final_obs is always"):
        short_run(tmp_path, "ddpg", vector("SameStep", InPlace))


@pytest.mark.deep
def test_the_threaded_atari_vector(tmp_path):
    atari.register_games()
    make = functools.partial(
        gym.make_vec, "ALE/Breakout-v5", 2, num_threads=1, img_width=36, img_height=36
    )
    with pytest.raises(agents.RunError, match="reward_clipping=False"):
        short_run(tmp_path, "dqn", make)
    make = functools.partial(make, reward_clipping=False)
    run = short_run(tmp_path, "dqn", make, {"replay_capacity": 99}, steps=16, eval_step_limit=5)
    assert run.observation_space.shape == (4, 36, 36) and run.result["returns"] == [0, 0]


class _Silent(gym.vector.VectorEnv):
    single_observation_space, single_action_space = Tally.observation_space, Tally.action_space


class _MasksByMethod(Tally):
    def action_masks(self):
        return [1, 0, 1]


@pytest.mark.parametrize(
    "make, settings, message",
    [
        (vector("NextStep", count=3), {}, "num_envs is 2, and the VectorEnv has 3"),
        (vector("NextStep"), {"parallel_envs": True}, "needs parallel_envs=false"),
        (_Silent, {}, "autoreset_mode"),
        (vector("NextStep", _MasksByMethod), {}, "not by a method"),
        (lambda: gym.wrappers.vector.NormalizeReward(vector("NextStep")()), {}, "NormalizeReward"),
        (vector("NextStep", lambda: gym.wrappers.NormalizeObservation(Tally())), {}, "inside"),
    ],
)
def test_what_is_refused(make, settings, message, tmp_path):
    with pytest.raises(agents.RunError, match=message):
        short_run(tmp_path / "run", "dqn", make, settings)
    assert not (tmp_path / "run").exists()
