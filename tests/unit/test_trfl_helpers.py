"""The alias, trfl's shape helpers, and the small ops."""

import importlib
import sys
import types
from unittest import mock

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import rlops
from tests.reference import returns
from tests.unit.test_discrete_policies import MODES


@pytest.fixture
def without_trfl():
    with mock.patch.dict(sys.modules):
        for name in [name for name in sys.modules if name.split(".")[0] == "trfl"]:
            del sys.modules[name]
        yield


@pytest.mark.usefixtures("without_trfl")
def test_alias():
    rlops.compat.install_as_trfl()
    rlops.compat.install_as_trfl()
    import trfl.value_ops
    from trfl import vtrace_ops
    from trfl.dpg_ops import dpg

    assert (trfl, vtrace_ops, dpg) == (rlops, rlops.vtrace_ops, rlops.dpg)
    for name in rlops.compat.TRFL_MODULES:
        assert importlib.import_module(f"trfl.{name}") is getattr(rlops, name)


@pytest.mark.usefixtures("without_trfl")
def test_alias_comes_too_late():
    sys.modules["trfl"] = types.ModuleType("trfl")
    with pytest.raises(RuntimeError, match="already imported"):
        rlops.compat.install_as_trfl()


def test_best_effort_shape():
    def sizes(x, rank):
        shape = rlops.best_effort_shape(x, rank)
        return shape, [isinstance(size, int) for size in shape]

    for spec, rank, static in (([None, 3], None, [False, True]), (None, 2, [False, False])):
        traced = tf.function(lambda x, rank=rank: sizes(x, rank), [tf.TensorSpec(spec)])
        assert_array_equal(traced(tf.ones([2, 3])), [[2, 3], static])
    with pytest.raises(ValueError, match="must have rank 0"):
        rlops.best_effort_shape(tf.ones([2]), 0)
    with pytest.raises(ValueError, match="pass with_rank"):
        tf.function(rlops.best_effort_shape).get_concrete_function(tf.TensorSpec(None))


def test_shape_assertions():
    specs = [tf.TensorSpec(shape) for shape in ([None, 3], None, [2, None], [4, 3])]
    rlops.assert_rank_and_shape_compatibility(specs[:3], 2)
    for tensors, rank in ((specs, 2), (specs[:1], 1), ([], 2)):
        with pytest.raises(ValueError, match="expected tensors of one shape"):
            rlops.assert_rank_and_shape_compatibility(tensors, rank)
    with pytest.raises(ValueError, match=r"^mine: expected"):
        rlops.wrap_rank_shape_assert([specs[:3], specs], [2, 2], "mine")
    with pytest.raises(ValueError, match="got 1 expected_ranks for 2 groups"):
        rlops.wrap_rank_shape_assert([specs[:3], specs], [2], "mine")
    rlops.indexing_ops.assert_compatible_shapes(specs[0].shape, tf.TensorShape([7]))
    with pytest.raises(ValueError, match="indices must have shape"):
        rlops.indexing_ops.assert_compatible_shapes(specs[3].shape, tf.TensorShape([7]))


def test_assert_arg_bounded():
    rlops.assert_arg_bounded(1, 0, 1, "mine", "x")
    for value in (-0.1, np.nan):
        with pytest.raises(ValueError, match=r"mine: x must be in \[0, 1\]"):
            rlops.assert_arg_bounded(value, 0, 1, "mine", "x")


@pytest.mark.parametrize("dtype", [np.bool_, np.uint8, np.int64, np.float16])
def test_batched_index_keeps_the_type(dtype):
    taken = rlops.batched_index(np.array([[0, 1], [0, 1]], dtype), [1, 0], keepdims=True)
    assert_array_equal(taken.numpy(), np.array([[1], [0]], dtype), strict=True)


@pytest.mark.parametrize("mode", MODES)
def test_clip_gradient(mode):
    def gradient(x, high):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = tf.gather(rlops.clip_gradient(x, -1, high), [0, 1, 2, 3]) * [
                -5,
                0.5,
                np.inf,
                np.nan,
            ]
        return tape.gradient(y, x)

    assert_array_equal(
        MODES[mode](gradient)(tf.ones([5]), tf.constant(2.0)), [-1, 0.5, 2, np.nan, 0]
    )


def test_clipping_refuses_bounds_that_make_no_sense():
    with pytest.raises(ValueError, match="gradient_min must be at most gradient_max"):
        rlops.clip_gradient([1.0], 1, -1)
    with pytest.raises(ValueError, match="quadratic_linear_boundary must not be negative"):
        rlops.huber_loss([1.0], -1)


def test_gaussians_that_are_degenerate():
    with pytest.raises(ValueError, match="dist2_covariance_or_scale must be positive definite"):
        rlops.factorised_kl_gaussian([0, 0], np.eye(2), [0, 0], [[1, 2], [2, 1]])
    with pytest.raises(ValueError, match="dist1_covariance_or_scale must not be 0"):
        rlops.factorised_kl_gaussian([0], [0], [0], [1], both_diagonal=True)


def test_pixel_control_crops_from_either_end():
    frames = np.float32([np.zeros((3, 3)), np.arange(9).reshape(3, 3)])[:, None]
    values = tf.zeros([2, 1, 2, 1, 1])
    _, extra = rlops.pixel_control_loss(frames, [[0]], values, 1, 0, 1, (None, 2), (2, None))
    assert_array_equal(extra.pseudo_rewards, [[[[2], [5]]]])
    with pytest.raises(ValueError, match="Y taken from observations"):
        rlops.pixel_control_loss(frames, [[0]], values, 1, 0, 1)


def test_continuous_retrace_treats_each_head_alone(backend):
    rng = np.random.default_rng(0)
    log_rhos, discounts = rng.normal(size=(4, 3, 1)), rng.uniform(size=(4, 3, 1))
    rewards, q_values, values, next_values = rng.normal(size=(4, 4, 3, 2))
    inputs = (log_rhos, discounts, rewards, q_values, values, rng.normal(size=(3, 2)))
    options = dict(lambda_=rng.uniform(size=3), truncated=np.eye(4, 3, dtype=bool))
    results = rlops.retrace_from_importance_weights(*inputs, **options, next_values=next_values)
    for head in (0, -1):
        *alone, following = (x[..., head] for x in (*inputs, next_values))
        expected = returns.retrace_from_importance_weights(*alone, **options, next_values=following)
        assert_allclose(np.stack(results)[..., head], expected)
