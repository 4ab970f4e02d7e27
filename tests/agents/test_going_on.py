"""Starting from an earlier run, holdouts, and what the logs hold."""

import csv
import json

import gymnasium as gym
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from rlops import agents, cli
from rlops.agents.training.checkpoints import RunDirectory
from tests.agents.fakes import assert_resumes_bit_for_bit, last_checkpoint, scripted, short_run

pytestmark = pytest.mark.usefixtures("no_export")


class Task(gym.Env):
    """Episodes of `length` steps that pay 1 each, and end with some numbers of their own."""

    observation_space = spaces.Box(0, 9, (1,))

    def __init__(self, length=4, most=1):
        self.length, self.action_space = length, spaces.Box(0, most, (1,))

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.float32([0]), {}

    def step(self, action):
        self.time += 1
        info = {
            "is_success": np.True_,
            "time": self.time,
            "return": -1,
            "why": "done",
            "all": [1, 2],
        }
        return np.float32([self.time]), 1.0, self.time == self.length, False, info


TASK = scripted(Task)


@pytest.mark.deep
def test_a_new_run_takes_weights_statistics_and_settings_but_no_optimiser(tmp_path):
    first = short_run(tmp_path / "a", "ppo", TASK, {"width": 5}, env_options={"length": 2})
    second = agents.train(
        tmp_path / "b", init_from=tmp_path / "a", settings={"learning_rate": 0}, steps=16
    )
    assert (second.config.env_options, second.step, second.agent.settings.width) == (
        {"length": 2},
        16,
        5,
    )
    assert (
        int(second.agent.optimizer.step) == 4
        and int(second.agent.normalization.returns.count) == 64
    )
    np.testing.assert_array_equal(second.agent.critic.output.w, first.agent.critic.output.w)
    for options, message in [
        (dict(env_options={"most": 2}), "actions .1. from 0 to 2"),
        (dict(env="Pendulum-v1"), "Pendulum-v1 has observations"),
        (dict(settings={"width": 6}), "do not fit"),
        (dict(settings={"normalize_observations": False}), "do not fit"),
        (dict(settings={"hidden_activation": "relu"}), "need hidden_activation = default"),
        (dict(agent="sac"), "do not fit"),
    ]:
        with pytest.raises(agents.RunError, match=message):
            agents.train(tmp_path / "c", init_from=tmp_path / "a", **options)
    assert not (tmp_path / "c").exists()


@pytest.mark.deep
def test_a_result_repeats_its_run_and_imports_no_code(tmp_path):
    short_run(tmp_path / "a", "sac", TASK, seed=3, env_options={"length": 2}, steps=32)
    assert (
        cli.main(["train", "--config", f"{tmp_path}/a/result.json", "--out", f"{tmp_path}/b"]) == 0
    )
    np.testing.assert_equal(last_checkpoint(tmp_path / "b"), last_checkpoint(tmp_path / "a"))
    changed = agents.train(tmp_path / "c", config=tmp_path / "a", steps=16, settings={"depth": 2})
    assert (changed.config.seed, changed.agent.settings.width, changed.agent.settings.depth) == (
        3,
        8,
        2,
    )

    short_run(tmp_path / "e", "dqn", "Acrobot-v1", steps=16, eval_episodes=0)
    other = agents.train(
        tmp_path / "f", config=tmp_path / "e", agent="pqn", env="CartPole-v1", steps=20
    ).config
    assert (other.stop_at, other.eval_every, other.settings["width"]) == (475, 1, 8)

    result = json.loads((tmp_path / "a/result.json").read_text())
    for text, message in [
        (
            json.dumps(result | {"config": result["config"] | {"env": "this:Env-v0"}}),
            "may not import",
        ),
        (json.dumps(result | {"version": 99}), "newer rlops"),
        ("[]", "not the result.json"),
    ]:
        (tmp_path / "other.json").write_text(text)
        with pytest.raises(agents.RunError, match=message):
            agents.train(tmp_path / "d", config=tmp_path / "other.json")


@pytest.mark.deep
def test_evaluations_are_in_the_holdout(tmp_path, capsys):
    run = short_run(tmp_path / "a", "ppo", TASK, eval_env_options={"length": 7}, steps=16)
    assert (run.history[0]["train_return"], run.history[0]["eval_return"]) == (4, 7)
    assert cli.main(["evaluate", f"{tmp_path}/a", "--json", "--env-option", "length=2"]) == 0
    assert json.loads(capsys.readouterr().out)["mean_return"] == 2
    other = scripted(Task, length=3)
    assert (
        short_run(tmp_path / "b", "ppo", TASK, eval_env=other, steps=16).result["mean_return"] == 3
    )
    assert agents.load_run(tmp_path / "a", eval_env=other).evaluate(1) == 3


@pytest.mark.deep
def test_rows_and_checkpoints_have_their_own_intervals_and_columns(tmp_path):
    def add_a_column(run, row):
        row["twice"], row["step"] = tf.constant(2.0) * row["eval_return"], -1

    options = dict(steps=112, log_every=32, eval_every=48, checkpoint_every=80, keep=9)
    run = short_run(tmp_path / "run", "ppo", TASK, callbacks=[add_a_column], **options)
    assert RunDirectory(tmp_path / "run").steps() == [0, 80, 112]
    rows = list(csv.DictReader((tmp_path / "run/progress.csv").read_text().splitlines()))
    assert [(x["step"], x["eval_return"], x["twice"]) for x in rows] == [
        *[
            ("32", "", ""),
            ("48", "4.0", "8.0"),
            ("64", "", ""),
            ("96", "4.0", "8.0"),
            ("112", "4.0", "8.0"),
        ]
    ]
    last = run.history[-1]
    for side in "train", "eval":
        assert [last[f"{side}_{x}"] for x in ("return", "length", "is_success", "time")] == [
            4,
            4,
            1,
            4,
        ]
    assert (
        last["steps_per_second"] > 0 and last["explained_variance"] < 1 and "train_why" not in last
    )
    events = EventAccumulator(str(tmp_path / "run/tensorboard")).Reload()
    assert [event.step for event in events.Tensors("twice")] == [48, 96, 112]
    assert_resumes_bit_for_bit(tmp_path / "run", callbacks=[add_a_column])


def test_explained_variance():
    targets = tf.constant([1.0, 3.0, 5.0])
    assert float(agents.explained_variance(targets / 2 + 9, targets)) == pytest.approx(0.75)
    assert agents.explained_variance(targets, tf.ones(3)) == 0
