"""`ExperienceReplay`'s targets against its formula."""

import keras
import numpy as np
import pytest
import sonnet as snt
import tensorflow as tf

from rlops.replay import ExperienceReplay


def keras_model(inputs=2, outputs=3):
    return keras.Sequential([keras.Input([inputs]), keras.layers.Dense(outputs, use_bias=False)])


def sonnet_model(dtype=tf.float32):
    model = snt.Linear(3)
    model(tf.zeros([1, 2], dtype))
    return model


@pytest.mark.parametrize("double", [False, True])
@pytest.mark.parametrize(
    ("make", "dtype"),
    [
        (keras_model, "float32"),
        (sonnet_model, "float32"),
        (lambda: sonnet_model(tf.float64), "float64"),
    ],
)
def test_only_the_taken_action_moves(make, dtype, double):
    rng, model, target_model = np.random.default_rng(0), make(), make() if double else None
    replay = ExperienceReplay(model, target_model, 3, 8, 50, discount=0.7, learning_rate=0.3)
    expected = {}
    for t in range(12):
        state, successor = np.array([t, rng.normal()]), rng.normal(size=2)
        action, reward, done = rng.integers(3), rng.normal(), t % 3 == 0
        replay.remember(state, action, reward, successor, done, truncated=t % 4 == 0)
        both = tf.constant([state, successor], dtype)
        q, q_next = np.array(model(both))
        value = np.array(target_model(both))[1, q_next.argmax()] if double else q_next.max()
        q[action] = 0.7 * q[action] + 0.3 * (reward + 0.7 * (1 - done) * value)
        expected[t] = q
    inputs, targets = replay.get_batch()
    assert sorted(inputs[:, 0]) == list(range(4, 12))
    assert inputs.dtype == targets.dtype == dtype
    np.testing.assert_allclose(targets, [expected[t] for t in inputs[:, 0]], atol=1e-5)


def test_train_on_batch_learns_the_values_of_a_chain():
    model, states = keras_model(2, 2), np.eye(2)
    model.compile(keras.optimizers.SGD(2.0), "mse")
    replay = ExperienceReplay(model, None, 2, learning_rate=0.5)
    # Action 1 goes on, and pays 1 from the second state; action 0 gives up.
    for state, action, reward, done in (0, 0, 0, 1), (0, 1, 0, 0), (1, 0, 0, 1), (1, 1, 1, 1):
        replay.remember(states[state][None], action, reward, states[1][None], done)
    for _ in range(40):
        model.train_on_batch(*replay.get_batch())
    np.testing.assert_allclose(model(states), [[0, 0.9], [0, 1]], atol=1e-3)


def test_frames_stay_bytes_and_batches_hold_no_repeats():
    replay = ExperienceReplay(lambda s: tf.cast(s[:, 0], tf.float32), None, 2, 20, 15, seed=0)
    for t in range(20):
        frame = np.full((2, 2), t, np.uint8)
        replay.remember(frame, 0, 0, frame, False)
    inputs, _ = replay.get_batch()
    assert inputs.dtype == np.uint8
    assert len(set(inputs[:, 0, 0])) == 15


@pytest.mark.parametrize("target_model", [None, tf.ones_like])
@pytest.mark.parametrize(("done", "expected"), [(True, 3.0), (False, np.nan)])
def test_a_nan_successor_counts_only_where_it_is_used(target_model, done, expected):
    replay = ExperienceReplay(tf.identity, target_model, 2, learning_rate=0.5)
    replay.remember([1, 2], 1, 4, [0.5, np.nan], done)
    np.testing.assert_array_equal(replay.get_batch()[1], [[1, expected]])


def test_errors():
    replay = ExperienceReplay(sonnet_model(), None, 3)
    for action in -1, 3, 0.5, [0, 1]:
        with pytest.raises(ValueError, match="action must be one integer from 0 to 2"):
            replay.remember([0, 0], action, 0, [0, 0], False)
    replay.remember([[0, 0]], 0, 0, [[0, 0]], False)
    with pytest.raises(ValueError, match=r"model must give .* \[1, 3\]; got \[1, 1, 3\]"):
        replay.get_batch()
    replay.reset_memory()
    with pytest.raises(ValueError, match="memory is empty"):
        replay.get_batch()
    with pytest.raises(ValueError, match="learning_rate must be in"):
        ExperienceReplay(abs, None, 3, learning_rate=2)
    with pytest.raises(TypeError, match="target_model callable or None"):
        ExperienceReplay(abs, 3, 100)
