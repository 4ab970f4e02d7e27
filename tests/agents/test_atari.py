"""The Atari preset: cheap seeds, frames stored once, and checkpoints without replay."""

from unittest import mock

import numpy as np
import pytest

from rlops import agents
from rlops.agents.training.config import AGENTS, new_config, preset_settings
from tests.agents.fakes import assert_resumes_bit_for_bit, last_checkpoint, make_env, short_run

pytestmark = pytest.mark.usefixtures("no_export")


@pytest.fixture
def ale():
    return pytest.importorskip("ale_py")


def frames(env, seed, steps=40):
    env.reset(seed=seed)
    return np.array([env.step(2 + t % 2)[0] for t in range(steps)])


def test_an_episode_follows_its_seed_with_no_reload_and_actions_stick(ale):
    settings = agents.Settings(atari_preprocessing=True)
    env, fresh = (make_env("ALE/Pong-v5", {}, settings) for _ in range(2))
    with mock.patch.object(ale.AtariEnv, "load_game") as load_game:
        other, again = frames(env, 2), frames(env, 1)
        np.testing.assert_array_equal(again, frames(fresh, 1))
    assert not load_game.called
    assert again.shape == (40, 84, 84) and (other != again).any()

    with mock.patch.object(env.unwrapped, "step", wraps=env.unwrapped.step) as step:
        frames(env, 3, 400)
    played = np.reshape([call.args[0] for call in step.call_args_list[-1600:]], (400, 4))
    # Each step asks for a new action, and its first frame keeps the old one a quarter of the time.
    assert np.mean(played[:, 0] != 2 + np.arange(400) % 2) == pytest.approx(0.25, abs=0.07)


@pytest.mark.deep
def test_pong_stores_each_frame_once_and_resumes_in_mid_episode(ale, tmp_path):
    options = dict(preset="ATARI", steps=256, eval_every=128, eval_episodes=1, eval_step_limit=2)
    settings = {"num_envs": 1, "unroll": 64, "updates": 1, "batch_size": 2}
    run = short_run(tmp_path / "run", "dqn", "ALE/Pong-v5", settings, **options)
    assert run.make_env().observation_space.shape == (4, 84, 84)
    stored = sum(x.nbytes for x in last_checkpoint(tmp_path / "run")["arrays"]["loop"].values())
    assert stored / 256 < 1.1 * 84 * 84
    assert_resumes_bit_for_bit(tmp_path / "run")


@pytest.mark.deep
@pytest.mark.parametrize("game, preset", [("Pong", None), ("Backgammon", "atari")])
def test_a_game_with_no_preset_or_no_noop_trains(ale, tmp_path, game, preset):
    options = dict(preset=preset, steps=2, eval_episodes=0)
    run = short_run(tmp_path, "impala", f"ALE/{game}-v5", {"num_envs": 1, "unroll": 2}, **options)
    assert np.isfinite(run.history[-1]["loss"])


@pytest.mark.deep
def test_without_replay_a_resumed_run_refills_before_it_learns(tmp_path, caplog):
    settings = {"save_replay": "FALSE", "warmup_steps": 32, "frame_stack": 2}
    short_run(tmp_path, "dqn", "CartPole-v1", settings)
    assert list(last_checkpoint(tmp_path)["arrays"]["loop"]) == ["running_returns"]
    run = agents.train(tmp_path, resume=True, steps=80)
    assert "no replay buffer" in caplog.text
    assert ["loss" in row for row in run.history] == [False, False, True, False, True]


@pytest.mark.parametrize("agent", AGENTS)
def test_the_preset_fits_each_agent_and_gives_way_to_settings(agent):
    choices = {"agent": agent, "env": "any", "preset": "atari", "settings": {"width": 7}}
    settings = new_config(choices).settings
    assert (settings["frame_stack"], settings["width"]) == (4, 7)


def test_a_subclass_gets_the_preset_of_its_parent():
    assert preset_settings("atari", type("Mine", (agents.C51,), {}))["v_max"] == 10
