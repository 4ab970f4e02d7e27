"""A SavedModel that holds a loss: its values, its gradient, and where it loads."""

import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

import rlops
from tests.backends import needs_native
from tests.integration import learner
from tests.integration.learner import BATCH, assert_expected

SPECS = {k: tf.TensorSpec([None, None, *v.shape[2:]], v.dtype) for k, v in BATCH.items()}


def save(directory):
    module = tf.Module()
    module.weights = tf.Variable(learner.WEIGHTS)
    module.losses = tf.function(
        lambda batch: learner.losses(batch["observations"] @ module.weights, batch), [SPECS]
    )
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


def test_a_loss_saved_with_the_graph_backend_compiles_with_xla(tmp_path):
    with rlops.backend("graph"):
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

graph, native, batch, output = sys.argv[1:]
loaded = tf.saved_model.load(graph)
np.save(output, loaded.losses(dict(np.load(batch))))
try:
    tf.saved_model.load(native)
except Exception as error:
    print(error)
assert "rlops" not in sys.modules
"""


@needs_native
@pytest.mark.slow
def test_only_the_graph_backend_loads_without_rlops(tmp_path):
    paths = []
    for name in ("graph", "native"):
        with rlops.backend(name):
            paths.append(save(tmp_path / name))
    np.savez(tmp_path / "batch.npz", **BATCH)
    command = [sys.executable, "-c", WITHOUT_RLOPS, *paths, "batch.npz", "losses.npy"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    assert_expected(np.load(tmp_path / "losses.npy"))
    assert "Op type not registered 'Rlops" in done.stdout
