"""The presets, their hint, and the settings that they brought."""

import dataclasses

import gymnasium as gym
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

from rlops import agents
from rlops.agents.presets import PRESETS, preset_for, read_preset
from rlops.agents.training.config import AGENTS, new_config
from tests.agents.fakes import make_env, serial, short_run


def network(shape=(6,), **settings):
    space, rng = spaces.Box(0, 1, shape), np.random.default_rng(0)
    made = agents.Network(space, [3], agents.Settings(**settings), rng, output_scale=0.01)
    return made, [variable.numpy() for variable in made.variables]


@pytest.mark.parametrize("preset", PRESETS)
def test_a_preset_sets_only_what_its_agents_have(preset):
    assert set(read_preset(preset)) <= {"packages", "every", *AGENTS}
    for agent in AGENTS:
        settings = new_config({"agent": agent, "env": "any", "preset": preset}).settings
        assert settings.items() >= read_preset(preset).get(agent, {}).items()


def test_each_family_of_environments_has_its_preset():
    ids = {"Acrobot-v1": "classic", "LunarLander-v3": "box2d", "Hopper-v5": "mujoco"}
    for name, preset in (ids | {"FrozenLake-v1": None}).items():
        module = gym.spec(name).entry_point.partition(":")[0]
        assert preset_for(type("Env", (), {"__module__": module})) == preset


@pytest.mark.usefixtures("no_export")
@pytest.mark.parametrize("preset", [None, "classic"])
def test_a_run_without_its_preset_gets_a_hint(tmp_path, caplog, preset):
    short_run(tmp_path, "dqn", lambda: gym.make("CartPole-v1"), steps=1, preset=preset)
    hint = "Hint: --preset classic has settings for environments like this one."
    assert caplog.messages.count(hint) == (preset is None)


def test_orthogonal_weights_have_their_gains():
    _, (first_bias, first, _, second, _, head) = network(orthogonal_init=True, width=8)
    assert not first_bias.any()
    np.testing.assert_allclose(first @ first.T, 2 * np.eye(6), atol=1e-5)
    np.testing.assert_allclose(second @ second.T, 2 * np.eye(8), atol=1e-5)
    np.testing.assert_allclose(head.T @ head, 1e-4 * np.eye(3), atol=1e-9)


def test_layer_norm_comes_before_the_named_activation():
    made, (bias, weights, _, _, _, head) = network(
        layer_norm=True, hidden_activation=" Tanh", depth=1
    )
    x = np.random.default_rng(1).random((4, 6), np.float32)
    hidden = x @ weights + bias
    hidden = (hidden - hidden.mean(1, keepdims=True)) / np.sqrt(hidden.var(1, keepdims=True) + 1e-5)
    np.testing.assert_allclose(made(x), np.tanh(hidden) @ head, atol=1e-6)
    with pytest.raises(
        agents.RunError, match="must be one of default, relu, tanh, silu; got 'rleu'"
    ):
        network(hidden_activation="rleu")


def test_the_smallest_convolution_is_one():
    made, (_, filters, bias, weights, _, head) = network((7, 5, 2), small_images=True, depth=1)
    x = np.random.default_rng(1).random((4, 7, 5, 2), np.float32)
    features = tf.nn.relu(tf.nn.conv2d(x, filters, 1, "VALID")).numpy().reshape(4, -1)
    np.testing.assert_allclose(made(x), np.maximum(features @ weights + bias, 0) @ head, atol=1e-6)


@pytest.mark.parametrize("limit, moved", [(0, 0.1 * 40 / 41), (4, 0.1 * 4 / 5)])
def test_adams_epsilon_and_the_limit_on_gradients(limit, moved):
    settings = agents.Settings(learning_rate=0.1, adam_epsilon=0.001**0.5, max_gradient_norm=limit)
    x = tf.Variable(0.0)
    agents.Optimizer([x], settings).apply([tf.constant(40.0)], 0.0)
    np.testing.assert_allclose(x, -moved, 1e-4)


def test_a_gaussian_starts_at_its_initial_std():
    space, settings = spaces.Box(-1, 1, (2,)), agents.PPO.settings_class(initial_std=0.5, width=2)
    agent = agents.PPO(space, space, settings, np.random.default_rng(0))
    _, entropy = agent.actor.assess(tf.zeros([1, 2]), tf.zeros([1, 2]))
    np.testing.assert_allclose(entropy, [np.log(2 * np.pi * np.e * 0.25)], 1e-6)


@dataclasses.dataclass(frozen=True)
class Overridden(agents.PPOSettings):
    hidden_activation: str = "silu"
    adam_epsilon: float = 1e-2
    target_kl: float = agents.setting(1e-12, "of my own")


@pytest.mark.deep
def test_an_override_in_a_subclass_acts_as_that_value_given_by_name():
    learned = []
    given = dict(hidden_activation="silu", adam_epsilon=1e-2, target_kl=1e-12)
    for kind, options in (Overridden, {}), (agents.PPOSettings, given):
        rng = np.random.default_rng(0)
        envs = serial(lambda: make_env("Pendulum-v1"), 1, rng)
        settings = kind(width=2, depth=1, unroll=4, epochs=9, xla=False, **options)
        agent = agents.PPO(envs.observation_space, envs.action_space, settings, rng)
        agent.make_loop(envs, rng).advance(0, 0.5)
        learned.append({name: x.numpy() for name, x in agent.variables.items()})
    np.testing.assert_equal(*learned)
    assert learned[0]["optimizer.step"] < 9


def test_a_new_default_keeps_the_settings_meaning_and_range():
    assert Overridden.describe()["adam_epsilon"] == agents.Settings.describe()["adam_epsilon"]
    with pytest.raises(agents.RunError, match="must be one of"):
        Overridden(hidden_activation="gelu")
