"""A SavedModel that holds a loss: its values, its gradient, and where it loads."""

import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf

import rlops
from tests.backends import needs_native
from tests.integration import learner
from tests.integration.learner import BATCH, assert_expected

pytestmark = pytest.mark.deep

SPECS = {k: tf.TensorSpec([None, None, *v.shape[2:]], v.dtype) for k, v in BATCH.items()}


def save(directory, traced=False):
    module = tf.Module()
    module.weights = tf.Variable(learner.WEIGHTS)
    module.losses = tf.function(
        lambda batch: learner.losses(batch["observations"] @ module.weights, batch), [SPECS]
    )
    if traced:  # Saving traces a tf.function again, but not a concrete one.
        module.losses = module.losses.get_concrete_function()
    tf.saved_model.save(module, str(directory))
    return str(directory)


def test_the_loaded_loss_keeps_its_values_gradient_and_checks(backend, tmp_path):
    loaded = tf.saved_model.load(save(tmp_path))
    with tf.GradientTape() as tape:
        losses = loaded.losses(BATCH)
    assert_expected(losses, tape.gradient(losses, loaded.weights))
    with pytest.raises(tf.errors.InvalidArgumentError, match="qlambda: a_tm1 must"):
        loaded.losses(BATCH | dict(actions=BATCH["actions"] + 1))
    with pytest.raises(tf.errors.InvalidArgumentError, match="qlambda: r_t must have shape"):
        loaded.losses(BATCH | dict(rewards=BATCH["rewards"][:1]))


def test_a_saved_loss_compiles_with_xla(tmp_path):
    with rlops.backend("auto"):
        loaded = tf.saved_model.load(save(tmp_path))
    assert_expected(tf.function(lambda batch: loaded.losses(batch), jit_compile=True)(BATCH))


@pytest.mark.parametrize("shape", [[3, 1], [None, None]], ids=["known", "unknown"])
def test_a_loaded_return_differentiates_by_its_discount(backend, shape, tmp_path):
    module = tf.Module()
    module.returns = tf.function(
        lambda r, g: rlops.discounted_returns(r, g + 0 * r, 0.0, stop_target_gradients=False),
        [tf.TensorSpec(shape), tf.TensorSpec([])],
    )
    tf.saved_model.save(module, str(tmp_path))
    loaded, gamma = tf.saved_model.load(str(tmp_path)), tf.constant(0.5)
    with tf.GradientTape() as tape:
        tape.watch(gamma)
        first = loaded.returns([[1.0], [2.0], [4.0]], gamma)[0, 0]
    assert float(first) == 1 + 2 * 0.5 + 4 * 0.5**2
    assert float(tape.gradient(first, gamma)) == 2 + 2 * 4 * 0.5


WITHOUT_RLOPS = """
import sys
import numpy as np
import tensorflow as tf

batch, results = dict(np.load("batch.npz")), {}
for name in ("function", "concrete"):
    loaded = tf.saved_model.load(name)
    with tf.GradientTape() as tape:
        results[name] = loaded.losses(batch)
    results[f"{name}_gradient"] = tape.gradient(results[name], loaded.weights)
results["action"] = tf.saved_model.load("policy").serve(tf.ones([3, 1]))
np.savez("results.npz", **results)
try:
    tf.saved_model.load("native")
except Exception as error:
    print(error)
assert "rlops" not in sys.modules
"""


class Policy(keras.layers.Layer):
    def call(self, mean):
        return rlops.squashed_gaussian_sample(mean, tf.fill(tf.shape(mean), -20.0), seed=0).action


@needs_native
def test_only_the_native_backend_needs_rlops_to_load(tmp_path):
    with rlops.backend("native"):
        save(tmp_path / "native")
    with rlops.backend("auto"):
        save(tmp_path / "function")
        save(tmp_path / "concrete", traced=True)
        model = keras.Sequential([keras.Input([1]), Policy()])
        model.predict(np.ones([3, 1]), verbose=0)
        model.export(str(tmp_path / "policy"))
    np.savez(tmp_path / "batch.npz", **BATCH)
    command = [sys.executable, "-c", WITHOUT_RLOPS]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    with np.load(tmp_path / "results.npz") as results:
        for name in ("function", "concrete"):
            assert_expected(results[name], results[f"{name}_gradient"])
        np.testing.assert_allclose(results["action"], np.full([3, 1], np.tanh(1)), 1e-6)
    assert "Op type not registered 'Rlops" in done.stdout
