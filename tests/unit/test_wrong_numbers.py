"""Inputs that could give a plausible but wrong number, each with its right result."""

import math

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import rlops

nan, inf = np.nan, np.inf
Refused = tf.errors.InvalidArgumentError
MODES = {
    "eager": lambda f: f,
    "graph": lambda f: tf.function(f, autograph=False),
    "XLA": lambda f: tf.function(f, autograph=False, jit_compile=True),
}

pytestmark = pytest.mark.usefixtures("backend")


def with_gradient(loss_of, x):
    x = tf.constant(x)
    with tf.GradientTape() as tape:
        tape.watch(x)
        loss = loss_of(x)
    return loss, tape.gradient(loss, x)


def compiled(function, *inputs):
    with rlops.backend("auto"):
        return MODES["XLA"](function)(*map(tf.constant, inputs))


ONE_STEP = ([[0.0]], [0], [1.0], [0.5])
NEGATIVE = {
    "probs": lambda p: rlops.from_two_hot([2.0, p], [0.0, 1.0]),
    "labels": lambda p: rlops.categorical_cross_entropy([2.0, p], [0.0, 1.0]),
    "probs_a_t": lambda p: rlops.sarse(*ONE_STEP, [[1.0]], [[p]]).loss,
    "prior": lambda p: rlops.add_dirichlet_noise([2.0, p], 1.0, 0.5, seed=0)[1],
    "prob_ratios_t": lambda p: rlops.clipped_surrogate_pg_loss([p], [1.0], 0.2).loss,
    "rho_tm1": lambda p: rlops.leaky_vtrace(*[[[1.0]]] * 4, [[p]]).vs,
    "mu_a_t": lambda p: rlops.trace_coefficients([[0.5]], [[p]]),
}


@pytest.mark.deep
@pytest.mark.parametrize("argument", NEGATIVE)
def test_a_negative_probability_is_refused(argument):
    function, message = NEGATIVE[argument], f": {argument} must not be negative"
    with pytest.raises(ValueError, match=message):
        function(-1.0)
    for mode in ("eager", "graph"):
        with pytest.raises(Refused, match=message):
            MODES[mode](function)(tf.constant(-1.0))
    assert np.isnan(compiled(function, -1.0)).all()


@pytest.mark.parametrize("mode", ["eager", "graph"])
def test_a_negative_probability_may_go_unused(mode):
    def loss(pcont):
        return rlops.sarse([[0.0]], [0], [2.0], pcont, [[1.0]], [[-1.0]]).loss

    assert MODES[mode](loss)(tf.constant([0.0])) == [2]
    with pytest.raises((ValueError, Refused), match="probs_a_t must not be negative"):
        MODES[mode](loss)(tf.constant([0.5]))


def test_the_projection_takes_signed_masses():
    assert_array_equal(rlops.l2_project([[0.0, 1.0]], [[2.0, -1.0]], [0.0, 1.0]), [[2, -1]])


@pytest.mark.parametrize("bad", [nan, -1.0])
def test_a_bad_mask_is_refused_and_under_xla_gives_nan(bad):
    def mean(mask):
        return rlops.masked_mean([1.0, 5.0], mask)

    with pytest.raises(ValueError, match="masked_mean: mask must"):
        mean([1.0, bad])
    with pytest.raises(Refused, match="masked_mean: mask must"):
        MODES["graph"](mean)(tf.constant([1.0, bad]))
    assert np.isnan(compiled(mean, [1.0, bad]))
    assert compiled(mean, [1.0, 0.0]) == 1


BEHIND_A_CLIP = {
    "ppo": lambda x: rlops.ppo_policy_loss(x, [-2.5], [nan]).loss,
    "grpo": lambda x: rlops.grpo_loss(x[None], [[-2.5]], [nan]).loss,
    "ratios": lambda x: rlops.clipped_surrogate_pg_loss(-8 * x, [nan], 0.2).loss,
    "value": lambda x: rlops.ppo_value_loss(x, [nan], [1.0]).loss,
    "critics": lambda x: rlops.sac_actor_loss([0.0], [x, [nan]], 0.1).loss,
    "huber": lambda x: rlops.td_learning(x, [nan], [0.0], [0.0], huber_delta=1.0).loss,
    "scores": lambda x: rlops.normalize_advantages([x[0], nan]),
}


@pytest.mark.parametrize("name", BEHIND_A_CLIP)
def test_nan_behind_a_clip_reaches_the_gradient(name):
    def run():
        return with_gradient(BEHIND_A_CLIP[name], [-0.5])

    for loss, gradient in (run(), compiled(run)):
        assert np.isnan(loss).all()
        assert np.isnan(gradient).all()


def test_a_group_that_differs_by_rounding_has_no_advantages():
    assert_array_equal(rlops.group_relative_advantages(np.float32([3, 3.0000002, 3])), [0, 0, 0])
    root = math.sqrt(2)
    scores = rlops.group_relative_advantages(np.float32([3, 3.001, 3]))
    assert_allclose(scores, [-root / 2, root, -root / 2], 1e-3)
    assert_allclose(rlops.group_relative_advantages([1e-9, 3e-9], epsilon=0), [-1, 1], 1e-6)


@pytest.mark.parametrize("log_k", [-97.0, 3.0, 20.0, 97.0])
def test_the_kl_term_is_exact_up_to_its_limit_and_finite_beyond(log_k):
    def loss_of(x):
        return rlops.grpo_loss(x, [[-log_k]], [1.0], ref_log_probs=[[0.0]], kl_cost=0.1).loss

    loss, gradient = with_gradient(loss_of, [[-log_k]])
    exact = min(log_k, 20)
    slope = math.exp(exact) - 1
    assert_allclose(loss, [-1 + 0.1 * (slope - exact + slope * (log_k - exact))], 1e-5)
    assert_allclose(gradient, [[-1 - 0.1 * slope]], 1e-5)


@pytest.mark.parametrize("wrap", [list, np.array, tf.constant])
@pytest.mark.parametrize("pcont", [99.0, -1.0])
def test_a_discount_out_of_range_is_refused(wrap, pcont):
    error = tf.errors.InvalidArgumentError if wrap is tf.constant else ValueError
    message = rf"td_learning: pcont_t must be in \[0, 1\]; got {pcont} at index \[1\]"
    with pytest.raises(error, match=message):
        rlops.td_learning([0.0, 0.0], [1.0, 1.0], wrap([1.0, pcont]), [2.0, 2.0])


ONES = np.ones([1, 3], np.float32)
TARGETS = {
    "td_learning": lambda p: rlops.td_learning(ONES[0], ONES[0], p, ONES[0]).extra.target,
    "sarsa": lambda p: rlops.sarsa(ONES.T, [0] * 3, ONES[0], p, ONES.T, [0] * 3).extra.target,
    "lambda_returns": lambda p: rlops.lambda_returns(ONES, p[None], ONES, 0.5)[0],
}


@pytest.mark.parametrize("function", TARGETS)
def test_kernels_pass_an_infinite_discount_and_report_a_finite_bad_one(function):
    target_of = TARGETS[function]
    assert_array_equal(np.isfinite(target_of(tf.constant([0.5, inf, 0.0]))), [True, False, True])
    with pytest.raises(Refused, match=rf"{function}: pcont\w+ must be in"):
        MODES["graph"](target_of)(tf.constant([0.5, 2.0, 0.0]))
    assert_array_equal(compiled(target_of, [0.5, 2.0, 0.0]), [1.5, nan, 1.0])


def test_under_xla_a_bad_clip_spoils_clipped_steps_too():
    def both(high):
        def loss_of(x):
            return rlops.ppo_policy_loss(
                x, [0.0] * 3, [1.0, -1.0, 1.0], clip_epsilon_high=high
            ).loss

        return with_gradient(loss_of, [2.0, -2.0, 0.0])

    assert np.isnan(compiled(both, -0.1)).all()


def test_a_python_lambda_of_95_is_refused_on_every_call():
    steps = [[[0.5]]] * 3
    rlops.lambda_returns(*steps, 0.95)
    for mode in ("eager", "eager", "graph"):
        with pytest.raises(ValueError, match=r"lambda_ must be in \[0, 1\]; got 95"):
            MODES[mode](lambda: rlops.lambda_returns(*steps, 95))()


@pytest.mark.deep
@pytest.mark.parametrize("shape", [(1, 1), (70, 3), (3, 2051)])
@pytest.mark.parametrize("estimator", ["gae", "vtrace", "lambda"])
def test_the_complement_of_integer_flags_is_no_discount(backend, estimator, shape):
    def returns(pcontinues):
        ones = tf.ones(shape)
        if estimator == "gae":
            return rlops.generalized_advantage_estimation(ones, pcontinues, ones, ones, 0.9)[0]
        if estimator == "vtrace":
            return rlops.vtrace_from_importance_weights(ones, pcontinues, ones, ones, ones[0])[0]
        return rlops.lambda_returns(ones, pcontinues, ones)

    def of_flags(done):
        return returns(0.99 * tf.cast(~done, tf.float32))

    # ~−2 is 1 and ~0 is −1, so only the first step of the last column is bad.
    done = np.full(shape, -2, np.int32)
    done[0, -1] = 0
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"must be in \[0, 1\]"):
        tf.function(of_flags)(done)
    assert_array_equal(np.isnan(tf.function(of_flags, jit_compile=True)(done)), done == 0)


def test_a_flag_of_one_hundredth_is_refused():
    def mean(mask):
        return rlops.masked_mean([1.0, 3.0], mask)

    for run in (mean, tf.function(mean)):
        with pytest.raises(tf.errors.InvalidArgumentError, match="mask must be 1 for true and 0"):
            run(tf.constant([1, 0.01]))
        with pytest.raises(tf.errors.InvalidArgumentError, match="mask must be 1 for true and 0"):
            run(~tf.constant([0, 1], tf.uint8))


def test_a_scan_takes_any_decay(backend):
    assert_array_equal(rlops.scan_discounted_sum([1.0, 1.0], [99.0, -2.0], 1.0), [100, -199])


def test_a_discount_in_padding_may_be_anything():
    ones = np.ones((2, 1))
    inputs = np.zeros((2, 1, 3)), ones, [[0], [0]], ones, [[1], [-9]], [4]
    _, extra = rlops.sequence_advantage_actor_critic_loss(*inputs, mask=[[1], [0]])
    assert_array_equal(extra.discounted_returns, [[5], [0]])
    returns = rlops.multistep_forward_view(ones, [[1], [-9]], 4 * ones, 1.0, sequence_lengths=[1])
    assert_array_equal(returns, [[5], [0]])


@pytest.mark.parametrize("jit_compile", [None, False, True])
def test_a_loss_that_is_masked_afterwards_has_a_finite_gradient(backend, jit_compile):
    def gradients(v, q):
        with tf.GradientTape() as tape:
            tape.watch((v, q))
            steps = [1.0, np.nan], [0.0, 0.0]
            losses = (
                rlops.td_learning(v, *steps, v).loss + rlops.qlearning(q, [0, 0], *steps, q).loss
            )
            loss = rlops.masked_mean(losses, [True, False])
        return tape.gradient(loss, (v, q))

    run = gradients if jit_compile is None else tf.function(gradients, jit_compile=jit_compile)
    by_v, by_q = run(tf.zeros([2]), tf.zeros([2, 2]))
    assert_array_equal(by_v, [-1, 0])
    assert_array_equal(by_q, [[-1, 0], [0, 0]])


TEMPERATURE = rlops.LagrangePenalty(1.0, 0.1)
THRESHOLDS = {
    "dropped weights": lambda x: rlops.truncated_importance_weights(x, tf.zeros([2, 2]), drop=True),
    "V-MPO's top half": lambda x: rlops.vmpo_compute_weights_and_temperature_loss(
        x, None, None, TEMPERATURE
    )[0],
    "regret": lambda x: rlops.rpg_loss(tf.zeros([2, 2]), x).loss,
    "weights": lambda x: rlops.weighted_mean(tf.ones([2, 2]), x),
}


@pytest.mark.parametrize("name", THRESHOLDS)
def test_a_threshold_passes_nan_on_in_an_optimised_graph(name):
    result = tf.function(THRESHOLDS[name], autograph=False)(tf.constant([[np.nan, 1], [0.5, 0]]))
    assert np.isnan(result).any()
