"""A loss inside Keras, Sonnet, tf.data, XLA and a distribution strategy."""

import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
import sonnet as snt
import tensorflow as tf

import rlops
from tests.integration import learner
from tests.integration.learner import ACTIONS, BATCH, WEIGHTS, assert_expected

RATE = 0.01


class KerasLearner(keras.Model):
    def __init__(self):
        super().__init__()
        initial = keras.initializers.Constant(WEIGHTS)
        self.dense = keras.layers.Dense(ACTIONS, use_bias=False, kernel_initializer=initial)
        self.dense.build((None, learner.FEATURES))
        self.built = True

    def call(self, observations):
        return self.dense(observations)

    def train_step(self, batch):
        loss, gradients = learner.evaluate(self, self.trainable_weights, batch)
        self.optimizer.apply(gradients, self.trainable_weights)
        return {"total": tf.reduce_sum(loss)}


def check_fit(**options):
    """Two steps of SGD, on batches of 4 and 2, so that the batch size is unknown when tracing."""
    model = KerasLearner()
    model.compile(keras.optimizers.SGD(RATE), **options)
    model.fit(tf.data.Dataset.from_tensor_slices(BATCH).batch(4), shuffle=False, verbose=0)
    assert model.jit_compile == options["jit_compile"]
    weights = WEIGHTS
    for rows in (slice(4), slice(4, None)):
        weights = weights - RATE * learner.expected(weights, rows)[1]
    np.testing.assert_allclose(model.dense.kernel.numpy(), weights, 1e-5, 1e-5)


@pytest.mark.deep
def test_keras_fit(backend):
    check_fit(jit_compile=False)


@pytest.mark.deep
@pytest.mark.parametrize("steps", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_keras_fit_under_xla(steps):
    with rlops.backend("auto"):
        check_fit(jit_compile=True, steps_per_execution=steps)


def test_sonnet_with_autograph(backend):
    network = snt.Linear(ACTIONS, with_bias=False, w_init=lambda *_: tf.constant(WEIGHTS))
    network(BATCH["observations"])
    assert_expected(*tf.function(lambda batch: learner.evaluate(network, network.w, batch))(BATCH))


def test_dataset_map(backend):
    batches = tf.data.Dataset.from_tensor_slices(BATCH).batch(4)
    mapped = batches.map(
        lambda batch: learner.losses(batch["observations"] @ WEIGHTS, batch), num_parallel_calls=2
    )
    assert_expected(np.concatenate(list(mapped), 1))


def test_dataset_map_reports_a_bad_action(backend):
    batches = tf.data.Dataset.from_tensors(BATCH | dict(actions=BATCH["actions"] + 1))
    mapped = batches.map(lambda batch: learner.losses(batch["observations"] @ WEIGHTS, batch))
    with pytest.raises(tf.errors.InvalidArgumentError, match="qlambda: a_tm1 must"):
        list(mapped)


def plain_loss(batch):
    return learner.losses(batch["observations"] @ WEIGHTS, batch)


@pytest.mark.parametrize("choice", ["auto", "graph"])
def test_a_function_runs_outside_xla_and_then_inside(choice):
    batch = tf.nest.map_structure(tf.constant, BATCH)
    inner = tf.function(lambda batch: plain_loss(batch))
    with rlops.backend(choice):
        assert_expected(inner(batch))
    compiled = tf.function(lambda batch: inner(batch), jit_compile=True)
    assert_expected(compiled(batch))
    assert inner.experimental_get_tracing_count() == 1
    # The assertions of that trace are dropped, and a bad action still gives no plausible number.
    bad = tf.tensor_scatter_nd_update(batch["actions"], [[1, 2]], [ACTIONS])
    assert np.argwhere(np.isnan(compiled(batch | dict(actions=bad)))).tolist() == [[2, 1]]


@pytest.mark.deep
def test_mirrored_strategy():
    """In a process of its own, because devices can only be split before TensorFlow's first op."""
    command = [sys.executable, "-m", "tests.integration.mirrored"]
    done = subprocess.run(
        command, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stderr
