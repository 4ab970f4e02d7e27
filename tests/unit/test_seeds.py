"""A seed means the same draws in every mode, and no seed means new ones that set_seed repeats."""

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

import rlops
from rlops._core.maths import random


def action(seed=None):
    return rlops.td3_target_action([[0.0]], -1.0, 1.0, noise_clip=9.0, seed=seed)[0, 0]


def traced(function=action, **options):
    return tf.function(lambda *unused: function(), autograph=False, **options)


@pytest.fixture(autouse=True)
def _global_seed():
    tf.random.set_seed(0)
    yield
    tf.random.set_seed(None)


@pytest.mark.deep
@pytest.mark.parametrize("jit_compile", [False, True])
def test_calls_traces_and_functions_differ_and_set_seed_repeats_them(jit_compile):
    def draws():
        tf.random.set_seed(0)
        one, other = (traced(jit_compile=jit_compile) for _ in range(2))
        return [float(x) for x in (one(), one(), one("another trace"), other())]

    first = draws()
    assert len(set(first)) == 4
    assert draws() == first
    tf.random.set_seed(1)
    assert float(traced(jit_compile=jit_compile)()) not in first


def test_each_turn_of_a_compiled_loop_draws_anew():
    def turns():
        return tf.map_fn(lambda _: action(), tf.zeros([3]))

    assert len(set(traced(turns, jit_compile=True)().numpy())) == 3


def test_a_compiled_function_that_draws_can_be_saved(tmp_path):
    module = tf.Module()
    module.act = tf.function(lambda: action(), [], jit_compile=True, autograph=False)
    module.act()
    tf.saved_model.save(module, str(tmp_path))
    loaded = tf.saved_model.load(str(tmp_path))
    assert float(loaded.act()) != float(loaded.act())


def test_a_seed_gives_the_same_action_under_xla():
    for run in (lambda: action([1, 2]), traced(lambda: action([1, 2]), jit_compile=True)):
        assert_allclose(run(), 0.1088, atol=5e-5)


def test_every_kind_of_draw_is_the_same_under_xla():
    def draws():
        floats = [
            draw(shape, 7, dtype)
            for draw in (random.uniform, random.normal)
            for dtype in (tf.float32, tf.float64)
            for shape in ([], [33, 3])
        ]
        uniform = np.full((50, 4), 0.25)
        return [
            *floats,
            rlops.categorical_sample(uniform, seed=7),
            rlops.multi_discrete_sample(uniform, [2, 2], seed=7),
            rlops.sample_start_indices(5, 3, 20, seed=7),
        ]

    for compiled, eager in zip(traced(draws, jit_compile=True)(), draws(), strict=True):
        assert_allclose(compiled, eager, atol=1e-5)
