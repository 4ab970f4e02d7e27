"""Entries far from the rest, or all but equal to it, give the right result on every backend."""

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import rlops
from tests.unit.test_discrete_policies import MODES

pytestmark = pytest.mark.usefixtures("backend")


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("value", [3, -1e4, 1e12])
def test_values_one_rounding_apart_have_no_standard_scores(value, dtype):
    x = np.array([value, np.nextafter(dtype(value), dtype(np.inf)), value, value], dtype)
    assert not np.any(rlops.normalize_advantages(x))
    assert not np.any(rlops.normalize_advantages(x.reshape(2, 2), [[1, 1], [1, 0]], epsilon=0))
    assert not np.any(rlops.reinforce_plus_plus_advantages(x[None]))
    moments = rlops.RunningMoments()
    moments.update(x)
    assert not np.any(moments(x))


def test_a_small_spread_that_is_no_rounding_is_still_standardised():
    x = np.float32([3, 3.001])
    assert_allclose(rlops.normalize_advantages(x), [-1, 1], 1e-3)
    assert_allclose(
        rlops.standardize(x, rlops.Moments(2, 3.0005, 0.0005**2), epsilon=1e-20), [-1, 1], 1e-3
    )
    assert_allclose(rlops.standardize([4.0], rlops.Moments(2, 3.0, 0.0)), [1e4], 1e-6)


def test_a_large_mean_does_not_spoil_the_scale_of_a_float32_popart():
    state = rlops.PopArtState([0.0], [1.0], [1.0])
    for step_size in (0.5, *[0.01] * 30):
        state = rlops.art(state, [9999.5, 10000.5], [0, 0], step_size, 1e-4, 1e6)
    assert_allclose(state, [[1e4], [0.5], [1e8]], 1e-6)


@pytest.mark.parametrize("kappa", [0.0, 1.0])
@pytest.mark.parametrize("outliers", [[1e18], [-1e18], [-1e18, 1e18], [-1e9]])
def test_quantile_regression_with_outlying_targets(outliers, kappa):
    quantiles, taus = np.float32([-0.75, 0.25, 1.5]), np.float32([0.2, 0.5, 0.9])
    targets = np.float32([0.5, -1, *outliers, 2, 0.125])
    loss, slopes = 0, np.zeros(3)
    for i, (q, tau) in enumerate(zip(quantiles, taus, strict=True)):
        for error in np.float64(targets) - q:
            weight = abs(tau - (error < 0)) / len(targets)
            loss += weight * (error**2 / 2 if abs(error) < kappa else abs(error) - kappa / 2)
            slopes[i] -= weight * (error if abs(error) < kappa else np.sign(error))

    given = tf.Variable(quantiles[None])
    with tf.GradientTape() as tape:
        result = rlops.quantile_regression_loss(given, taus, targets[None], kappa).loss
    assert_allclose(result, [loss], 1e-6)
    assert_allclose(tape.gradient(result, given), [slopes], atol=1e-6)


@pytest.mark.parametrize("count", [3, 7, 51])  # Some do not fill the kernels' vectors.
@pytest.mark.parametrize(
    ("far", "masses", "target"),
    [
        (np.inf, [0.25, 0.5], [0, 0.5, 0.5]),
        (-np.inf, [0.5, 0.25], [0.25, 0.75, 0]),
        (-np.inf, [0.5, 0], [0, 1, 0]),
    ],
)
def test_c51_takes_an_infinite_atom_as_very_far(far, masses, target, count):
    """Its mass goes to the end of the support, and decides that the second action is best."""
    for place in (0, count // 2, count - 1):
        is_far, mass = np.arange(count) == place, np.float32(masses)[:, None]
        logits = tf.math.log(np.where(is_far, mass, (1 - mass) / (count - 1))[None])
        _, extra = rlops.categorical_dist_qlearning(
            [-1.0, 0, 1], tf.zeros([1, 2, 3]), [0], [0.0], [0.5], np.where(is_far, far, 0), logits
        )
        assert_allclose(extra.target, [target], atol=1e-6)


@pytest.mark.deep
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("rows", [1, 37])
def test_a_uniform_distribution_on_huge_mirrored_atoms_has_a_mean_of_exactly_0(mode, rows):
    positive = np.expm1(np.linspace(0, 20, 128, dtype=np.float32))
    atoms = tf.constant(np.concatenate([-positive[:0:-1], positive]))
    edges = tf.concat([atoms[:127], atoms[128:]], 0)

    def means(logits, atoms, edges):
        with rlops.backend("auto"):
            return (
                rlops.from_two_hot(tf.nn.softmax(logits), atoms),
                rlops.from_hl_gauss(tf.nn.softmax(logits[:, 2:]), edges),
            )

    assert_array_equal(MODES[mode](means)(tf.zeros([rows, 255]), atoms, edges), 0)
