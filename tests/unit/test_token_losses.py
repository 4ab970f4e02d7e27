"""Losses on tokens: far ratios, micro-batches, empty sequences, and what feeds them."""

import numpy as np
import pytest
import tensorflow as tf

import rlops
from tests.backends import BACKENDS
from tests.reference import token_losses as oracles
from tests.unit.gradients import assert_gives, with_gradient

LOSSES = ["grpo_loss", "gspo_loss", "gmpo_loss", "cispo_loss", "sapo_loss"]
CHOOSE_THEIR_AVERAGE = ["grpo_loss", "cispo_loss", "sapo_loss"]
LENGTHS = np.array([5, 1, 0, 3, 2, 5])
MASK = np.arange(5)[:, None] < LENGTHS


def batch():
    rng = np.random.default_rng(0)
    new, old, ref = np.where(MASK, rng.normal(-2, 0.2, (3, *MASK.shape)), np.nan)
    return new, dict(old_log_probs=old, advantages=rng.normal(size=6), ref_log_probs=ref, mask=MASK)


def as_float32(x):
    with np.errstate(over="ignore"):
        return np.asarray(x).astype(np.float32)


@pytest.mark.deep
@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize(
    ("backend", "jit_compile"), [*((b, False) for b in BACKENDS), ("auto", True)]
)
def test_log_ratios_of_a_hundred(name, backend, jit_compile):
    """Each pair of log-ratios, to the old policy and to the reference, with each advantage."""
    far = [-100.0, 0.0, 100.0]
    grid = np.meshgrid(far, far, far, [-1.0, -1e-6, 0.0, 1.0], [0.0, 1.0])
    first, second, to_ref, advantages, weights = (axis.ravel() for axis in grid)
    new = np.full([2, len(first)], -128.0)
    given = dict(old_log_probs=new - [first, second], ref_log_probs=new - to_ref, kl_cost=0.5)
    given |= dict(advantages=advantages, importance_weights=np.stack([weights] * 2))

    def evaluate(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            loss = getattr(rlops, name)(x, **given).loss
        return loss, tape.gradient(loss, x)

    with rlops.backend(backend):
        run = tf.function(evaluate, jit_compile=True) if jit_compile else evaluate
        loss, gradient = run(tf.constant(new, tf.float32))
    expected, _ = getattr(oracles, name)(log_probs=new, **given)
    np.testing.assert_allclose(loss, as_float32(expected), 2e-5, 1e-30)
    assert not np.isnan(gradient).any()
    np.testing.assert_allclose(gradient, as_float32(evaluate(tf.constant(new))[1]), 2e-5, 1e-6)


@pytest.mark.parametrize("name", LOSSES)
def test_on_policy_every_gradient_is_reinforces(name):
    log_probs, advantages = np.full([2, 2], -1.0), np.array([3.0, -1.0])
    _, gradient = with_gradient(lambda x: getattr(rlops, name)(x, log_probs, advantages), log_probs)
    np.testing.assert_allclose(gradient, [-advantages / 2] * 2, 1e-6)


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize("dtype", [tf.float32, tf.bfloat16])
def test_nothing_but_padding(name, dtype):
    junk = tf.fill([3, 2], tf.constant(np.nan, dtype))
    options = dict(ref_log_probs=junk, kl_cost=0.1, importance_weights=junk, mask=np.zeros([3, 2]))
    with tf.GradientTape() as tape:
        tape.watch(junk)
        loss, _ = getattr(rlops, name)(junk, junk, junk[0], **options)
    assert loss.dtype == tf.float32
    assert not np.any(loss)
    assert not np.any(tf.cast(tape.gradient(loss, junk), tf.float32))


@pytest.mark.parametrize(
    ("name", "average"),
    [(name, None) for name in ("gspo_loss", "gmpo_loss")]
    + [(name, average) for name in CHOOSE_THEIR_AVERAGE for average in ("sequence", "token")],
)
def test_micro_batches_sum_to_the_full_batchs_gradient(name, average):
    log_probs, given = batch()
    options = dict(kl_cost=0.1) | (dict(average=average) if average else {})

    def gradient(columns, **more):
        """Each micro-batch is padded only to its own longest sequence."""
        steps = slice(LENGTHS[columns].max())
        part = {k: v[columns] if v.ndim == 1 else v[steps, columns] for k, v in given.items()}

        def objective(x):
            loss, _ = getattr(rlops, name)(x[steps, columns], **part, **options, **more)
            return tf.reduce_sum(loss) / len(LENGTHS)

        return with_gradient(objective, log_probs)[1]

    whole, parts = gradient(slice(6)), [slice(0, 2), slice(2, 3), slice(3, 5), slice(5, 6)]
    more = dict(normalizer=LENGTHS.mean()) if average == "token" else {}
    np.testing.assert_allclose(sum(gradient(part, **more) for part in parts), whole, 1e-5)
    if more:
        assert not np.allclose(sum(map(gradient, parts)), whole, 0.01)


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize(
    ("estimator", "weight_kl"),
    [("k1", True), ("k2", False), ("k2", True), ("k3", False), ("k3", True)],
)
def test_each_kl_penalty(name, estimator, weight_kl):
    """With no advantages, on sequences of one token, the loss is the penalty."""
    log_ratio, d = np.array([[0.3, 100, -100, 100, 0.2]]), np.array([[-0.5, -100, 100, 0, 0.7]])
    k = np.exp(np.minimum(-d, 20))
    kl, slope = {
        "k1": (d, 1 + 0 * d),
        "k2": (d**2 / 2, d),
        "k3": (k - 1 + d + k * np.maximum(-d - 20, 0), 1 - k),
    }[estimator]
    if weight_kl:
        weight = np.exp(np.minimum(log_ratio, 20))
        kl, slope = weight * kl, weight * (slope + kl * (log_ratio < 20))
    options = dict(ref_log_probs=-d, kl_cost=0.5, kl_estimator=estimator, weight_kl=weight_kl)

    def call(x):
        return getattr(rlops, name)(x, -log_ratio, np.zeros(5), **options)

    assert_gives(call, np.zeros([1, 5]), kl[0] / 2, slope / 2)
    np.testing.assert_allclose(call(np.zeros([1, 5])).extra.ref_kl, kl, 1e-5, 1e-30)


@pytest.mark.parametrize("name", LOSSES)
def test_a_kl_cost_of_zero_does_not_read_the_reference(name):
    same, junk = np.full([1, 1], -1.0), [[np.nan]]
    options = dict(ref_log_probs=junk, kl_cost=0, weight_kl=True)
    loss, gradient = with_gradient(lambda x: getattr(rlops, name)(x, same, [2.0], **options), same)
    assert np.isfinite(loss).all()
    np.testing.assert_allclose(gradient, [[-2]], 1e-6)


@pytest.mark.parametrize("name", LOSSES)
def test_bfloat16_on_a_long_sequence(name):
    """bfloat16 cannot count past 256, nor hold a ratio as near 1 as these."""
    new = tf.fill([1001, 2], tf.constant(-1 / 64, tf.bfloat16))
    given = dict(old_log_probs=np.full([1001, 2], -65 / 4096), advantages=np.array([1.0, -3.0]))
    given["mask"] = np.arange(1001)[:, None] < [1001, 300]
    loss, _ = getattr(rlops, name)(new, **given)
    expected, _ = getattr(oracles, name)(log_probs=np.full([1001, 2], -1 / 64), **given)
    assert loss.dtype == tf.float32
    np.testing.assert_allclose(loss, expected, 1e-4)


def test_dr_grpos_normalizer_is_the_same_for_every_length():
    same, mask = np.zeros([3, 2]), [[1, 1], [0, 1], [0, 1]]
    assert_gives(
        lambda x: rlops.grpo_loss(x, same, [1.0, 1.0], mask=mask, normalizer=4),
        same,
        [-0.25, -0.75],
        np.multiply(mask, -0.25),
    )


def test_a_normalizer_of_zero_serves_an_empty_batch_only():
    same = tf.zeros([3, 2])
    assert not np.any(rlops.grpo_loss(same, same, [1.0, 1.0], mask=same, normalizer=0).loss)
    with pytest.raises(ValueError, match="grpo_loss: normalizer must be positive"):
        rlops.grpo_loss(same, same, [1.0, 1.0], normalizer=0)


@pytest.mark.parametrize("name", LOSSES)
def test_bad_options(name):
    loss, same = getattr(rlops, name), np.zeros([1, 1])
    with pytest.raises(ValueError, match=f"{name}: ref_log_probs and kl_cost must be given"):
        loss(same, same, [1.0], ref_log_probs=same)
    with pytest.raises(ValueError, match=f"{name}: importance_weights must not be negative"):
        loss(same, same, [1.0], importance_weights=[[-0.1]])
    with pytest.raises(ValueError, match=rf"{name}: kl_estimator must be one of \['k1', 'k2'"):
        loss(same, same, [1.0], kl_estimator="k4")
    with pytest.raises(ValueError, match=f"{name}: kl_estimator='k1' alone .* weight_kl=True"):
        loss(same, same, [1.0], ref_log_probs=same, kl_cost=0.1, kl_estimator="k1")


def test_estimates_of_kl_at_a_hundred():
    far, zeros, slope = [100.0, -100.0], np.zeros(2), np.expm1(20)
    assert_gives(lambda x: rlops.kl_estimate(x, zeros, estimator="k1"), far, far, [1, 1])
    assert_gives(lambda x: rlops.kl_estimate(x, zeros, estimator="k2"), far, [5000] * 2, far)
    assert_gives(lambda x: rlops.kl_estimate(x, zeros), far, [99, 81 * slope - 20], [1, -slope])
    in_grpo = rlops.grpo_loss([far], [far], zeros, ref_log_probs=[zeros], kl_cost=1.0).loss
    np.testing.assert_allclose(in_grpo, rlops.kl_estimate(far, zeros), 1e-6)


@pytest.mark.parametrize("estimator", ["k1", "k2", "k3"])
def test_what_each_estimate_is_in_the_mean_over_draws(estimator):
    p, q = np.array([0.5, 0.3, 0.2]), np.array([0.1, 0.3, 0.6])
    kl = p @ np.log(p / q)

    def mean(logits):
        estimates = rlops.kl_estimate(tf.nn.log_softmax(logits), np.log(q), estimator=estimator)
        return tf.reduce_sum(estimates * p)

    value = p @ np.log(p / q) ** 2 / 2 if estimator == "k2" else kl
    gradients = dict(k1=np.zeros(3), k2=p * (np.log(p / q) - kl), k3=p - q)
    assert_gives(mean, np.log(p), value, gradients[estimator])


def test_the_score_goes_to_the_last_token_wherever_the_padding_lies():
    mask = np.array([[0, 1, 1, 0], [1, 0, 1, 1], [0, 0, 0, 0]]).T
    log_probs = np.where(mask, -1.0, np.nan)
    rewards, pcontinues, _ = rlops.kl_penalized_rewards(
        [5.0, 7.0, np.nan], log_probs, log_probs - 2, 0.5, mask=mask
    )
    np.testing.assert_array_equal(np.transpose(rewards), [[0, -1, 4, 0], [-1, 0, -1, 6], [0] * 4])
    expected = [[1, 1, 0, 0], [1, np.inf, 1, 0], [0] * 4]
    np.testing.assert_array_equal(np.transpose(pcontinues), expected)


WITH_A_TOOLS_REPLY = np.array([[1, 1, 0, 0, 0, 1, 1, 0]], bool).T


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("in_the_reply", [0.0, 9.0, np.nan])
def test_advantages_skip_a_tools_reply(in_the_reply, backend):
    """Each of the four TD errors is 0.2, so the advantages are 0.2 times sums of powers of λ."""
    mask, same = WITH_A_TOOLS_REPLY, np.zeros([8, 1])
    values = np.full([8, 1], in_the_reply)
    values[mask] = 0.2, 0.4, 0.6, 0.8
    with rlops.backend(backend), rlops.strict():
        rewards = rlops.kl_penalized_rewards([1.0], same, same, 0.1, mask=mask).rewards
        advantages, returns = np.squeeze(rlops.token_advantages(rewards, values, mask))
    np.testing.assert_allclose(advantages, [0.741975, 0.5705, 0, 0, 0, 0.39, 0.2, 0])
    np.testing.assert_allclose(returns, [0.941975, 0.9705, 0, 0, 0, 0.99, 1, 0])


@pytest.mark.parametrize("backend", BACKENDS)
def test_plain_gae_is_refused_across_a_tools_reply_and_right_elsewhere(backend):
    values = tf.constant(np.linspace(0, 1, 9)[:, None])

    def by_plain_gae(mask):
        rewards, pcontinues, _ = rlops.kl_penalized_rewards(
            [1.0], values[1:], values[1:], 0, mask=mask
        )
        gae = rlops.generalized_advantage_estimation
        return rewards, gae(rewards, pcontinues, values[:-1], values[1:], 0.95).advantages

    with rlops.backend(backend):
        with pytest.raises(tf.errors.InvalidArgumentError, match=r"pcontinues .*token_adv"):
            by_plain_gae(WITH_A_TOOLS_REPLY)
        mask = np.array([[0, 0, 1, 1, 1, 1, 0, 0]], bool).T
        rewards, plain = by_plain_gae(mask)
        advantages, _ = rlops.token_advantages(rewards, values[:-1], mask)
    np.testing.assert_allclose(advantages[mask], plain[mask])


@pytest.mark.parametrize("name", LOSSES)
def test_a_tools_reply_changes_no_loss(name):
    def loss(mask):
        new, old, ref, rewards = arrays = np.full([4, *mask.shape], np.nan)
        arrays[:, mask] = np.random.default_rng(0).normal(-2, 0.2, (4, 4))
        weights = rlops.truncated_importance_weights(old, ref, level="sequence", mask=mask)
        advantages = rlops.reinforce_plus_plus_advantages(rewards, mask, discount=0.5)[0]
        options = dict(ref_log_probs=ref, kl_cost=0.1, importance_weights=weights, mask=mask)
        return getattr(rlops, name)(new, old, advantages, **options).loss

    np.testing.assert_allclose(loss(WITH_A_TOOLS_REPLY), loss(np.ones([4, 1], bool)))


def test_importance_weights_at_a_hundred():
    def weights(**options):
        far = [[100.0, 100.0, -100.0], [-100.0, 100.0, -100.0]]
        return rlops.truncated_importance_weights(far, np.zeros([2, 3]), **options)

    np.testing.assert_allclose(weights(), [[2, 2, 0], [0, 2, 0]], atol=1e-30)
    np.testing.assert_allclose(weights(drop=True), np.zeros([2, 3]), atol=1e-30)
    np.testing.assert_array_equal(weights(level="sequence"), [[1, 2, 0]] * 2)


def test_the_kl_penalty_loss_at_a_hundred():
    advantages, zeros = [0.0, 1e-6, -1.0, 1.0], np.zeros(4)
    expected = [0, -1e-6 * np.exp(100), np.inf, 0]
    assert_gives(
        lambda x: rlops.ppo_kl_penalty_loss(x, zeros, advantages, zeros, 1.0),
        [100.0, 100.0, 100.0, -100.0],
        expected,
        expected,
    )


def test_adapting_the_cost():
    kls = [-1.0, 0.6, 0.7, 1.1, 1.4, 1.6, np.nan]
    stepped = [rlops.adapt_kl_cost(4.0, kl, 1.0) for kl in kls]
    np.testing.assert_array_equal(stepped, [2, 2, 4, 4, 4, 8, np.nan])
    smooth = [rlops.adapt_kl_cost(4.0, kl, 1.0, gain=0.5) for kl in kls]
    np.testing.assert_allclose(smooth, [3.6, 3.6, 3.6, 4.2, 4.4, 4.4, np.nan], 1e-6)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("name", ["grpo_loss", "gspo_loss", "gmpo_loss"])
def test_a_mean_is_exact_where_its_sum_would_overflow(name, backend):
    new = np.zeros((200, 17), np.float32)
    old = np.where(np.arange(17) % 4, new, -85)
    with rlops.backend(backend):
        loss = getattr(rlops, name)(new, old, -np.ones(17)).loss
    np.testing.assert_allclose(loss, np.exp(-old[0].astype(float)), 1e-4)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: rlops.kl_estimate(x, [[np.nan]], estimator="k1"),
        lambda x: rlops.ppo_kl_penalty_loss(x, [[-1.0]], [[1.0]], [[np.nan]], 1.0),
        lambda x: rlops.iql_actor_loss(x[0] + np.nan, [[0.0]], [0.0]),
    ],
)
def test_a_nan_in_a_linear_term_shows_in_the_gradient(function):
    assert all(np.isnan(result).all() for result in with_gradient(function, [[-1.0]]))


def test_rounding_is_no_advantage():
    rewards = (np.float32([[3, x, 3]]) for x in (3.0000002, 3.003))
    noise, real = map(rlops.reinforce_plus_plus_advantages, rewards)
    np.testing.assert_array_equal(noise, [[0, 0, 0]])
    np.testing.assert_allclose(real, np.array([[-1, 2, -1]]) / np.sqrt(2), 1e-4)
