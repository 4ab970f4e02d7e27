"""Precision and state of the transforms, histograms, moments and PopArt."""

import decimal

import numpy as np
import pytest
import scipy.stats
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import rlops

MAGNITUDES = np.float32(10.0 ** np.arange(-30, 31, 3))
VALUES = np.concatenate([-MAGNITUDES, MAGNITUDES])


def exact_hyperbolic(x):
    with decimal.localcontext() as context:
        context.prec = 80
        size = abs(decimal.Decimal(float(x)))
        return np.sign(x) * float((size + 1).sqrt() - 1 + size / 1000)


@pytest.mark.parametrize("jit_compile", [False, True])
def test_transforms_keep_float32_precision_at_every_magnitude(jit_compile):
    def run(function, x):
        return tf.function(lambda y: function(y), jit_compile=jit_compile)(tf.cast(x, tf.float32))

    squashed = np.array([exact_hyperbolic(x) for x in VALUES])
    assert_allclose(run(rlops.signed_hyperbolic, VALUES), squashed, 1e-6)
    assert_allclose(run(rlops.signed_parabolic, squashed), VALUES, 1e-6)
    logs = np.float32(np.sign(VALUES) * np.log1p(abs(VALUES.astype(float))))
    assert_allclose(run(rlops.signed_logp1, VALUES), logs, 1e-6)
    grown = np.sign(logs) * np.expm1(abs(logs.astype(float)))
    assert_allclose(run(rlops.signed_expm1, logs), grown, 1e-6)


@pytest.mark.parametrize(
    ("function", "slope"),
    [
        (rlops.signed_hyperbolic, 0.501),
        (rlops.signed_parabolic, 1 / 0.501),
        (rlops.signed_logp1, 1),
        (rlops.signed_expm1, 1),
        (lambda x: rlops.power(x, 0.5), 1),
    ],
)
def test_transforms_at_zero_and_infinity(function, slope):
    x = tf.constant(0.0)
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = function(x)
    assert y == 0
    assert_allclose(tape.gradient(y, x), slope, 1e-6)
    assert_array_equal(function([-np.inf, np.inf]), [-np.inf, np.inf])


def test_compose_tx_undoes_in_reverse_order():
    add = rlops.TxPair(lambda x: x + 1, lambda x: x - 1)
    double = rlops.TxPair(lambda x: 2 * x, lambda x: x / 2)
    pair = rlops.compose_tx(add, double)
    assert (pair.apply(3), pair.apply_inv(8)) == (8, 3)


def test_two_hot_round_trip_on_a_wide_symmetric_support(backend):
    half = np.expm1(np.linspace(0, 20, 128))
    support, x = np.concatenate([-half[:0:-1], half]), np.float32([-1e6, -0.3, 0, 7, 1e8])
    assert_allclose(rlops.from_two_hot(rlops.two_hot(x, support), support), x, 1e-6)
    assert rlops.from_two_hot(tf.fill([255], 1 / 255), support) == 0


def test_hl_gauss_is_a_truncated_normal_in_its_tails_too():
    edges, x = np.linspace(-5, 5, 21), np.float32([-12, -5.5, 0.3, 5, 11])
    normal = scipy.stats.norm(x[:, None].astype(float), 0.4)
    mass = np.where(edges[1:] < x[:, None], np.diff(normal.cdf(edges)), -np.diff(normal.sf(edges)))
    probs = rlops.hl_gauss(x, edges, 0.4)
    assert_allclose(probs, mass / mass.sum(1, keepdims=True), 3e-5, 1e-37)
    assert_allclose(rlops.from_hl_gauss(probs[2], edges), 0.3, 1e-4)


def test_hl_gauss_far_outside():
    x = tf.constant([-np.inf, -1e30, 1e3])
    with tf.GradientTape() as tape:
        tape.watch(x)
        probs = rlops.hl_gauss(x, [0, 1, 2], 0.75)
        last = probs[:, 1]
    assert_allclose(probs, [[1, 0], [1, 0], [0, 1]], atol=1e-7)
    assert_array_equal(tape.gradient(last, x), 0)


@pytest.mark.parametrize("edges", [[2.0, 1.0], [0.0, 0.0, 1.0], [1.0]])
def test_bad_bin_edges(edges):
    with pytest.raises(ValueError, match="bin_edges must"):
        rlops.hl_gauss(0.0, edges, 1.0)
    with pytest.raises(tf.errors.InvalidArgumentError, match="bin_edges must"):
        rlops.hl_gauss(0.0, tf.constant(edges), 1.0)


def test_a_large_mean_does_not_spoil_a_small_variance():
    x = np.float32(1e4 + np.random.default_rng(0).normal(0, 0.5, 3000))
    moments = rlops.Moments(0.0, 0.0, 1.0)
    for batch in np.split(x, [1, 1, 1000]):
        moments = rlops.update_moments(moments, batch)
    assert moments.variance.dtype is tf.float32
    assert_allclose(moments, [3000, x.mean(dtype=float), x.var(dtype=float)], 1e-3)


def test_running_moments_count_past_float32_and_skip_what_is_masked():
    normalizer = rlops.RunningMoments([2], clip=5)
    assert normalizer(np.uint8([[3, 200]])).numpy().tolist() == [[3, 5]]
    normalizer.update([[np.nan, np.inf]], [False])
    normalizer.update([[1, 2], [np.nan, 0], [3, 2]], [True, False, True])
    assert [v.numpy().tolist() for v in normalizer.moments] == [2, [2, 2], [1, 0]]
    normalizer.count.assign(2**24)
    normalizer.update(tf.ones([1, 2]))
    assert normalizer.count == 2**24 + 1
    with pytest.raises(ValueError, match="x must have shape"):
        normalizer.update([1.0, 2.0])


def test_running_moments_are_saved(tmp_path):
    normalizer = rlops.RunningMoments(decay=0.5)
    normalizer.serve = tf.function(lambda x: normalizer(x), [tf.TensorSpec([None])])
    normalizer.update([0.0, 0.0])
    normalizer.update([4.0])
    tf.saved_model.save(normalizer, str(tmp_path))
    loaded = tf.saved_model.load(str(tmp_path))
    assert_allclose(loaded.serve([2.0, 8.0]), [0, 3])


def test_popart_rescales_targets_and_keeps_values():
    rng = np.random.default_rng(0)
    head, features, tasks = (
        rlops.PopArt(3, 3, step_size=0.01),
        rng.normal(size=(6, 3)),
        [0, 1, 2] * 2,
    )
    head.w.assign(rng.normal(size=(3, 3)))
    before = head(features, tasks).unnormalized
    targets, indices = rng.normal([300, -2], [50, 0.1], (500, 2)), np.tile([0, 1], (500, 1))
    # 500 targets at a step size of 0.01 would overshoot fivefold if their steps were just added.
    tf.function(head.update)(targets, indices)
    assert_allclose(head(features, tasks).unnormalized, before, atol=1e-4)
    assert_allclose(head.shift, [*targets.mean(0), 0])
    assert_allclose(head.scale, [*targets.std(0), 1])
    assert {v.name for v in head.trainable_variables} == {head.w.name, head.b.name}


def test_popart_refuses():
    head = rlops.PopArt(3, 2)
    with pytest.raises(ValueError, match="indices must say"):
        head.update([1.0])
    with pytest.raises(ValueError, match="scale_ub must be at least scale_lb"):
        rlops.art(head.state, [1.0], [0], 0.1, 2.0, 1.0)
    head.update([np.nan], [-7], mask=[False])
    assert head.shift.numpy().tolist() == [0, 0]
