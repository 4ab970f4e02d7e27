"""What a run reports is what happened, what it stores is what it was given, and no more."""

import dataclasses
import functools
import json
import random

import gymnasium as gym
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

from rlops import agents
from rlops.agents import RunError
from rlops.agents.environments import evaluation
from rlops.agents.training import user_code
from rlops.cli import main
from tests.agents.fakes import Scripted, make_env, scripted, short_run

pytestmark = pytest.mark.usefixtures("no_export")


@pytest.mark.deep
@pytest.mark.parametrize(
    "choices",
    [
        dict(env="MountainCar-v0", env_options={"max_episode_steps": 100}),
        dict(env="MountainCar-v0", eval_step_limit=100),
        dict(
            env=lambda: gym.wrappers.TransformReward(gym.make("MountainCar-v0"), lambda x: x / 10)
        ),
    ],
)
def test_a_threshold_holds_only_for_the_unchanged_id(tmp_path, choices):
    result = short_run(tmp_path, "dqn", **choices, steps=32, settings={"warmup_steps": 99}).result
    assert (result["config"]["stop_at"], result["step"], result["ended_by"]) == (None, 32, "steps")


@pytest.mark.deep
def test_a_run_says_why_it_stopped_and_that_it_made_no_update(tmp_path, caplog):
    result = short_run(tmp_path, "dqn", "CartPole-v1", stop_at=1).result
    assert (result["step"], result["ended_by"], result["updated"]) == (16, "stop_at", False)
    agents.train(tmp_path, resume=True)
    assert caplog.text.count("Stopped at step 16") == caplog.text.count("No update was made") == 2
    assert agents.train(tmp_path, resume=True, stop_at="never").result["updated"]


class ShortCorridor(gym.Env):
    """Sutton and Barto's example 13.1. All states look alike, and the second swaps the actions."""

    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.place = 0
        return [0.0], {}

    def step(self, action):
        self.place = max(self.place + (1 if (action == 1) != (self.place == 1) else -1), 0)
        return [0.0], -1.0, self.place == 3, False, {}


@pytest.mark.deep
def test_a_stochastic_policy_is_judged_and_exported_as_it_samples(tmp_path, monkeypatch):
    monkeypatch.undo()
    options = dict(steps=16, eval_episodes=400, eval_step_limit=200, sample=True)
    run = short_run(tmp_path, "ppo", ShortCorridor, {"learning_rate": 0, "num_envs": 50}, **options)
    # Going right with probability p is worth (2p − 4) / (p (1 − p)), which is −12 at a half.
    assert run.result["mean_return"] == run.result["sampled_return"] == pytest.approx(-12, abs=2)
    assert run.history[-1]["eval_return"] == pytest.approx(-12, abs=2)
    assert run.result["greedy_return"] == run.evaluate(1, sample=False) == -200
    policy, batch = tf.saved_model.load(tmp_path / "policy"), np.zeros((1000, 1), np.float32)
    assert np.mean(policy.env_action(batch)) == pytest.approx(0.5, abs=0.08)
    np.testing.assert_array_equal(
        policy.env_action(batch, seed=3), run.policy.env_action(batch, seed=3)
    )


@pytest.mark.deep
@pytest.mark.parametrize("agent", ["sac", "recurrent_ppo"])
def test_a_continuous_policy_gives_both_returns(tmp_path, agent):
    result = short_run(tmp_path, agent, "Pendulum-v1", steps=16, eval_step_limit=3).result
    assert result["mean_return"] == result["greedy_return"] != result["sampled_return"]


@pytest.mark.deep
def test_a_sum_that_a_default_limit_cut_off_is_no_return(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(evaluation, "DEFAULT_STEP_LIMIT", 100)
    run = short_run(tmp_path, "dqn", scripted(length=105), stop_at=0)
    assert (run.step, run.result["mean_return"], run.result["partial_return"]) == (48, None, 100)
    assert (run.history[-1]["eval_return"], run.history[-1]["eval_partial_return"]) == (None, 100)
    with pytest.warns(UserWarning, match="no end"):
        assert np.isnan(run.evaluate(1))
    assert main(["evaluate", str(tmp_path), "--json"]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert (printed["mean_return"], printed["partial_return"]) == (None, 100)


class Counted(Scripted):
    open = most = 0

    def __init__(self):
        super().__init__(length=2)
        Counted.open += 1
        Counted.most = max(Counted.most, Counted.open)

    def close(self):
        Counted.open -= 1


@pytest.mark.deep
@pytest.mark.parametrize(("episodes", "most"), [(0, 1), (1000, 2)])
def test_evaluation_takes_num_envs_copies_or_none(tmp_path, episodes, most):
    Counted.most = 0
    run = short_run(tmp_path, "dqn", Counted, {"num_envs": 1}, steps=8, eval_episodes=episodes)
    assert (Counted.most, Counted.open, run.result["returns"]) == (most, 0, [2] * episodes)


def test_stacked_frames_are_copies():
    class Reuses(Scripted):
        def step(self, action):
            self.script["later"] += 1
            return super().step(action)

    clock = np.zeros(6, np.float32)
    env = make_env(lambda: Reuses(first=clock, later=clock), {}, agents.Settings(frame_stack=3))
    env.reset()
    env.step(0)
    assert env.step(0)[0][:, 0].tolist() == [0, 1, 2]


def test_options_reach_the_environment_as_given_also_after_a_resume(tmp_path):
    options = {"prices": {0: 1.0}, "goal": (2, 3), "odd": {"python": "1"}, "plain": [1, "a"]}
    short_run(tmp_path / "a", "dqn", Scripted, steps=16, env_options=options, eval_episodes=0)
    run = agents.train(tmp_path / "a", env=Scripted, resume=True, env_options=options)
    assert run.make_env().unwrapped.script.items() >= options.items()
    with pytest.raises(RunError, match="option grid cannot be stored"):
        short_run(tmp_path / "b", "dqn", Scripted, env_options={"grid": np.eye(2)})


def connect(token, size=2):
    return lambda: Scripted(length=size, token=token)


@pytest.mark.parametrize(
    "env", [connect("hunter2"), functools.partial(Scripted, length=2, key="hunter2")]
)
def test_a_secret_in_a_function_is_never_written(tmp_path, env):
    short_run(tmp_path / "run", "dqn", env, steps=16)
    assert main(["compare", str(tmp_path / "run"), "--out", str(tmp_path / "curves.svg")]) == 0
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert {".json", ".npz", ".csv"} <= {path.suffix for path in files}
    assert not any(b"hunter2" in path.read_bytes() for path in files)


@pytest.mark.deep
def test_resuming_refuses_other_code_unless_it_was_only_renamed(tmp_path):
    def renamed():
        return Scripted(length=2)

    short_run(tmp_path, "dqn", connect("a"), steps=16)
    before = {path: path.read_bytes() for path in tmp_path.glob("checkpoints/*")}
    for other in connect("a", 3), lambda: Scripted(length=9), renamed:
        with pytest.raises(RunError, match="pass --renamed"):
            agents.train(tmp_path, env=other, resume=True, steps=32)
    assert {path: path.read_bytes() for path in before} == before
    assert agents.train(tmp_path, env=connect("a"), resume=True, steps=32).step == 32
    with pytest.warns(UserWarning, match="and now has"):
        agents.train(tmp_path, env=renamed, resume=True, renamed=True)
    assert agents.train(tmp_path, env=renamed, resume=True, steps=48).step == 48


@dataclasses.dataclass
class Task:
    length: int
    seed: int = 0

    def make(self):
        return Scripted(length=self.length)


@pytest.mark.parametrize(
    "env_of",
    [
        lambda task: task.make,
        lambda task: lambda: Scripted(length=task.length),
        lambda task: functools.partial(Scripted, grid=[[task.length]]),
        lambda task: (lambda grid: lambda: Scripted(grid=grid))(np.full(3, task.length)),
    ],
)
def test_a_functions_name_follows_the_data_that_it_reads(env_of):
    tasks = Task(2), Task(2, seed=1), Task(3)
    first, again, other = (user_code.resolve(None, env_of(x), None).names() for x in tasks)
    assert first == again != other


@pytest.mark.deep
def test_no_two_copies_draw_the_same_as_they_are_made(tmp_path):
    class Draws(Scripted):
        seen = []  # noqa: RUF012

        def __init__(self):
            super().__init__()
            self.drawn = random.random()

        def step(self, action):
            self.seen.append(self)
            return super().step(action)

    short_run(tmp_path, "dqn", Draws, steps=16)
    stepped = set(Draws.seen)
    assert len({env.drawn for env in stepped}) == len(stepped) > 4


def test_a_file_that_would_stop_the_export_is_refused_before_training(tmp_path):
    short_run(tmp_path, "dqn", "CartPole-v1", steps=16)
    (tmp_path / "policy").mkdir()
    (tmp_path / "policy/notes.txt").write_text("mine")
    with pytest.raises(RunError, match=r"holds notes\.txt"):
        agents.train(tmp_path, resume=True, steps=32)
    assert agents.load_run(tmp_path).step == 16


class Mission(gym.Space):
    def sample(self):
        return "go"


class OldReset(Scripted):
    def reset(self):
        return np.zeros(6)


class OldResult(Scripted):
    def reset(self, **options):
        return np.zeros(6)


class OldStep(Scripted):
    def step(self, action):
        return np.zeros(6), 0.0, False, {}


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (lambda: Scripted(spaces.Dict(mission=Mission())), r"\['mission'\] is a Mission"),
        (OldReset, "old Gym API: reset must take seed"),
        (OldResult, r"old Gym API: reset must return \(observation, info\)"),
        (lambda: gym.wrappers.TimeLimit(OldStep(), 9), "old Gym API: step must return"),
        (type("Foreign", (), {"step": None}), "must derive from gymnasium.Env"),
        (gym.Env, "needs an observation_space"),
        (lambda: Scripted(spaces.Discrete(10**9)), "limit of 1,000 arrays and 100,000,000 numbers"),
        (lambda: Scripted(actions=spaces.Discrete(10**7)), "limit of 1,000,000 actions"),
    ],
)
def test_an_environment_that_cannot_be_used_gets_one_line(tmp_path, env, message):
    with pytest.raises(RunError, match=message):
        short_run(tmp_path, "dqn", env)
