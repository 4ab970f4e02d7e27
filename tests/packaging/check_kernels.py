"""Runs the installed rlops's kernels beside this TensorFlow: eagerly, under XLA and in training."""

import tempfile

import numpy as np
import tensorflow as tf

import rlops
from rlops.cli import main


def square_and_slope(z: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """z² and 2z, since the projection of a point keeps its mean."""
    with tf.GradientTape() as tape:
        tape.watch(z)
        mass = rlops.l2_project(z, tf.ones_like(z), [0.0, 1.0, 2.0])
        square = tf.square(mass[:, 1:2] + 2 * mass[:, 2:])
    return square, tape.gradient(square, z)


def visits(logits: tf.Tensor) -> tf.Tensor:
    """Of a search in which action 1 pays 1 and ends the game. Its kernel updates trees in place."""

    def model(action: tf.Tensor, state: tf.Tensor) -> tuple[rlops.RecurrentFnOutput, tf.Tensor]:
        return rlops.RecurrentFnOutput(action, [0.0], logits, [0.0]), state

    root = rlops.RootFnOutput(logits, [0.0], logits)
    return rlops.muzero_policy(root, model, 8, dirichlet_fraction=0, seed=0).visit_counts


assert "site-packages" in rlops.__file__
assert main(["doctor"]) == 0

z = tf.constant([[0.25], [1.5]])
compiled = tf.function(square_and_slope, jit_compile=True)
# This backend raises an error where the default one would fall back on stock ops.
with rlops.backend("native"):
    for function in (square_and_slope, compiled):
        np.testing.assert_allclose(function(z), [[[0.0625], [2.25]], [[0.5], [3.0]]], rtol=1e-6)
    hlo = compiled.experimental_get_compiler_ir(z)("optimized_hlo")
    for op in ("RlopsProject", "RlopsProjectGrad"):
        assert f'custom_call_target="{op}"' in hlo
    for xla in False, True:
        counts = tf.function(visits, jit_compile=xla)(tf.zeros([1, 2]))
        np.testing.assert_array_equal(counts, [[1, 7]])

    with tempfile.TemporaryDirectory() as out:
        command = ["train", "--agent", "c51", "--env", "CartPole-v1", "--steps", "1500"]
        assert main([*command, "--out", out]) == 0
