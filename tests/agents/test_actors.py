"""Actors on Ray: what reaches the learner, and what becomes of an actor that fails."""

import functools
import importlib
import ipaddress
import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
import tensorflow as tf

from rlops import agents
from rlops.agents.loops import actors
from tests.agents.fakes import checkpoint_files, short_run
from tests.agents.tallies import Tally, assert_real, assert_windows_are_real
from tests.agents.test_vector_envs import stored_buffer

ray = pytest.importorskip("ray", reason="Ray needs Python 3.11, and has no wheel for Intel Macs")
ray_session = importlib.import_module("rlops._core.interop.ray_session")
_own_modules = importlib.import_module("rlops.agents.training.actors")._own_modules
pytestmark = [pytest.mark.deep, pytest.mark.usefixtures("no_export")]
ONCE = dict(eval_episodes=0, eval_every=10**6)


def test_a_run_replaces_a_dead_actor_and_joins_no_episodes(tmp_path, caplog):
    (trigger := tmp_path / "trigger").touch()
    env = functools.partial(Tally, 1000, "exit", 20, str(trigger), masks=tf.constant(True))
    during = {}

    def look(run, row):
        during["dashboard"] = ray._private.worker._global_node.all_processes.get("dashboard")
        during["address"] = ray.get_runtime_context().gcs_address.rpartition(":")[0]

    options = ONCE | dict(actors=1, steps=160, callbacks=[look])
    run = short_run(tmp_path / "run", "dqn", env, **options)
    assert during["dashboard"] is None and ipaddress.ip_address(during["address"]).is_loopback
    assert not ray.is_initialized() and "is replaced" in caplog.text
    assert run.result["reproducible"] is False and run.history[-1]["actor_restarts"] == 1
    assert 0 < run.history[-1]["learner_wait"] <= 1 and 0 < run.history[-1]["policy_lag"] <= 2

    buffer = stored_buffer(tmp_path / "run")
    steps = buffer.get(buffer.keys())
    assert_real(steps.observation[0], steps.action, steps.reward, steps.next_observation[0])
    assert len(buffer) == 160 and steps.next_observation[0][steps.truncated, 1].tolist() == [16, 16]
    windows = buffer.get(buffer.keys(), n_step=50, discount=1)
    before, after = windows.observation[0], windows.next_observation[0]
    assert_windows_are_real(windows._replace(observation=before, next_observation=after))


class Counting(agents.OffPolicyAgent):
    """Acts by how often it was updated, and counts its own steps as an exploring noise would."""

    learns_from_steps = False

    def __init__(self, observation_space, action_space, settings, rng):
        super().__init__(observation_space, action_space, settings, rng)
        self.updates, self.steps = tf.Variable(0.0), tf.Variable(0)
        self.policy = agents.QPolicy(lambda x: x, observation_spec=tf.TensorSpec([3]))

    def explore(self, observation, progress, seed):
        is_late = self.steps.assign_add(1) > 24
        return tf.fill([2], tf.where(self.updates > 0, tf.where(is_late, 2, 1), 0))

    def update(self, batch, progress, seed):
        self.updates.assign_add(tf.cast(self.steps, tf.float32) if self.learns_from_steps else 1.0)
        return batch.reward, {}


@pytest.fixture(scope="class")
def one_ray():
    ray_session.start_local(num_cpus=2)
    yield
    ray.shutdown()


@pytest.mark.slow
@pytest.mark.usefixtures("one_ray")
class TestOnOneRay:
    def test_an_actor_gets_new_weights_and_keeps_its_own_state(self, tmp_path):
        short_run(tmp_path, Counting, Tally, {"warmup_steps": 0}, actors=1, steps=96, **ONCE)
        buffer = stored_buffer(tmp_path)
        assert buffer.get(buffer.keys()).action[:48].tolist() == [0] * 16 + [1] * 8 + [2] * 24

    def test_state_that_explore_would_hand_to_update_is_refused(self, tmp_path):
        kind = type("Sharing", (Counting,), {"learns_from_steps": True})
        with pytest.raises(agents.RunError, match="explore changes steps"):
            short_run(tmp_path, kind, Tally, actors=1, steps=96, **ONCE)

    def test_a_hung_actor_is_replaced(self, tmp_path, caplog):
        (trigger := tmp_path / "trigger").touch()
        env = functools.partial(Tally, None, "hang", 20, str(trigger))
        run = short_run(
            tmp_path / "run", "impala", env, actors=1, actor_timeout=15, steps=96, **ONCE
        )
        assert run.history[-1]["actor_restarts"] == 1 and "--actor-timeout" in caplog.text

    def test_an_environment_that_keeps_failing_ends_the_run(self, tmp_path, monkeypatch):
        monkeypatch.setattr(actors, "_MOST_FAILURES", 2)
        env = functools.partial(Tally, None, "raise", 12)
        with pytest.raises(agents.RunError, match=r"(?s)2 times.*in _break.*simulator is down"):
            short_run(tmp_path, "dqn", env, actors=1, steps=960, **ONCE)

    def test_two_actors_play_their_own_episodes_and_resume(self, tmp_path):
        short_run(tmp_path, "rainbow", Tally, actors=2, steps=1600, **ONCE)
        agents.train(tmp_path, env=Tally, resume=True, steps=1920)
        buffer = stored_buffer(tmp_path)
        steps = buffer.get(buffer.keys(), n_step=9, discount=1)
        assert_windows_are_real(steps)
        names = steps.observation[steps.observation[:, 1] == 0, 0]
        assert len(buffer) == 1920 and len(np.unique(names)) > 0.99 * len(names)


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_a_learner_that_is_ended_leaves_no_process_and_resumes(number, tmp_path):
    import psutil  # Ray brings it.

    words = "-m rlops.cli train --agent dqn --env CartPole-v1 --actors 1 --steps 1e6 --quiet"
    command = [sys.executable, *words.split(), "--checkpoint-every=512", f"--out={tmp_path}"]
    with subprocess.Popen(command, start_new_session=True) as learner:
        while len(checkpoint_files(tmp_path)) < 3 and learner.poll() is None:
            time.sleep(0.1)
        children = psutil.Process(learner.pid).children(recursive=True)
        listening = [
            c.laddr.ip for x in children for c in x.net_connections() if c.status == "LISTEN"
        ]
        # Ctrl-C goes to the whole group.
        (os.killpg if number == signal.SIGINT else os.kill)(learner.pid, number)
    assert learner.returncode == (130 if number == signal.SIGINT else -number)
    assert {address.removeprefix("::ffff:") for address in listening} <= {"127.0.0.1", "::1"}
    # Two helpers of a killed Ray try for a minute to report that, and then end.
    left = psutil.wait_procs(children, timeout=90)[1]
    assert listening and not [x for x in left if x.status() != psutil.STATUS_ZOMBIE]
    if number == signal.SIGKILL:
        step = agents.load_run(tmp_path).step
        assert agents.train(tmp_path, resume=True, steps=step + 256).step == step + 256


def test_a_cluster_gets_the_users_modules_and_no_installed_one(tmp_path, monkeypatch):
    (tmp_path / "my_simulator.py").touch()
    (tmp_path / "secrets_beside_it.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    __import__("my_simulator")
    sent = _own_modules()
    assert [x for x in sent if str(tmp_path) in x] == [str(tmp_path / "my_simulator.py")]
    assert not [x for x in sent if "site-packages" in x or x.endswith("rlops")]


@pytest.mark.parametrize(
    "agent, options, message",
    [
        ("ppo", {"actors": 2}, "impala or an off-policy agent"),
        ("dqn", {"ray_address": "127.0.0.1:1"}, "needs --actors"),
        ("dqn", {"actors": 4, "settings": {"replay_capacity": 4}}, "actors × num_envs"),
    ],
)
def test_what_is_refused(agent, options, message, tmp_path):
    with pytest.raises(agents.RunError, match=message):
        short_run(tmp_path / "run", agent, Tally, **options)
    assert not (tmp_path / "run").exists()
