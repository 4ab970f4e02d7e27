"""Entropies, divergences and densities where the plain formulas give NaN or noise."""

import numpy as np
import pytest
import tensorflow as tf
from numpy import inf, log, nan

import rlops
from tests.unit.gradients import assert_gives

pytestmark = pytest.mark.usefixtures("backend")


def test_entropy_with_an_impossible_action():
    assert_gives(rlops.categorical_entropy, [0, log(3), -inf], 0.562335, [0.205990, -0.205990, 0])
    assert_gives(rlops.categorical_entropy, [0, 0, -inf], log(2), [0, 0, 0])
    assert_gives(rlops.categorical_entropy, [1e30, -1e30], 0, [0, 0])


def test_cross_entropy_with_an_impossible_action():
    def loss(logits):
        return rlops.categorical_cross_entropy([1, 0, 0], logits)

    assert_gives(loss, [0, 0, -inf], log(2), [-0.5, 0.5, 0])


def test_kl_with_impossible_actions():
    kl, p, q = rlops.categorical_kl_divergence, [0, -inf, -inf], [0, log(3), -inf]
    assert_gives(lambda x: kl(x, q), p, log(4), [0, 0, 0])
    assert_gives(lambda x: kl(p, x), q, log(4), [-0.75, 0.75, 0])
    assert_gives(lambda t: kl(p, q, t), 1, log(4), -0.75 * log(3))
    assert kl(q, p) == inf
    assert np.isnan(kl([-inf, -inf], [0, 0]))


@pytest.mark.parametrize(
    ("pi", "mu", "ratio", "slope"),
    [([-500, 0], [-501, 0], np.e, np.e), ([-inf, 0], [-inf, 0], 0, 0), ([-inf, 0], [0, 0], 0, 0)],
)
def test_importance_ratios(pi, mu, ratio, slope):
    ratios = rlops.categorical_importance_sampling_ratios
    assert_gives(lambda x: ratios(x, mu, 0), pi, ratio, [slope, -slope])
    assert_gives(lambda x: ratios(pi, x, 0), mu, ratio, [-slope, slope])


def test_gaussian_kl_is_exact_when_tiny():
    step = 2.0**-12
    kl = rlops.multivariate_normal_kl_divergence([0.0], 1 + step, [0.0], 1)
    np.testing.assert_allclose(kl, step + step**2 / 2 - np.log1p(step), 1e-3)


@pytest.mark.parametrize("sigma", [0, -1, nan])
def test_gaussian_kl_refuses_a_bad_sigma(sigma):
    with pytest.raises(ValueError, match="sigma_1 must be positive"):
        rlops.multivariate_normal_kl_divergence([0.0], 1, [0.0], sigma)


@pytest.mark.parametrize("u", [20, -20])
def test_squashed_gaussian_far_into_saturation(u):
    def log_prob(x):
        return rlops.squashed_gaussian_log_prob(x, [u], [0])

    assert_gives(log_prob, [u], 37.694767, [2 * np.sign(u)])


def test_squashed_density_integrates_to_one():
    actions = np.linspace(-3, 3, 20_001)[1:-1, None]
    u = np.arctanh(actions / 3)
    density = np.exp(rlops.squashed_gaussian_log_prob(u, np.full_like(u, 0.4), -0.5, scale=3))
    assert density.sum() * 6 / 20_000 == pytest.approx(1, abs=1e-6)


def test_squashed_samples_follow_their_gaussian_and_their_seed():
    mean = tf.fill([4000, 2], 0.5)

    def draw(seed):
        return rlops.squashed_gaussian_sample(mean, [0, log(2)], seed=seed)

    u = draw(0).pre_tanh.numpy()
    np.testing.assert_allclose([u.mean(0), u.std(0)], [[0.5, 0.5], [1, 2]], atol=0.1)
    np.testing.assert_array_equal(tf.function(lambda: draw(0))().pre_tanh, u)
    assert not np.array_equal(draw(1).pre_tanh, u)


def test_a_sample_keeps_its_density_when_sigma_is_below_rounding():
    wide, narrow = (rlops.squashed_gaussian_sample([1.0], s, seed=0).log_prob for s in (-20, -120))
    assert float(narrow - wide) == pytest.approx(100)
