"""A user's network trains as its own library would train it, or is refused."""

import keras
import numpy as np
import pytest
import sonnet as snt
import tensorflow as tf
from gymnasium import spaces

from rlops import agents
from tests.agents.fakes import short_run

pytestmark = pytest.mark.usefixtures("no_export")

VECTOR, X = spaces.Box(-1, 1, (4,)), tf.constant([[1.0, -2, 3, 0.5]])


def network_of(make):
    settings = agents.Settings(learning_rate=1, final_learning_rate_scale=1).with_network(make)
    return agents.Network(VECTOR, [2], settings, np.random.default_rng(0)), settings


@pytest.mark.parametrize("wrap", [lambda layer: layer, lambda layer: snt.Sequential([layer])])
def test_a_regulariser_adds_its_gradient(wrap):
    layer = keras.layers.Dense(3, kernel_regularizer=keras.regularizers.L2(0.25))
    network, _ = network_of(lambda _: wrap(layer))
    gradients = []
    for training in False, True:
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(network(X, training=training))
        gradients.append(tape.gradient(loss, layer.kernel))
    np.testing.assert_allclose(gradients[1] - gradients[0], 0.5 * layer.kernel, atol=1e-6)


@pytest.mark.deep
@pytest.mark.parametrize("agent", ["dqn", "ppo", "recurrent_ppo"])
def test_a_regulariser_acts_in_every_network_that_learns(tmp_path, agent):
    def network(space):
        return keras.layers.Dense(
            3, kernel_initializer="ones", kernel_regularizer=keras.regularizers.L1(1e4)
        )

    settings = {"xla": agent == "dqn", "max_gradient_norm": 0}
    run = short_run(tmp_path, agent, "CartPole-v1", settings, network=network, eval_episodes=0)
    kernels = [x.numpy() for x in run.agent.optimizer.parameters if x.shape == (4, 3)]
    assert np.max(kernels) < 1 and np.ptp(kernels) < 1e-5


@pytest.mark.parametrize("kind", [None, keras.optimizers.Adafactor, keras.optimizers.Muon])
def test_any_optimiser_moves_every_variable_and_keeps_a_constraint(kind):
    layer = keras.layers.Dense(3, kernel_constraint=keras.constraints.NonNeg())
    network, settings = network_of(lambda _: layer)
    variables = network.trainable_variables
    before, gradients = [x.numpy() for x in variables], [tf.ones_like(x) for x in variables]
    assert before[0].min() < 0
    if kind is None:
        agents.Optimizer(variables, settings).apply(gradients, 0.0)
    else:
        kind(0.1).apply(gradients, variables)
    assert np.min(layer.kernel) >= 0
    assert all(np.any(x != old) for x, old in zip(variables, before, strict=True))


@pytest.mark.deep
@pytest.mark.parametrize("agent", ["ppo", "recurrent_ppo"])
def test_dropout_and_batch_normalisation_leave_the_ratio_at_1(tmp_path, agent):
    def network(space):
        layers = [
            keras.layers.Dense(64),
            keras.layers.BatchNormalization(),
            keras.layers.Dropout(0.5),
        ]
        return keras.Sequential([keras.Input(space.shape), *layers, keras.layers.Rescaling(100)])

    settings = {"learning_rate": 0, "normalize_observations": False}
    run = short_run(tmp_path, agent, "CartPole-v1", settings, network=network, eval_episodes=0)
    assert all(row["clip_fraction"] == 0 and row["approx_kl"] < 1e-6 for row in run.history)
    assert any(x.numpy().any() for x in run.agent.actor.variables if "moving_mean" in x.name)


def test_an_adapted_normalisation_is_restored_and_copied(tmp_path):
    rng = np.random.default_rng(0)

    def network(space):
        layer = keras.layers.Normalization()
        layer.adapt(rng.normal(5, 3, (4, 4)))  # Other data at each call.
        return keras.Sequential([keras.Input(space.shape), layer])

    run = short_run(tmp_path, "dqn", "CartPole-v1", network=network, steps=16)
    np.testing.assert_allclose(run.agent.target_network(X), run.agent.network(X), 1e-6)
    loaded = agents.load_run(tmp_path, network=network)
    np.testing.assert_allclose(loaded.policy.q_values(X), run.policy.q_values(X), 1e-6)


def test_sonnets_batch_normalisation_starts_as_the_identity():
    network, _ = network_of(lambda _: snt.BatchNorm(True, True))
    np.testing.assert_allclose(network(X), X @ network.output.w, 1e-4)


@pytest.mark.parametrize(
    ("dtype", "message"),
    [("mixed_float16", "loss scaling"), ("float64", "is float64"), ("bfloat16", "is bfloat16")],
)
def test_a_precision_that_would_not_train_right_is_refused(tmp_path, dtype, message):
    with pytest.raises(agents.RunError, match=message):
        short_run(
            tmp_path / "run",
            "dqn",
            "CartPole-v1",
            network=lambda _: keras.layers.Dense(2, dtype=dtype),
        )
    assert not list(tmp_path.iterdir())


def test_a_keras_model_that_an_agent_holds_itself(tmp_path):
    layer = keras.layers.Dense(3, kernel_constraint=keras.constraints.NonNeg())
    layer(X)
    optimizer = agents.Optimizer([layer], agents.Settings(learning_rate=1))
    optimizer.apply([tf.ones_like(x) for x in optimizer.parameters], 0.0)
    assert np.min(layer.kernel) == 0

    class InHalves(agents.DQN):
        def __init__(self, *args):
            super().__init__(*args)
            self.more = keras.layers.Dense(2, dtype="mixed_float16")

    with pytest.raises(agents.RunError, match="loss scaling"):
        short_run(tmp_path, InHalves, "CartPole-v1")


def test_mixed_bfloat16_trains(tmp_path):
    def network(space):
        return keras.layers.Dense(2, kernel_initializer="ones", dtype="mixed_bfloat16")

    run = short_run(tmp_path, "dqn", "CartPole-v1", network=network, eval_episodes=0)
    assert np.all(run.agent.network.features.model.kernel != 1)
