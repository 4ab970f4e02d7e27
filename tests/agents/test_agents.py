"""Every agent learns known values, exports them, and resumes without a trace."""

import math
import shutil

import numpy as np
import pytest

from rlops.agents import load_policy, load_run, train
from tests.agents.fakes import SMALL, SMALL_REPLAY, Probe, checkpoint_files, last_checkpoint

STATES = np.arange(2)
_COMMON = {"discount": 0.9, "width": 16, "depth": 1, "learning_rate": 0.03, "unroll": 4}
_REPLAY = {"warmup_steps": 256, "updates": 8, "batch_size": 32}
_Q = _REPLAY | {"target_period": 16}
_CONTINUOUS = _REPLAY | {"tau": 0.1, "updates": 16, "learning_rate": 0.02}
SETTINGS = {
    "dqn": _Q,
    "c51": _Q,
    "qrdqn": _Q,
    "rainbow": _Q,
    "ppo": {"epochs": 4, "batch_size": 24},
    "pqn": {"num_envs": 8, "batch_size": 24, "learning_rate": 0.01},
    "impala": {"num_envs": 4},
    "ddpg": _CONTINUOUS,
    "td3": _CONTINUOUS | {"target_noise": 0.05},
    "sac": _CONTINUOUS,
    "crossq": _REPLAY
    | {
        "updates": 16,
        "learning_rate": 0.02,
        "critic_width": 16,
        "batch_size": 64,
        "renormalization_warmup": 200,
        "initial_temperature": 0.02,
    },
}
CONTINUOUS = ("ddpg", "td3", "sac", "crossq")


@pytest.fixture(scope="module", params=SETTINGS)
def trained(request, tmp_path_factory):
    agent, directory = request.param, tmp_path_factory.mktemp(request.param)
    run = train(
        directory,
        agent=agent,
        env="Probe-v0",
        env_options={"continuous": agent in CONTINUOUS},
        steps=2048,
        eval_every=512,
        settings=_COMMON | SETTINGS[agent],
    )
    return run, directory


def test_learns_the_best_actions_and_their_values(trained):
    run, _ = trained
    action, values = (np.asarray(x) for x in run.policy.act(STATES))
    if run.config.agent in CONTINUOUS:
        np.testing.assert_allclose(action[:, 0], Probe.BEST, atol=0.25)
    else:
        np.testing.assert_array_equal(action + 1, Probe.BEST)
    np.testing.assert_allclose(values.reshape(2, -1).max(axis=1), Probe.VALUES, atol=0.2)


def test_export_and_checkpoint_hold_the_trained_policy(trained):
    run, directory = trained
    for policy in load_policy(directory / "policy"), load_run(directory).policy:
        for loaded, live in zip(policy.act(STATES), run.policy.act(STATES), strict=True):
            np.testing.assert_allclose(loaded, live, rtol=1e-5)


@pytest.mark.deep
@pytest.mark.usefixtures("no_export")
def test_a_resumed_run_ends_bit_for_bit_the_same(trained, tmp_path):
    _, directory = trained
    copy = shutil.copytree(directory, tmp_path / "copy")
    checkpoint_files(copy)[-1].unlink()
    assert load_run(copy).step == 1536
    train(copy, resume=True)
    np.testing.assert_equal(last_checkpoint(copy), last_checkpoint(directory))


@pytest.mark.deep
@pytest.mark.parametrize(
    "agent, kind, action_shape",
    [("dqn", "image", ()), ("sac", "nested", (4,)), ("ppo", "unbounded", (2,))],
)
def test_other_spaces(tmp_path, agent, kind, action_shape):
    run = train(
        tmp_path,
        agent=agent,
        env="Shaped-v0",
        env_options={"kind": kind},
        steps=32,
        eval_every=32,
        eval_episodes=2,
        settings=SMALL if agent == "ppo" else SMALL_REPLAY,
    )
    observation, _ = run.make_env().reset(seed=0)
    assert load_policy(tmp_path / "policy").act(observation).action.shape == action_shape
    assert run.result["returns"] == [5, 5]
    assert math.isfinite(run.history[-1]["loss"])
    if kind == "image":
        largest = max(last_checkpoint(tmp_path)["arrays"]["loop"].values(), key=np.size)
        assert largest.dtype == np.uint8


@pytest.mark.deep
@pytest.mark.usefixtures("no_export")
def test_the_gaussian_actor_learns(tmp_path):
    run = train(
        tmp_path,
        agent="ppo",
        env="Probe-v0",
        env_options={"continuous": True},
        steps=4096,
        eval_every=4096,
        settings=_COMMON | {"epochs": 4, "unroll": 8},
    )
    np.testing.assert_allclose(run.policy.act(STATES).action[:, 0], Probe.BEST, atol=0.25)
