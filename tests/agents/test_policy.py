"""Policies give the action and the values behind it, for one observation or a batch."""

import gymnasium
import keras
import numpy as np
import pytest
import sonnet as snt
import tensorflow as tf

from rlops import agents

WEIGHTS = np.array([[1.0, 0.0, -1.0], [0.0, 2.0, 1.0]], np.float32)
OBSERVATIONS = np.array([[3.0, 1.0], [1.0, 1.0], [-4.0, 0.0]])
Q_VALUES = [[3, 2, -2], [1, 2, 0], [-4, 0, 4]]


def keras_network():
    network = keras.Sequential([keras.Input([2]), keras.layers.Dense(3, use_bias=False)])
    network.set_weights([WEIGHTS])
    return network


def sonnet_network():
    return snt.Linear(3, with_bias=False, w_init=lambda shape, dtype: tf.cast(WEIGHTS, dtype))


def linear(x):
    return x @ WEIGHTS


@pytest.mark.parametrize("make", [keras_network, sonnet_network, lambda: linear])
def test_one_observation_or_a_batch(make):
    policy = agents.QPolicy(make())
    action, q_values = policy.act(OBSERVATIONS)
    assert (action.numpy().tolist(), q_values.numpy().tolist()) == ([0, 1, 2], Q_VALUES)
    for one in OBSERVATIONS[1], [1, 1], tf.ones(2):
        action, q_values = policy.act(one)
        assert (action.numpy().tolist(), q_values.numpy().tolist()) == (1, Q_VALUES[1])
    assert policy.q_values(OBSERVATIONS[:1]).shape == (1, 3)
    assert policy.act(OBSERVATIONS[:0], 0.5).action.shape == (0,)


def test_one_forward_pass_gives_both():
    calls = []
    agents.QPolicy(lambda x: calls.append(x) or x).act([1.0, 2.0], 0.5, [1, 1])
    assert len(calls) == 1


def test_epsilon_greedy_frequencies_with_a_mask_and_a_tie():
    q_values = np.tile([np.nan, 3, 3, 1], (20_000, 1))
    act = agents.QPolicy(tf.identity).act
    action = act(q_values, 0.3, [False, True, True, True], seed=0).action
    frequencies = np.bincount(action) / len(action)
    assert frequencies[0] == 0
    np.testing.assert_allclose(frequencies, [0, 0.45, 0.45, 0.1], atol=0.012)
    assert set(act(q_values, 0.0, [0, 1, 1, 1]).action.numpy()) == {1}


def test_one_epsilon_and_one_mask_a_row():
    act, q_values = agents.QPolicy(tf.identity).act, np.tile([2.0, 1.0, 0.0], (200, 1))
    action = act(q_values, [0, 1] * 100, [[0, 1, 1], [1, 0, 1]] * 100, seed=0).action.numpy()
    assert (set(action[::2]), set(action[1::2])) == ({1}, {0, 2})


def test_a_seed_repeats_and_no_seed_does_not():
    def draw(seed):
        return agents.QPolicy(tf.identity).act(np.zeros((99, 4)), 1, seed=seed).action.numpy()

    for seed in 7, [7, 1]:
        np.testing.assert_array_equal(draw(seed), draw(seed))
    assert (draw(7) != draw(8)).any()
    assert (draw(None) != draw(None)).any()


@pytest.mark.parametrize(("shape", "jit"), [(None, False), ([None, 2], False), ([3, 2], True)])
def test_inside_tf_function(shape, jit):
    policy = agents.QPolicy(linear, observation_spec=tf.TensorSpec([2]))
    act = tf.function(
        lambda x: policy.act(x, 1e-9, [1, 1, 0], seed=1),
        input_signature=[tf.TensorSpec(shape)],
        jit_compile=jit,
    )
    assert act(OBSERVATIONS.astype("f4")).action.numpy().tolist() == [0, 1, 1]


def test_a_spec_tells_one_frame_from_a_batch_and_keeps_bytes():
    def normalizer(frames):
        assert frames.dtype == tf.uint8
        return tf.cast(frames, tf.float32) / 255

    space = gymnasium.spaces.Box(0, 255, (2, 2), np.uint8)
    policy = agents.QPolicy(lambda x: x[:, 0], normalizer=normalizer, observation_spec=space)
    assert policy.q_values(np.uint8([[0, 255], [0, 0]])).numpy().tolist() == [0, 1]
    with pytest.raises(ValueError, match="must be of type uint8"):
        policy.act(np.zeros((2, 2)))
    with pytest.raises(ValueError, match="must fit uint8"):
        policy.act([[0, 256], [0, 0]])


def test_categorical_and_quantile_values_are_the_means():
    logits = np.log([[0.5, 0.25, 0.25], [0.1, 0.1, 0.8]])
    policy = agents.CategoricalQPolicy(lambda x: x[..., None] * logits, [-4, 0, 2])
    action, q_values = policy.act([1.0, 1.0])
    values, probs = policy.distribution([1.0, 1.0])
    assert action == 1
    np.testing.assert_allclose(q_values, [-1.5, 1.2], 1e-6)
    np.testing.assert_allclose(probs, np.exp(logits), 1e-6)
    np.testing.assert_array_equal(values, [[-4, 0, 2]] * 2)

    policy = agents.QuantileQPolicy(lambda x: x[..., None] * [1.0, 2.0, 6.0])
    np.testing.assert_allclose(policy.act([[2.0, -1.0]]).q_values, [[6, -3]], 1e-6)
    np.testing.assert_allclose(policy.distribution([[2.0, -1.0]]).probs, np.full((1, 2, 3), 1 / 3))


def keras_critic():
    inputs = [keras.Input([2]), keras.Input([1])]
    critic = keras.Model(inputs, keras.layers.Dense(1)(keras.layers.Concatenate()(inputs)))
    critic.set_weights([np.array([[1.0], [1.0], [10.0]]), np.zeros(1)])
    return critic


@pytest.mark.parametrize(
    "make", [keras_critic, lambda: lambda s, a: s[:, 0] + s[:, 1] + 10 * a[:, 0]]
)
def test_a_continuous_actor_critic(make):
    policy = agents.ContinuousQPolicy(lambda s: -s[:, :1], make(), normalizer=lambda s: s / 2)
    action, q_value = policy.act([2.0, 4.0])
    assert (action.numpy().tolist(), q_value.numpy().tolist()) == ([-1], -7)
    assert policy.q([2.0, 4.0], [0.5]).numpy().tolist() == 8
    assert policy.q(OBSERVATIONS, np.ones((3, 1))).numpy().tolist() == [12, 11, 8]
    with pytest.raises(ValueError, match="one row for each observation"):
        policy.q(OBSERVATIONS, [[1.0]])


def test_a_value_policy():
    policy = agents.ValuePolicy(lambda s: tf.argmax(s, 1), lambda s: 2 * s[:, :1])
    assert [x.numpy().tolist() for x in policy.act([1.0, 3.0])] == [1, 2]
    assert policy.value(OBSERVATIONS).numpy().tolist() == [6, 2, -8]


def test_a_recurrent_policy_carries_its_state():
    policy = agents.RecurrentQPolicy(
        lambda x, state: (state["sum"] + x, {"sum": state["sum"] + x}),
        initial_state=lambda size: {"sum": tf.zeros([size, 2])},
    )
    _, _, state = policy.act([5.0, 0.0], policy.initial_state())
    action, q_values, state = policy.act([0.0, 3.0], state)
    assert (action, q_values.numpy().tolist(), state["sum"].shape) == (0, [5, 3], (2,))
    with pytest.raises(ValueError, match="one row for each observation"):
        policy.act(OBSERVATIONS, state)


@pytest.mark.parametrize("make", [snt.LSTM, snt.GRU, keras.layers.LSTMCell, keras.layers.GRUCell])
def test_recurrent_cores(make):
    core, x = make(3), tf.constant(OBSERVATIONS, tf.float32)
    policy = agents.RecurrentQPolicy(core)
    state = expected_state = policy.initial_state(3)
    for _ in range(2):
        _, q_values, state = policy.act(x, state)
        expected, expected_state = core(x, expected_state)
    np.testing.assert_array_equal(q_values, expected)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"observations": [1.0, 2.0, 3.0]}, r"observations must have shape \[2\]"),
        ({"observations": {"x": 1.0}}, "flatten nested"),
        ({"observations": [np.nan, 1.0]}, "NaN Q-value"),
        ({"epsilon": 3}, "epsilon"),
        ({"epsilon": [0.1, 0.1]}, "epsilon"),
        ({"legal_actions_mask": [0, 0, 0]}, "legal_actions_mask"),
        ({"legal_actions_mask": [1, 1]}, "legal_actions_mask"),
        ({"legal_actions_mask": [[1, 1, 1]]}, "legal_actions_mask"),
        ({"epsilon": 0.5, "seed": [1, 2, 3]}, "seed must have shape"),
    ],
)
def test_bad_arguments(arguments, message):
    policy = agents.QPolicy(linear, observation_spec=tf.TensorSpec([None, 2]))
    error = tf.errors.InvalidArgumentError if "NaN" in message else ValueError
    with pytest.raises(error, match=message):
        policy.act(**{"observations": OBSERVATIONS} | arguments)


def test_bad_networks():
    with pytest.raises(ValueError, match=r"output must have shape \[B, A\]; got \[3\]"):
        agents.QPolicy(lambda x: x[:, 0]).act(OBSERVATIONS)
    with pytest.raises(ValueError, match=r"support must have shape \[K\] = \[1\]"):
        agents.CategoricalQPolicy(lambda x: x[..., None], [0, 1]).act(OBSERVATIONS)
    with pytest.raises(ValueError, match="pass initial_state"):
        agents.RecurrentQPolicy(linear)
