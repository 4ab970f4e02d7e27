"""Training on a `TensorEnv`, with whole rounds in one graph."""

import contextlib
import logging
import math
import os
import signal

import gymnasium as gym
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from scipy import stats

from rlops import agents, cli, envs
from rlops.agents._xla.graphs import lost_under_xla
from rlops.agents.loops.in_graph import RoundsInGraph
from rlops.agents.loops.seeds import GraphGenerator
from rlops.agents.training.checkpoints import RunDirectory
from rlops.agents.training.config import new_config
from tests.agents.fakes import Probe, assert_resumes_bit_for_bit, last_checkpoint, short_run

pytestmark = [pytest.mark.deep, pytest.mark.usefixtures("no_export")]


class TensorProbe(envs.TensorEnv):
    """`Probe`, with its tables read by `tf.gather`."""

    observation_space, action_space, max_steps = spaces.Discrete(2), spaces.Discrete(3, start=1), 1

    def __init__(self, pays=(1.0, 4.0)):
        self.pays = pays

    def reset(self, batch_size, seed):
        state = tf.random.stateless_uniform([batch_size], seed, 0, 2, tf.int32)
        return state, state

    def step(self, state, action, seed):
        miss = tf.cast(action - tf.gather(Probe.BEST, state), tf.float32)
        return 1 - state, 1 - state, tf.gather(self.pays, state) - miss**2, state == 1


class Walk(envs.TensorEnv):
    """Pays 1, 2, 3 in an episode of three steps, and −99 for the action that its mask forbids."""

    observation_space = spaces.Dict(time=spaces.Box(0, 3, (1,)), action_mask=spaces.MultiBinary(3))
    action_space, max_steps = spaces.Discrete(3), 3

    def reset(self, batch_size, seed):
        return tf.zeros([batch_size], tf.int32), self.observe(tf.zeros([batch_size], tf.int32))

    def step(self, time, action, seed):
        return time + 1, self.observe(time + 1), tf.where(action == time, -99, time + 1), time < 0

    def observe(self, time):
        return {
            "time": tf.cast(time[:, None], tf.float32),
            "action_mask": 1 - tf.one_hot(time, 3, dtype=tf.int8),
        }


@pytest.fixture
def calls(monkeypatch):
    """How many rounds each call of the graph ran."""
    found, run = [], RoundsInGraph.run

    def counted(*args):
        done, metrics = run(*args)
        found.append(done)
        return done, metrics

    monkeypatch.setattr(RoundsInGraph, "run", counted)
    return found


def test_xla_runs_many_rounds_a_call_and_bootstraps_at_a_time_limit(tmp_path, calls, caplog):
    settings = dict(
        discount=0.9,
        n_step=2,
        width=16,
        depth=1,
        unroll=2,
        updates=2,
        warmup_steps=64,
        target_period=16,
        batch_size=32,
        xla=True,
    )
    run = agents.train(
        tmp_path, agent="dqn", env=TensorProbe(), settings=settings, steps=16_000, eval_every=8000
    )
    assert not caplog.records and sum(calls) == (16_000 - 64) / 16 and len(calls) < 30
    for state in 0, 1:
        assert run.policy.env_action(state) == Probe.BEST[state]
        assert np.max(run.policy.q_values(state)) == pytest.approx(Probe.VALUES[state], abs=0.05)
    assert set(run.result["returns"]) == {1, 4}


@pytest.mark.parametrize("name", ["ppo", "pqn", "impala"])
def test_at_the_sizes_that_take_kernels_nothing_keeps_xla_out(name):
    run = agents.Run(new_config({"agent": name, "env": "rlops/CartPole-v1"}))
    _, loop = run._open_loop([0], np.random.default_rng(0), contextlib.ExitStack())
    rounds = tf.function(loop._in_graph.rounds, autograph=False, jit_compile=True)
    assert lost_under_xla(rounds.get_concrete_function(tf.zeros([4], tf.int64)).graph) is None


@pytest.mark.parametrize("size", [1, 5, 8])
def test_a_shuffle_in_the_graph_gives_every_order_alike(size):
    @tf.function(jit_compile=True)
    def shuffles():
        steps = tf.range(24_000, dtype=tf.int64)
        return tf.map_fn(lambda step: GraphGenerator(7, step).permutation(size), steps, tf.int32)

    orders = shuffles().numpy()
    assert (np.sort(orders) == np.arange(size)).all()
    _, counts = np.unique(orders[:, :3], axis=0, return_counts=True)
    assert len(counts) == math.perm(size, min(size, 3))
    assert size == 1 or stats.chisquare(counts).pvalue > 0.001


def test_a_thin_head_is_the_same_under_xla():
    network = agents.Network(
        spaces.Box(0, 1, (3,)), [2, 2], agents.Settings(), np.random.default_rng(0)
    )
    x = tf.random.stateless_normal([64, 3], [0, 0])
    np.testing.assert_allclose(tf.function(network, jit_compile=True)(x), network(x), atol=1e-6)


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("name", "env", "xla"),
    [
        ("recurrent_ppo", "rlops/CartPole-v1", False),
        ("td3", "rlops/Pendulum-v1", False),
        *(slow(x, "rlops/CartPole-v1", True) for x in ("dqn", "c51", "qrdqn", "pqn", "impala")),
        *(
            slow(x, "rlops/Pendulum-v1", True)
            for x in ("ppo", "recurrent_ppo", "ddpg", "td3", "sac")
        ),
    ],
)
def test_it_resumes_bit_for_bit(tmp_path, calls, caplog, name, env, xla):
    short_run(tmp_path / "run", name, env, {"xla": xla}, steps=192, eval_every=64, eval_episodes=0)
    assert sum(calls) >= 11 and not caplog.records
    assert_resumes_bit_for_bit(tmp_path / "run")


@pytest.mark.parametrize("name", ["dqn", "ppo"])
def test_masks_episodes_and_statistics(tmp_path, name):
    run = short_run(tmp_path, name, Walk, {"discount": 0.5}, steps=96, eval_every=48)
    # Each of the 2 copies ends an episode at every third step, and a round has 8 steps.
    assert run.episodes == [(16 * -(-t // 8), 6) for t in range(3, 49, 3) for _ in range(2)]
    assert run.result["returns"] == [6, 6] and run.evaluate(1, max_steps=2) == 3
    sums = [1, 2.5, 4.25]
    moments = run.agent.normalization.returns
    np.testing.assert_allclose(
        [moments.count, moments.mean, moments.variance], [96, np.mean(sums), np.var(sums)]
    )


class Breaks(TensorProbe):
    """Sound for as long as the checker plays, and then gives what `fault` makes of a 0 or a 1."""

    max_steps = None

    def __init__(self, fault):
        self.fault = fault

    def reset(self, batch_size, seed):
        return tf.zeros([batch_size], tf.int32), tf.zeros([batch_size], tf.int32)

    def step(self, time, action, seed):
        return time + 1, time % 2, self.fault(time // 120), time < 0


@pytest.mark.parametrize(
    ("fault", "xla", "message"),
    [
        (lambda x: tf.gather([1.0], x), True, "index that is out of range"),
        (lambda x: 1 / tf.cast(1 - x, tf.float32), False, "reward or an observation that is not"),
        (lambda x: tf.ones([1]), False, r"reward must have shape \[13\]"),
    ],
)
def test_a_fault_of_the_environment_ends_the_run_and_reaches_no_checkpoint(
    tmp_path, fault, xla, message
):
    with pytest.raises(agents.RunError, match=message):
        short_run(
            tmp_path,
            "impala",
            Breaks(fault),
            {"xla": xla},
            steps=320,
            eval_every=160,
            eval_episodes=0,
        )
    assert RunDirectory(tmp_path).steps() in ([], [0, 160])


class Logs(agents.Impala):
    def learn(self, rollout, progress, rng):
        return super().learn(rollout, progress, rng) | {"most": np.max(rollout.steps.reward)}


class Draws(agents.Impala):
    def learn(self, rollout, progress, rng):
        return super().learn(rollout, progress, rng) | {"noise": np.float32(np.random.rand())}


class Traces(agents.Impala):
    def learn(self, rollout, progress, rng):
        return super().learn(rollout, progress, rng) | {"noise": rng.integers(10**6)}


@pytest.mark.parametrize(
    ("agent", "reason"), [(Logs, "cannot be traced"), (Draws, "global generator"), (Traces, None)]
)
def test_a_users_learn_is_traced_only_if_that_changes_nothing(
    tmp_path, calls, caplog, agent, reason
):
    with caplog.at_level(logging.WARNING):
        run = short_run(tmp_path, agent, "rlops/CartPole-v1", eval_episodes=0)
    assert (reason in caplog.text and not calls) if reason else (calls and not caplog.text)
    assert agent is Logs or len({row["noise"] for row in run.history}) == 3


def test_a_wrapper_and_stacked_frames_are_stepped_from_python(tmp_path, calls):
    def doubled():
        return gym.wrappers.TransformReward(envs.as_gymnasium(Walk()), lambda reward: 2 * reward)

    assert short_run(tmp_path / "a", "ppo", doubled, steps=16).result["returns"] == [12, 12]
    run = short_run(tmp_path / "b", "pqn", envs.CartPole(), {"frame_stack": 2}, steps=16)
    assert (
        run.observation_space.shape == (2, 4)
        and run.config.env == "rlops/CartPole-v1"
        and not calls
    )


def test_ctrl_c_saves_between_calls_and_another_environment_is_refused(tmp_path, monkeypatch):
    options = dict(steps=320, eval_every=320, eval_episodes=0)
    short_run(tmp_path / "whole", "impala", TensorProbe(), **options)
    run = RoundsInGraph.run
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt, match="step 16"):
        patch.setattr(
            RoundsInGraph, "run", lambda *x: (os.kill(os.getpid(), signal.SIGINT), run(*x))[1]
        )
        short_run(tmp_path / "cut", "impala", TensorProbe(), **options)
    with pytest.raises(agents.RunError, match="--renamed"):
        agents.train(tmp_path / "cut", env=TensorProbe((1.0, 5.0)), resume=True)
    agents.train(tmp_path / "cut", env=TensorProbe(), resume=True)
    np.testing.assert_equal(last_checkpoint(tmp_path / "cut"), last_checkpoint(tmp_path / "whole"))


def test_the_commands_take_its_run(tmp_path, capsys):
    short_run(tmp_path, "pqn", "rlops/CartPole-v1", steps=16, eval_episodes=0)
    assert cli.main(["evaluate", str(tmp_path), "--episodes", "1500"]) == 0
    assert "1500 episodes" in capsys.readouterr().out
    assert (
        cli.main(["record", str(tmp_path), "--out", str(tmp_path / "a.gif"), "--max-steps", "2"])
        == 0
    )
    assert cli.main(["inspect", str(tmp_path)]) == 0
    assert (tmp_path / "a.gif").exists() and list((tmp_path / "inspection").glob("*.png"))
