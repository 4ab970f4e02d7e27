"""PPO on two worker processes, joined over loopback by MultiWorkerMirroredStrategy."""

import contextlib
import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from rlops.agents import RunError, train
from rlops.agents.algorithms.ppo import Minibatch
from rlops.agents.training.workers import Workers
from tests.agents.fakes import last_checkpoint
from tests.agents.gradient_worker import MASKS, batch_of, new_agent

pytestmark = pytest.mark.deep


def tf_config(cluster, kind, index):
    return json.dumps({"cluster": cluster, "task": {"type": kind, "index": index}})


@pytest.fixture(scope="module")
def outcome(tmp_path_factory):
    directory = tmp_path_factory.mktemp("workers")
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        master, worker = ([f"127.0.0.1:{s.getsockname()[1]}"] for s in (a, b))
    # The forms that TensorFlow's strategy would not take itself: a master, and an index as text.
    cluster = {"master": master, "worker": worker}
    # gRPC would send even loopback traffic to a proxy.
    env = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    with contextlib.ExitStack() as stack:
        processes = []
        for index, job in enumerate(cluster):
            process = subprocess.Popen(
                [sys.executable, "-m", "tests.agents.gradient_worker", directory],
                env=env | {"TF_CONFIG": tf_config(cluster, job, "0")},
                cwd=Path(__file__).parents[2],
                stdout=stack.enter_context(open(directory / f"{index}.log", "w")),
                stderr=subprocess.STDOUT,
            )
            processes.append(stack.enter_context(process))
            stack.callback(process.kill)
        with contextlib.suppress(subprocess.TimeoutExpired):
            for process in processes:
                process.wait(300)
        logs = [(directory / f"{index}.log").read_text() for index in (0, 1)]
        assert [process.poll() for process in processes] == [0, 0], "\n".join(logs)
    return directory, logs


@pytest.mark.parametrize("case", MASKS)
def test_the_gradient_is_one_workers_on_the_joined_batch(outcome, case):
    joined = Minibatch(*map(np.concatenate, zip(batch_of(0, case), batch_of(1, case), strict=True)))
    # Without the masked rows, so that the expected value owes nothing to masking.
    joined = Minibatch(*(x[joined.mask] for x in joined))
    agent = new_agent()
    with tf.GradientTape() as tape:
        loss, _ = agent.loss(joined)
    expected = tape.gradient(loss, agent.optimizer.parameters)
    for index in 0, 1:
        with np.load(outcome[0] / f"{case}-{index}.npz") as got:
            np.testing.assert_allclose(got["loss"], loss, rtol=1e-5)
            for i, gradient in enumerate(expected):
                assert np.abs(gradient).max() > 1e-5
                np.testing.assert_allclose(got[f"arr_{i}"], gradient, rtol=1e-4, atol=1e-7)


def test_workers_play_their_own_episodes_and_share_their_weights(outcome):
    directory, logs = outcome
    chief, other = (last_checkpoint(directory / name) for name in ("run", "run/worker-1"))
    assert chief["step"] == other["step"] == 192
    np.testing.assert_equal(chief["arrays"]["agent"], other["arrays"]["agent"])
    assert not set(chief["arrays"]["envs"]["seeds"]) & set(other["arrays"]["envs"]["seeds"])
    assert ["Greedy return" in log for log in logs] == [True, False]


def test_workers_resume_from_the_newest_checkpoint_that_all_have(outcome):
    directory, _ = outcome
    assert list((directory / "run/checkpoints").glob("*192.unused"))
    for index, name in enumerate(["run", "run/worker-1"]):
        expected = last_checkpoint(directory / f"undisturbed-{index}")
        np.testing.assert_equal(last_checkpoint(directory / name), expected)


def test_workers_with_different_options_refuse(outcome):
    assert all("started with different options" in log for log in outcome[1])


@pytest.mark.parametrize(
    ("config", "index", "count"),
    [
        (tf_config({"worker": ["a", "b"], "chief": ["c"]}, "worker", 1), 2, 3),
        (tf_config({"worker": ["a", "b"], "master": ["c"]}, "worker", 1), 2, 3),
        (tf_config({"worker": ["a", "b"], "master": ["c"]}, "master", 0), 0, 3),
        (tf_config({"worker": ["a", "b", "c"]}, "worker", "2"), 2, 3),
        (tf_config({"worker": ["a", "b"], "evaluator": ["c"], "ps": ["d"]}, "WORKER", 1), 1, 2),
        (tf_config({}, "worker", 0), 0, 1),
        ('{"cluster": {"worker": ["a"]}}', 0, 1),
    ],
)
def test_a_place_in_the_cluster(monkeypatch, config, index, count):
    monkeypatch.setenv("TF_CONFIG", config)
    assert (Workers().index, Workers().count) == (index, count)


@pytest.mark.parametrize(
    "config, message",
    [
        ("{", "must be JSON"),
        (tf_config({"worker": ["a", "b"]}, "worker", 2), "no worker 2"),
        (tf_config({"worker": ["a", "b"]}, "worker", 0), "only ppo"),
        (tf_config({"worker": ["a"]}, "worker", 1), "no worker 1"),
        (tf_config({"worker": ["a", "b"]}, "worker", "one"), "index must be a whole number"),
        (tf_config({"worker": "a:1"}, "worker", 0), "must be a list"),
        (tf_config({"worker": ["a"], "evaluator": ["b"]}, "evaluator", 0), "the task evaluator"),
        (tf_config({"worker": ["a", "b"], "ps": ["c"]}, "ps", 0), "the task ps"),
        (tf_config({}, "evaluator", 0), "the task evaluator"),
        (tf_config({"chief": ["a"], "master": ["b"]}, "chief", 0), "both a chief and a master"),
    ],
)
def test_a_cluster_that_cannot_work_is_refused_before_connecting(
    tmp_path, monkeypatch, config, message
):
    monkeypatch.setenv("TF_CONFIG", config)
    with pytest.raises(RunError, match=message):
        train(tmp_path, agent="dqn", env="CartPole-v1")
