"""Datasets, and calls from inside a `tf.function`."""

import pickle
import subprocess
import sys
import threading
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

from rlops.replay import ExperienceReplay, QValueBuffer, RateLimit, ReplayBuffer, Sequences


def filled(count=4, **options):
    buffer = ReplayBuffer(8, priority_exponent=1, seed=0, **options)
    for t in range(count):
        buffer.add({"x": np.full(3, t, np.uint8)}, t, t, {"x": np.full(3, t + 1, np.uint8)}, False)
    return buffer


def shares(buffer):
    return np.bincount(buffer.sample(1000).keys, minlength=len(buffer)) / 1000


def test_shapes_and_types_are_static():
    spec = filled().as_dataset(5).element_spec
    assert spec.observation == {"x": tf.TensorSpec([5, 3], tf.uint8)}
    assert (spec.keys, spec.weights) == (tf.TensorSpec([5], tf.int64), tf.TensorSpec([5]))
    spec = filled().as_dataset(5, sequence_length=2, burn_in=1).element_spec
    assert (spec.mask, spec.keys.shape) == (tf.TensorSpec([3, 5], tf.bool), [5])


def test_without_prefetching_it_draws_what_sample_would_and_sees_changes():
    buffer, twin, beta = filled(), filled(), tf.Variable(0.25)
    batches = iter(buffer.as_dataset(6, n_step=2, importance_exponent=beta, prefetch=0))
    for value in 0.25, 0.5, 1.0:
        beta.assign(value)
        for each in buffer, twin:
            each.update_priorities([0, 1], [value, 3])
        found = tf.nest.map_structure(np.array, next(batches))
        np.testing.assert_equal(found, twin.sample(6, n_step=2, importance_exponent=value))


@pytest.mark.parametrize("variable", [tf.Variable, keras.Variable])
def test_the_discount_and_n_step_follow_variables(variable):
    discount, n_step = variable(0.5), variable(1, dtype="int32")
    batches = iter(filled().as_dataset(16, discount=discount, n_step=n_step, prefetch=0))
    sequences = iter(filled().as_dataset(1, discount=discount, sequence_length=2, prefetch=0))
    for gamma, steps, reward in (0.5, 1, 1), (0.25, 3, 1 + 2 / 4 + 3 / 16):
        discount.assign(gamma), n_step.assign(steps)
        batch = next(batches)
        row = batch.keys.numpy().tolist().index(1)
        assert (batch.reward[row], batch.discount[row]) == (reward, gamma**steps)
        assert next(sequences).discount.numpy().tolist() == [[gamma], [gamma]]
    with pytest.raises(TypeError, match="cannot follow a variable"):
        filled().as_dataset(1, sequence_length=n_step)


def test_sequences_from_a_dataset_are_ordinary_sequences():
    dataset = filled().as_dataset(3, sequence_length=2)
    batch = next(iter(dataset))
    assert type(pickle.loads(pickle.dumps(batch))) is Sequences
    total = tf.function(lambda x: tf.reduce_sum(x.reward), input_signature=[dataset.element_spec])
    assert total(Sequences(*batch)) == total(batch) == np.sum(batch.reward)
    batch_first = dataset.map(lambda x: x._replace(mask=tf.transpose(x.mask)))
    assert next(iter(batch_first)).mask.shape == (3, 2)


@pytest.mark.deep
def test_datasets_under_a_strategy():
    """In a process of its own, because devices can only be split before TensorFlow's first op."""
    command = [sys.executable, "-m", "tests.replay.mirrored"]
    subprocess.run(command, cwd=Path(__file__).parents[2], check=True, timeout=600)


def test_a_function_that_consumes_it_updates_priorities_on_every_call():
    buffer = filled()
    batches = iter(buffer.as_dataset(64, prefetch=0))

    @tf.function
    def learn(scale):
        for _ in tf.range(2):
            batch = next(batches)
            buffer.update_priorities(batch.keys, 1 + scale * batch.reward)

    learn(tf.constant(1.0))
    np.testing.assert_allclose(shares(buffer), [0.1, 0.2, 0.3, 0.4], atol=2e-3)
    learn(tf.constant(0.0))
    np.testing.assert_allclose(shares(buffer), 0.25, atol=2e-3)
    with pytest.raises(tf.errors.InvalidArgumentError, match="priorities must be finite"):
        learn(tf.constant(np.nan))


@pytest.mark.parametrize("wrap", [lambda f: f, tf.function])
def test_sequences_take_the_mix_of_maximum_and_mean(wrap):
    buffer = filled(2)
    errors, mask = tf.constant([[-10.0, 2.0], [0.0, np.nan]]), tf.constant([[1, 1], [1, 0]]) > 0
    wrap(lambda e, m: buffer.update_sequence_priorities([0, 1], e, mask=m))(errors, mask)
    np.testing.assert_allclose(shares(buffer), np.array([9.5, 2]) / 11.5, atol=2e-3)
    wrap(lambda: buffer.update_sequence_priorities([0, 1], [[4, 1], [0, 1]], max_weight=0.5))()
    np.testing.assert_allclose(shares(buffer), [0.75, 0.25], atol=2e-3)


@pytest.mark.parametrize(
    ("call", "cure"),
    [
        (lambda b: b.sample(3).reward, "as_dataset"),
        (lambda b: b.sample_sequences(3, 2).reward, "as_dataset"),
        (lambda b: b.get([0]).reward, "as_dataset"),
        (lambda b: b.add(0, 0, 0, 0, False, q_values=[0]), "outside"),
        (lambda b: b.add_batch([0], [0], [0], [0], [0], q_values=[[0]]), "outside"),
        (lambda b: b.add(tf.zeros([]), 0, 0, 0, False, q_values=tf.zeros([1])), "outside"),
        (lambda b: ReplayBuffer(1).add(0, 0, 0, 0, False), "outside"),
        (lambda b: ReplayBuffer(1).add_batch([0], [0], [0], [0], [0]), "outside"),
        (lambda b: b.keys(), "as an argument"),
        (lambda b: len(b), "as an argument"),
        (lambda b: b.q_values, "as an argument"),
        (lambda b: b.end_episodes(), "outside"),
        (lambda b: b.clear(), "outside"),
        (lambda b: b.close(), "outside"),
        (lambda b: b.state(), "outside"),
    ],
)
def test_a_call_that_tracing_would_freeze_is_refused(call, cure):
    buffer = QValueBuffer(8)
    for _ in range(2):
        buffer.add(0, 0, 0, 0, False, q_values=[0])
    with pytest.raises(RuntimeError, match=f"inside a tf.function.*{cure}"):
        tf.function(lambda: call(buffer), autograph=False)()
    assert len(buffer) == 2


def test_adding_through_numpy_function_stores_every_step():
    buffer = ReplayBuffer(10)
    add = tf.function(lambda t: tf.numpy_function(buffer.add, [t, 0, 1.0, t + 1, False], tf.int64))
    for t in tf.range(10):
        add(t)
    assert buffer.get([0], n_step=10, discount=1).reward == 10


def test_a_call_that_cannot_be_traced_names_the_cure():
    replay = ExperienceReplay(tf.identity, None, 2)
    replay.remember([0, 0], 0, 0, [0, 0], False)
    with pytest.raises(RuntimeError, match=r"get_batch .* tf\.function"):
        tf.function(replay.get_batch, autograph=False)()
    with pytest.raises(RuntimeError, match="Call it outside"):
        tf.function(QValueBuffer(4).update_all_q_values, autograph=False)()


def test_it_waits_for_actors_and_ends_when_the_buffer_closes():
    buffer = ReplayBuffer(8, rate_limit=RateLimit(3, samples_per_insert=2, timeout=60))
    actor = threading.Thread(target=lambda: [buffer.add(t, 0, 0, 0, 0) for t in range(20)])
    actor.start()
    count = 0
    for count, batch in enumerate(buffer.as_dataset(2), 1):
        assert (batch.observation.numpy() == batch.keys.numpy()).all()
        if count == 18:  # The last that 20 inserts allow: 2·(20 − 3) ≥ 2·17.
            buffer.close()
    actor.join()
    assert count == 18


def test_a_timeout_reaches_the_consumer():
    batches = iter(filled(1, rate_limit=RateLimit(2, timeout=0.08)).as_dataset(1))
    with pytest.raises(tf.errors.UnknownError, match=r"TimeoutError: Waited 0\.08 s to sample"):
        next(batches)


@pytest.mark.deep
def test_a_program_ends_while_its_dataset_waits_for_actors():
    program = """
from rlops.replay import RateLimit, ReplayBuffer
buffer = ReplayBuffer(8, rate_limit=RateLimit(1, samples_per_insert=1))
buffer.add(0, 0, 0, 0, False)
for _ in buffer.as_dataset(1):
    break
buffer.add(0, 0, 0, 0, False)
kept = iter(buffer.as_dataset(1))
next(kept)
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=200)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda b: ReplayBuffer(4).as_dataset(1), "is empty"),
        (lambda b: b.as_dataset(0), "batch_size must be an integer"),
        (lambda b: b.as_dataset(1, importance_exponent=2), "importance_exponent must be in"),
        (lambda b: b.as_dataset(1, burn_in=2), "need a sequence_length"),
        (lambda b: b.as_dataset(1, n_step=2, sequence_length=2), "give n_step to the loss"),
        (lambda b: b.as_dataset(1, prefetch=-1), "prefetch must be a whole number of at least 0"),
        (lambda b: b.sample_sequences(1, 2, burn_in=-1), "burn_in must be a whole number"),
        (
            lambda b: b.update_sequence_priorities([0, 1], [1, 2]),
            r"errors must have shape \[T, B\]",
        ),
        (lambda b: b.update_sequence_priorities([0], [[np.nan]]), "errors must be finite"),
        (lambda b: b.update_sequence_priorities([0], [[1]], mask=[1]), "mask must have shape"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call(filled())


def test_big_endian_arrays_keep_their_values():
    buffer, values = ReplayBuffer(4), np.array([1.5, 2], ">f4")
    buffer.add(values, 0, 0, values, False)
    assert next(iter(buffer.as_dataset(1))).observation.numpy().tolist() == [[1.5, 2]]


def test_a_buffer_refilled_with_other_fields_is_not_read_under_the_old_names():
    batches = iter((buffer := filled()).as_dataset(1, prefetch=0))
    buffer.clear()
    buffer.add({"y": np.zeros(3, np.uint8)}, 0, 0, {"y": np.zeros(3, np.uint8)}, False)
    with pytest.raises(tf.errors.InvalidArgumentError, match="same nested structure"):
        next(batches)
