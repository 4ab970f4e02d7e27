"""Greedy and softmax distributions, draws and seeds."""

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import rlops
from rlops._core.maths import random

Invalid = tf.errors.InvalidArgumentError
MODES = dict(eager=lambda f: f, graph=tf.function, xla=lambda f: tf.function(f, jit_compile=True))


def test_greedy_shares_ties_and_stays_legal_at_minus_infinity():
    policy = rlops.greedy([[5.0, 2, 2], [0, -np.inf, -np.inf]], [0, 1, 1])
    assert_array_equal(policy.probs, [[0, 0.5, 0.5]] * 2)
    assert_allclose(policy.entropy(), [np.log(2)] * 2, 1e-6)
    assert np.all(policy.sample(50, seed=(1, 2)) > 0)


def test_softmax_is_the_distribution_of_softmax_probs():
    policy = rlops.softmax([[0, 2 * np.log(3), np.nan]], [2.0], [[1, 1, 0]])
    assert_allclose(policy.probs_parameter(), [[0.25, 0.75, 0]], 1e-6)
    assert_allclose(policy.log_prob([1]), [np.log(0.75)], 1e-6)
    assert rlops.softmax(tf.zeros([2], tf.float16)).logits.dtype == tf.float32


def test_softmax_at_the_extremes_of_temperature():
    assert_array_equal(rlops.softmax_probs([1e30, 2e30], 1e-30), [0, 1])
    assert_array_equal(rlops.softmax_probs([1.0, 2.0, -np.inf], np.inf), [0.5, 0.5, 0])
    with pytest.raises(ValueError, match="temperature must be positive"):
        rlops.softmax_probs([1.0, 2.0], 0)


def test_bad_rows_are_nan_under_xla():
    compiled = tf.function(rlops.epsilon_greedy_probs, jit_compile=True)
    probs = compiled(
        tf.ones([3, 2]), tf.constant([0, 3.0, 0]), tf.constant([[1, 0], [1, 1], [0, 0]])
    )
    assert_array_equal(probs, [[1, 0], [np.nan] * 2, [np.nan] * 2])


@pytest.mark.parametrize("mode", MODES)
def test_draws_have_the_right_frequencies_and_repeat_with_a_seed(mode):
    weights = tf.tile([[0.0, 1, 0, 6, 3, 0]], [20_000, 1])
    draw = MODES[mode](lambda seed: rlops.categorical_sample(weights, seed=seed))
    counts = np.bincount(draw(3), minlength=6)
    assert_array_equal(counts[[0, 2, 5]], 0)
    assert_allclose(counts / 20_000, [0, 0.1, 0, 0.6, 0.3, 0], atol=0.015)
    assert_array_equal(draw(3), draw(3))
    assert_array_equal(draw(3), draw(tf.constant([0, 3], tf.int64)))
    assert not np.array_equal(draw(3), draw(4))
    assert not np.array_equal(draw(None), draw(None))


@pytest.mark.parametrize("bad", [[0.0, 0.0], [np.nan, 1.0], [-1.0, 2.0], [np.inf, 1.0]])
def test_a_row_that_is_no_distribution_gives_no_action(bad):
    with pytest.raises(ValueError, match="probs must give finite"):
        rlops.categorical_sample(bad)
    good, spoilt = MODES["xla"](rlops.categorical_sample)(tf.constant([[0, 1], bad])).numpy()
    assert (good, spoilt < 0) == (1, True)


def test_draws_of_no_rows():
    assert rlops.categorical_sample(tf.ones([0, 2, 3])).shape == (0, 2)


def test_multi_discrete_draws_are_independent_and_legal():
    logits, legal = tf.zeros([20_000, 5]), np.tile([1, 1, 1, 0, 1], (20_000, 1))
    sizes = np.array([2, 3])
    actions = rlops.multi_discrete_sample(logits, sizes, legal_actions_mask=legal, seed=0).numpy()
    joint = np.bincount(actions @ [3, 1]) / 20_000
    assert_allclose(joint, [0.25, 0, 0.25] * 2, atol=0.015)
    log_probs = rlops.multi_discrete_log_prob(logits, actions, sizes, legal_actions_mask=legal)
    assert_allclose(log_probs, np.log(0.25), 1e-6)


@pytest.mark.parametrize(
    ("actions", "sizes", "legal", "message"),
    [
        ([2, 0], [2, 3], None, "actions must be at least 0 and less than"),
        ([0, 1], [2, 3], [1, 1, 1, 0, 1], "actions must be allowed"),
        ([0, 0], [2, 3], [1, 1, 0, 0, 0], "legal_actions_mask must allow"),
        ([0, 0], [2, 2], None, "logits must have shape"),
        ([0, 0, 0], [2, 3], None, "actions must have shape"),
        ([0, 0], [5, 0], None, "each of sizes must be"),
    ],
)
def test_multi_discrete_refuses(actions, sizes, legal, message):
    with pytest.raises(ValueError, match=message):
        rlops.multi_discrete_log_prob(tf.zeros([5]), actions, sizes, legal_actions_mask=legal)


def test_seeds():
    seeds = [0, 1, -1, 2**31, -(2**31), 2**32, 2**32 + 1, 2**63 - 1, (1, 0), (1, 2**32)]
    assert len({tuple(random.stateless_seed(seed).numpy()) for seed in seeds}) == len(seeds)
    assert_array_equal(random.stateless_seed((-5, 7)), [-5, 7])
    with pytest.raises(ValueError, match="categorical_sample: seed must have shape"):
        rlops.categorical_sample([1.0], seed=[1, 2, 3])
    with pytest.raises(TypeError, match="seed must hold integers"):
        rlops.categorical_sample([1.0], seed=0.5)


def test_no_seed_follows_the_global_one():
    def draws():
        tf.random.set_seed(5)
        return [random.stateless_seed(None) for _ in range(2)]

    try:
        assert_array_equal(draws(), draws())
    finally:
        tf.random.set_seed(None)


@pytest.mark.deep
@pytest.mark.parametrize("jit_compile", [False, True])
@pytest.mark.parametrize("ranks", [None, (3, 2), (None, None)])
def test_epsilon_beside_sequences_whatever_is_known_when_tracing(ranks, jit_compile):
    specs = ranks and [tf.TensorSpec(rank and [None] * rank) for rank in ranks]
    probs = tf.function(
        lambda q, epsilon: rlops.epsilon_greedy_probs(q, epsilon), specs, jit_compile=jit_compile
    )
    # [B, 1] with T = B and with B = 1, then [T, B] with B = 1.
    for rows, epsilon, worse in (
        ([2, 2], [[0.0], [1.0]], [[0, 0.5], [0, 0.5]]),
        ([2, 1], [[1.0]], [[0.5], [0.5]]),
        ([2, 1], [[0.0], [1.0]], [[0], [0.5]]),
    ):
        q = tf.broadcast_to([0.0, 1.0], [*rows, 2])
        assert_array_equal(probs(q, tf.constant(epsilon))[..., 0], worse)
    with pytest.raises((ValueError, Invalid), match=r"epsilon.must.have.shape"):
        probs(tf.zeros([3, 2, 2]), tf.zeros([3, 1]))


def test_a_list_of_numpy_flags_is_one_mask():
    legal = list(np.array([True, False, True]))
    loss, _ = rlops.discrete_policy_entropy_loss([0.0, 9.0, 0.0], legal_actions_mask=legal)
    assert_allclose(loss, -np.log(2), 1e-6)
