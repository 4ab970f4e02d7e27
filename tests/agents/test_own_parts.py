"""A user's agent, network, environment and callbacks: trained, saved whole, and asked for again."""

import dataclasses
import inspect
import shutil
import types
import warnings

import gymnasium as gym
import keras
import numpy as np
import pytest
import sonnet as snt
import tensorflow as tf
from gymnasium import spaces

import rlops
from rlops import agents
from rlops.agents import RunError, load_run
from rlops.agents.environments.wrappers import time_limit
from rlops.agents.networks.variables import variables_of
from rlops.agents.training import config
from rlops.agents.training.checkpoints import RunDirectory
from rlops.agents.training.loading import trial_round
from rlops.agents.training.user_code import resolve
from rlops.cli import main
from tests.agents.fakes import assert_resumes_bit_for_bit, last_checkpoint, short_run

pytestmark = pytest.mark.usefixtures("no_export")

VECTOR, TWO = spaces.Box(-1, 1, (4,)), spaces.Discrete(2)
HERE = "tests.agents.test_own_parts"


def cartpole():
    return gym.make("CartPole-v1")


def keras_network(space):
    frozen = keras.layers.Dense(5, trainable=True)
    layers = [frozen, keras.layers.BatchNormalization(), keras.layers.Dropout(0.5)]
    model = keras.Sequential([keras.Input(space.shape), *layers])
    frozen.trainable = False
    return model


class ModeCounter(snt.Module):
    """Counts its calls in training mode."""

    def __init__(self, space):
        super().__init__()
        self.calls = tf.Variable(0, trainable=False, name="calls")
        self.linear = snt.Linear(3)

    def __call__(self, x, is_training):
        self.calls.assign_add(int(is_training))
        return self.linear(x)


class Hoarder(agents.OffPolicyAgent):
    """Keeps its state in every kind of place. Both optimisers make their variables late."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.models = {"torso": [keras.layers.Dense(3)], "head": snt.Linear(2)}
        self.optimizers = keras.optimizers.Adam(0.1), snt.optimizers.Adam(0.1)
        self.box = types.SimpleNamespace(noise=tf.random.Generator.from_seed(0))
        self.models["torso"][0].moments = rlops.RunningMoments([4])
        self.policy = agents.QPolicy(self.q)

    def q(self, x):
        return self.models["head"](self.models["torso"][0](x))

    def explore(self, observation, progress, seed):
        return self.box.noise.uniform(tf.shape(observation)[:1], 0, 2, tf.int32)

    def update(self, batch, progress, seed):
        torso, head = self.models["torso"][0], self.models["head"]
        torso.moments.update(batch.observation)
        with tf.GradientTape() as tape:
            errors = tf.reduce_sum(self.q(batch.observation), 1) - batch.reward
            loss = tf.reduce_mean(errors**2)
        variables = torso.trainable_variables, list(head.trainable_variables)
        gradients = tape.gradient(loss, variables)
        for optimizer, *pair in zip(self.optimizers, gradients, variables, strict=True):
            optimizer.apply(*pair)
        return errors, {"loss": loss}


@pytest.mark.deep
def test_state_in_containers_and_lazy_optimisers_resumes(tmp_path):
    run = short_run(tmp_path / "run", Hoarder, "CartPole-v1")
    # Two layers of 2, the moments' 3, the generator, and each Adam's 4 with 2 and 1 scalars.
    # The other 7 are those of the normalisation.
    assert len(run.agent.variables) == 4 + 3 + 1 + 6 + 5 + 7
    assert_resumes_bit_for_bit(tmp_path / "run", agent=Hoarder)
    assert not load_run(tmp_path / "run", agent=Hoarder).agent.optimizers[0].built


@pytest.mark.deep
def test_a_keras_network_learns_in_the_right_mode_and_repeats(tmp_path):
    parts = dict(network=keras_network, env=cartpole)
    run = short_run(tmp_path / "run", "dqn", **parts, settings={"target_period": 3})
    assert_resumes_bit_for_bit(tmp_path / "run", **parts)
    first = agents.Run(run.config, **parts).agent.network.variables
    changed = [np.any(a != b) for a, b in zip(first, run.agent.network.variables, strict=True)]
    # The frozen layer stays; batch normalisation, dropout's seed and the head move.
    assert changed == [False] * 2 + [True] * 7
    x = np.ones(4)
    np.testing.assert_array_equal(run.policy.q_values(x), run.policy.q_values(x))
    assert np.any(run.agent.target_network.variables[4] != 0)  # The moving mean was copied.

    with pytest.raises(RunError, match=f"the network {HERE}:keras_network.*Pass network= again"):
        load_run(tmp_path / "run", env=cartpole)
    with pytest.raises(RunError, match=r"Pass env= and network= again"):
        agents.train(tmp_path / "run", resume=True)
    with pytest.raises(RunError, match=r"network.features.model.+ is absent there"), pytest.warns():
        load_run(tmp_path / "run", env=cartpole, network=ModeCounter)
    with pytest.raises(RunError, match="started with 'dqn'"):
        load_run(tmp_path / "run", agent=Hoarder, **parts)
    assert load_run(tmp_path / "run", agent=agents.DQN, **parts).step == 48


@pytest.mark.deep
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("c51", {"network": 1, "target_network": 0}),
        ("qrdqn", {"network": 1, "target_network": 0}),
        ("ddpg", {"actor": 1, "critics": 1}),
        ("td3", {"actor": 0, "critics": 2, "target_critics": 0, "target_actor": 0}),
        ("sac", {"actor": 1, "critics": 2}),
        ("ppo", {"actor": 1, "critic": 1}),
        ("impala", {"actor": 1, "critic": 1, "stale_actor": 0}),
        ("recurrent_ppo", {"actor": 1, "critic": 1}),
    ],
)
def test_one_update_calls_each_learning_network_once_in_training_mode(name, expected):
    kind = config.agent_class(name)
    few = dict(updates=1, warmup_steps=0, epochs=1, num_envs=2, unroll=2, batch_size=4, width=2)
    settings = {key: few[key] for key in few if key in kind.settings_class.describe()}
    env = "CartPole-v1" if kind.fits(TWO) else "Pendulum-v1"
    choices = dict(agent=name, env=env, own_parts=["network"], settings=settings)
    choices["network"] = f"{HERE}:ModeCounter"
    run = agents.Run(config.new_config(choices), network=ModeCounter)
    trial_round(run)
    for attribute, count in expected.items():
        counters = [v for v in getattr(run.agent, attribute).variables if "calls" in v.name]
        assert sum(int(counter) for counter in counters) == count, attribute


@pytest.mark.parametrize("rate", [None, 0.5])
def test_a_sonnet_mlp_with_and_without_dropout(rate):
    settings = agents.Settings().with_network(lambda _: snt.nets.MLP([64, 3], dropout_rate=rate))
    network, x = agents.Network(VECTOR, [2], settings, np.random.default_rng(0)), tf.ones([1, 4])
    np.testing.assert_array_equal(network(x), network(x))
    assert np.any(network(x, training=True) != network(x)) == bool(rate)


def test_variables_are_found_once_and_frozen_ones_left_out():
    module = tf.Module()
    module.model = keras_network(VECTOR)
    assert len(variables_of(module, [module.model])) == 7
    assert len(variables_of(module, only_trainable=True)) == 2


class Tiny(agents.OnPolicyAgent):
    def learn(self, rollout, progress, rng):
        self.misbehave()
        return {}

    def misbehave(self):
        pass


def misbehaving(start, act, **attributes):
    def construct(self, *arguments):
        Tiny.__init__(self, *arguments)
        self.kept = start()

    return type("Odd", (Tiny,), dict(__init__=construct, misbehave=act, **attributes))


class Cost(tf.Module):
    value = 1.0


OUTSIDE = tf.Variable(0.0, name="outside")


@pytest.mark.deep
@pytest.mark.parametrize(
    ("start", "act", "message"),
    [
        (int, lambda self: setattr(self, "kept", self.kept + 1), r"Odd\.kept changes"),
        (lambda: {"a": np.zeros(2)}, lambda self: self.kept["a"].fill(1), r"kept\['a'\] changes"),
        (Cost, lambda self: setattr(self.kept, "value", 0.5), r"Odd\.kept\.value changes"),
        (list, lambda self: self.kept.append(0.5), r"kept\[0\] changes"),
        (np.random.default_rng, lambda self: self.kept.random(), r"Odd\.kept changes"),
        (int, lambda self: self.compiled(OUTSIDE.assign_add)(1.0), "the variable outside"),
    ],
)
def test_state_that_cannot_be_saved_is_refused_at_the_start(tmp_path, start, act, message):
    with pytest.raises(RunError, match=message):
        short_run(tmp_path / "run", misbehaving(start, act), "CartPole-v1")
    assert not list(tmp_path.iterdir())


@pytest.mark.deep
def test_state_that_changes_late_or_is_declared_unsaved(tmp_path):
    def from_the_second_round(self):
        if self.optimizer.step.assign_add(1) > 1:
            self.kept.append(1)

    with pytest.raises(RunError, match=r"kept\[0\] changes"):
        short_run(tmp_path / "a", misbehaving(list, from_the_second_round), "CartPole-v1")
    assert RunDirectory(tmp_path / "a").steps() == [0, 16]
    kind = misbehaving(list, from_the_second_round, unsaved=("kept",))
    assert short_run(tmp_path / "b", kind, "CartPole-v1").agent.kept == [1, 1]


def test_a_draw_from_the_global_generator_is_warned_of():
    agent = Tiny(VECTOR, TWO, agents.Settings(), np.random.default_rng(0))
    with pytest.warns(UserWarning, match="bit for bit"):
        agent.compiled(lambda: snt.Dropout(0.5)(tf.ones(3), True))()


ONE_ENV, ONE_MODEL = cartpole(), keras.layers.Dense(2)


@dataclasses.dataclass(frozen=True)
class Untyped(agents.Settings):
    width = 3


class Undecorated(agents.Settings):
    width = 3


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        (dict(env=ONE_ENV), "a function that makes an environment"),
        (dict(env=lambda: ONE_ENV), "a new environment at each call"),
        (dict(network=ONE_MODEL), "a function from an observation space"),
        (dict(network=lambda _: ONE_MODEL), "a new model at each call"),
        (dict(network=lambda _: keras.layers.Reshape([2, 2])), r"gave \(1, 2, 2\)"),
        (dict(agent=Hoarder, network=keras_network), "does not use the network"),
        (dict(agent=Hoarder, env="Taxi-v4"), "supports_masks"),
        (dict(agent=type("A", (Tiny,), {"settings_class": Untyped})), "a type for each setting"),
        (dict(agent=type("A", (Tiny,), {"settings_class": Undecorated})), "needs @dataclasses"),
        (dict(callbacks=[3]), "callbacks must be functions"),
    ],
)
def test_a_wrong_part_is_named(tmp_path, parts, message):
    with pytest.raises(RunError, match=message):
        short_run(tmp_path, **dict(agent="dqn", env="CartPole-v1") | parts)


def test_plain_fields_are_settings_too():
    @dataclasses.dataclass(frozen=True)
    class Mine(agents.Settings):
        shift: float = 0
        mode: str = "soft"

    settings = Mine.from_overrides({"shift": "-0.5", "mode": "hard"})
    assert (settings.shift, settings.mode) == (-0.5, "hard")


@pytest.mark.deep
def test_every_callback_sees_every_evaluation_and_one_stops_the_run(tmp_path):
    seen = []
    callbacks = (
        lambda run, row: row["step"] == 32,
        lambda run, row: seen.append((row["step"], RunDirectory(tmp_path).steps()[-1])),
    )
    run = short_run(tmp_path, Tiny, "CartPole-v1", callbacks=callbacks)
    assert seen == [(16, 16), (32, 32)]
    assert run.result["step"] == last_checkpoint(tmp_path)["step"] == 32


def test_an_id_comes_before_a_function_of_its_name(monkeypatch):
    assert resolve(None, f"{HERE}:cartpole", None).env is cartpole
    monkeypatch.setitem(globals(), "Probe", cartpole)
    assert resolve(None, f"{HERE}:Probe", None).env == f"{HERE}:Probe"


@pytest.mark.deep
def test_the_command_takes_the_parts_and_asks_for_them_again(tmp_path, capsys, monkeypatch):
    for name in "TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS":
        monkeypatch.setenv(name, "1")  # So that what the command sets is undone.
    parts = f"--agent {HERE}:Tiny --env {HERE}:cartpole --network {HERE}:ModeCounter".split()
    command = ["train", "--out", str(tmp_path), "--quiet", "--eval-episodes", "1", "--steps"]
    assert main([*command, "1", *parts]) == 0
    assert main([*command, "200", "--resume", *parts[2:]]) == 1
    assert "--agent module:Class" in capsys.readouterr().err
    assert main([*command, "200", "--resume", *parts]) == 0
    assert RunDirectory(tmp_path).steps() == [0, 128, 256]


class Shop(agents.Regulator):
    pass


@pytest.mark.deep
def test_a_runs_class_is_found_though_an_id_has_its_name(tmp_path, monkeypatch):
    monkeypatch.setitem(gym.registry, "Shop-v0", gym.envs.registration.EnvSpec("Shop-v0", Shop))
    short_run(tmp_path, "ddpg", Shop)
    assert isinstance(load_run(tmp_path, env=f"{HERE}:Shop").make_env().unwrapped, Shop)
    assert agents.train(tmp_path, resume=True, env=f"{HERE}:Shop", steps=200).step >= 200


@pytest.mark.deep
def test_what_a_callback_changes_is_saved_and_the_best_is_as_evaluated(tmp_path):
    def count(run, row):
        run.agent.optimizer.step.assign_add(1)

    short_run(tmp_path, Tiny, "CartPole-v1", callbacks=[count], steps=16)
    last, best = (load_run(tmp_path, agent=Tiny, best=best) for best in (False, True))
    assert (int(last.agent.optimizer.step), int(best.agent.optimizer.step)) == (1, 0)


@pytest.mark.deep
def test_a_shared_frozen_layer_stays_as_it_is(tmp_path):
    frozen = keras.layers.Dense(16, trainable=False)
    frozen.build([None, 3])
    before = frozen.get_weights()
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*its own source")
        short_run(tmp_path, "ddpg", "Pendulum-v1", network=lambda _: keras.Sequential([frozen]))
    np.testing.assert_equal(frozen.get_weights(), before)


def test_a_time_limit_is_found_with_no_spec():
    env = gym.wrappers.TimeLimit(agents.Regulator(), 12_000)
    assert env.spec is None and time_limit(gym.Wrapper(env)) == 12_000
    assert time_limit(env.unwrapped) is None


class Counting(agents.Loop):
    def __init__(self, agent):
        self.agent = agent

    def advance(self, step, progress):
        return {"rounds": self.agent.rounds.assign_add(1)}


class OwnLoop(agents.Agent):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.rounds, self.policy = tf.Variable(0), agents.QPolicy(lambda x: x[:, :2])

    def make_loop(self, envs, rng):
        return Counting(self)


def test_an_own_loop_gets_raw_values_by_default_and_cannot_ask_for_others(tmp_path):
    run = short_run(tmp_path / "a", OwnLoop, "CartPole-v1")
    assert run.history[-1]["rounds"] == 3
    assert run.policy.q_values([50.0, 7, 0, 0]).numpy().tolist() == [50, 7]
    with pytest.raises(RunError, match="its own loop, which lacks normalize_rewards"):
        short_run(tmp_path / "b", OwnLoop, "CartPole-v1", {"normalize_rewards": True})


@pytest.mark.deep
def test_a_copy_of_a_built_in_agent_trains_the_same(tmp_path, monkeypatch):
    shutil.copy(inspect.getfile(agents.TD3), tmp_path / "copied_td3.py")
    monkeypatch.syspath_prepend(tmp_path)
    for name in "td3", "copied_td3:TD3":
        agent = resolve(name, None, None).agent
        short_run(tmp_path / name[:3], agent, "Pendulum-v1", eval_episodes=0)
    np.testing.assert_equal(last_checkpoint(tmp_path / "td3"), last_checkpoint(tmp_path / "cop"))
