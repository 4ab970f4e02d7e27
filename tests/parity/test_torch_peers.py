"""rlops matches TRL and TorchRL in value and gradient.

Where a function here is more than a call, it bridges a difference that docs/peers.md lists.
"""

import json
import subprocess
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import rlops
from tests.backends import BACKENDS
from tests.conformance.comparing import assert_close, assert_same_gradients

pytestmark = pytest.mark.slow

T, B, K = 5, 12, 4
normal = np.random.default_rng(0).normal
COMPARISONS = {}


def compare(name, call, ours, arrays, tolerance=1e-9, **options):
    """`ours(**arrays)` must equal the peer's `call(**arrays, **options)`."""
    COMPARISONS[name] = dict(call=call, arrays=arrays, options=options), ours, tolerance


def draw(names, *shape, mean=0.0, std=1.0):
    return {name: normal(mean, std, shape) for name in names.split()}


def mean_loss(function, **options):
    return lambda **arrays: tf.reduce_mean(function(**arrays, **options).loss)


# Losses on tokens.

TOKENS = draw("log_probs old_log_probs ref_log_probs", T, B, mean=-2, std=0.4)
TOKENS |= dict(advantages=normal(size=B), mask=np.arange(T)[:, None] <= np.arange(B) % T)
CLIPS = dict(clip_epsilon=0.1, clip_epsilon_high=0.15)
THEIR_CLIPS = dict(epsilon_low=0.1, epsilon_high=0.15)


def compare_tokens(name, function, options, **theirs):
    ours = mean_loss(function, kl_cost=0.3, **options)
    compare(name, "trl.token_loss", ours, TOKENS, beta=0.3, **THEIR_CLIPS | theirs)


compare_tokens("grpo", rlops.grpo_loss, CLIPS)
compare_tokens("dapo", rlops.grpo_loss, CLIPS | dict(average="token"), loss_type="dapo")
compare_tokens("dual-clip", rlops.grpo_loss, CLIPS | dict(dual_clip=1.5), delta=1.5)
compare_tokens(
    "dr-grpo",
    rlops.grpo_loss,
    CLIPS | dict(normalizer=9),
    loss_type="dr_grpo",
    max_completion_length=9,
)
compare_tokens(
    "kl-by-ratio", rlops.grpo_loss, CLIPS | dict(weight_kl=True), use_bias_correction_kl=True
)
compare_tokens("gspo", rlops.gspo_loss, CLIPS, importance_sampling_level="sequence")
compare_tokens("gmpo", rlops.gmpo_loss, CLIPS, loss_type="gmpo")
compare_tokens("cispo", rlops.cispo_loss, dict(max_ratio=1.3), loss_type="cispo", epsilon_high=1.3)
compare_tokens(
    "sapo",
    rlops.sapo_loss,
    dict(positive_temperature=0.5, negative_temperature=2.0),
    loss_type="sapo",
    sapo_temperature_pos=0.5,
    sapo_temperature_neg=2.0,
)


def with_sampler(level, drop):
    def loss(sampler_log_probs, **given):
        weights = rlops.truncated_importance_weights(
            given["old_log_probs"],
            sampler_log_probs,
            1.2,
            level=level,
            drop=drop,
            mask=given["mask"],
        )
        return mean_loss(rlops.grpo_loss, kl_cost=0.3, importance_weights=weights, **CLIPS)(**given)

    return loss


for level in ("token", "sequence"):
    for beyond in ("truncate", "mask"):
        compare(
            f"sampler-{level}-{beyond}",
            "trl.token_loss",
            with_sampler(level, drop=beyond == "mask"),
            TOKENS | draw("sampler_log_probs", T, B, mean=-2, std=0.4),
            beta=0.3,
            vllm_importance_sampling_mode=f"{level}_{beyond}",
            vllm_importance_sampling_clip_max=1.2,
            **THEIR_CLIPS,
        )


def only(*names):
    return {name: TOKENS[name] for name in names}


def rloo(**given):
    rewards = tf.reduce_sum(rlops.kl_penalized_rewards(**given, kl_cost=0.3).rewards, 0)
    return tf.reshape(rlops.leave_one_out_advantages(tf.reshape(rewards, [-1, 4])), [B])


def group_advantages(scale_rewards):
    def advantages(scores):
        shrink = np.sqrt(3 / 4) if scale_rewards == "group" else 1
        relative = rlops.group_relative_advantages(
            tf.reshape(scores, [-1, 4]),
            divide_by_std=scale_rewards == "group",
            epsilon=1e-4 * shrink,
        )
        return shrink * tf.reshape(relative, [B])

    return advantages


def each_token(log_probs, old_log_probs, advantages):
    return rlops.grpo_loss(log_probs, old_log_probs, advantages, **CLIPS).extra.token_loss


def cispo_cut_off(log_probs, old_log_probs, advantages):
    """TorchRL's has the value of the clipped ratio, and CISPO's gradient inside the range only."""
    _, extra = rlops.cispo_loss(log_probs, old_log_probs, advantages)
    clipped = tf.clip_by_value(extra.ratio, 0.9, 1.15)
    inside = tf.where(clipped == extra.ratio, extra.token_loss, 0)
    return inside - tf.stop_gradient(inside + advantages * clipped)


def by_sample_deviation(scores):
    return np.sqrt((B - 1) / B) * rlops.group_relative_advantages(scores, epsilon=0)


SCORED = only("log_probs", "ref_log_probs", "mask") | draw("scores", B)
RATIOS = only("log_probs", "old_log_probs", "advantages")
compare("rloo", "trl.rloo_advantages", rloo, SCORED, beta=0.3, group_size=4)
for scale in ("group", "none"):
    options = dict(group_size=4, scale_rewards=scale)
    ours = group_advantages(scale)
    compare(f"scale-{scale}", "trl.group_advantages", ours, draw("scores", B), 1e-6, **options)
compare("k3", "torchrl.k3", rlops.kl_estimate, only("log_probs", "ref_log_probs"))
compare("surrogate", "torchrl.token_loss", each_token, RATIOS, loss="GRPOLoss", low=0.1, high=0.15)
compare("cut", "torchrl.token_loss", cispo_cut_off, RATIOS, loss="CISPOLoss", low=0.1, high=0.15)
compare("group", "torchrl.group_advantages", by_sample_deviation, draw("scores", B), 1e-6)

# Preferences.

PAIRS = draw("chosen rejected", B, mean=-9, std=2)
REFERENCE = draw("ref_chosen ref_rejected", B, mean=-9, std=2)
LENGTHS = dict(lengths=np.arange(2 * B).reshape(2, B) % T + 1)


def dpo(lengths, **given):
    return tf.reduce_mean(rlops.dpo_loss(**given, beta=0.3).loss)


def ipo(lengths, chosen, rejected, ref_chosen, ref_rejected):
    n, m = tf.unstack(tf.cast(lengths, tf.float64))
    means = chosen / n, rejected / m, ref_chosen / n, ref_rejected / m
    return tf.reduce_mean(rlops.ipo_loss(*means, beta=0.3).loss)


def smoothed_dpo(chosen, rejected, lengths):
    zeros = tf.zeros_like(chosen)
    return rlops.dpo_loss(chosen, rejected, zeros, zeros, 0.3, label_smoothing=0.2).loss


def simpo(chosen, rejected, lengths):
    return rlops.simpo_loss(chosen, rejected, *lengths, 2.5, margin=0.7, label_smoothing=0.2).loss


def orpo_odds_term(chosen, rejected, lengths):
    with_it, without = (rlops.orpo_loss(chosen, rejected, *lengths, cost).loss for cost in (0.3, 0))
    return with_it - without


def reward_model(chosen, rejected, margin):
    loss, _ = rlops.bradley_terry_loss(chosen, rejected, margin=margin, center_cost=0.1)
    return tf.reduce_mean(loss)


compare("dpo", "trl.dpo", dpo, PAIRS | REFERENCE | LENGTHS, loss_type="sigmoid", beta=0.3)
compare("ipo", "trl.dpo", ipo, PAIRS | REFERENCE | LENGTHS, loss_type="ipo", beta=0.3)
SMOOTHED = dict(loss_type="sigmoid", beta=0.3, label_smoothing=0.2)
compare("smoothed", "trl.cpo", smoothed_dpo, PAIRS | dict(lengths=np.ones([2, B], int)), **SMOOTHED)
SIMPO = dict(loss_type="simpo", beta=2.5, simpo_gamma=0.7, label_smoothing=0.2)
compare("simpo", "trl.cpo", simpo, PAIRS | LENGTHS, **SIMPO)
compare("orpo", "trl.orpo_odds_term", orpo_odds_term, PAIRS | LENGTHS, 1e-6, beta=0.3)
compare("reward", "trl.reward_model", reward_model, PAIRS | draw("margin", B), center_cost=0.1)
compare(
    "bradley-terry",
    "torchrl.reward_model",
    lambda chosen, rejected: rlops.bradley_terry_loss(chosen, rejected).loss,
    PAIRS,
)
KTO = dict(beta=0.3, desirable_weight=1.3, undesirable_weight=0.7)
LABELLED = draw("log_probs ref_log_probs", B, mean=-9, std=2) | dict(desirable=normal(size=B) > 0)
for kl in (-0.5, 0.5):
    given = LABELLED | dict(kl=np.array(kl))
    compare(f"kto{kl:+}", "trl.kto", mean_loss(rlops.kto_loss, **KTO), given, **KTO)

# World models.


def balanced_kl(posterior, prior):
    mixed = rlops.unimix_logits(posterior, 0.1), rlops.unimix_logits(prior, 0.1)
    return tf.reduce_mean(rlops.balanced_kl_loss(*mixed, free_nats=1.2).loss)


def straight_through(logits, draws):
    return rlops.straight_through_sample(rlops.unimix_logits(logits, 0.1), seed=3)


def percentile_scales(returns):
    spread, scales = tf.constant(0, tf.float64), []
    for batch in returns:
        scale, spread = rlops.percentile_scale(batch, spread, decay=0.9)
        scales.append(scale)
    return tf.stack(scales)


LATENTS = draw("posterior prior", B, 3, K)
DRAWS = dict(draws=tf.random.stateless_uniform([B], [0, 3], dtype=tf.float64).numpy())
compare("balanced-kl", "torchrl.balanced_kl", balanced_kl, LATENTS, free_nats=1.2, unimix=0.1)
compare(
    "sample", "torchrl.straight_through", straight_through, draw("logits", B, K) | DRAWS, unimix=0.1
)
compare("scale", "torchrl.percentile_scales", percentile_scales, draw("returns", 9, B), rate=0.1)

# Offline data, imitation, ensembles, penalties and teams.


def td3_bc(actions, data_actions, slopes):
    q_values = tf.reduce_sum(actions * slopes, -1)
    return tf.reduce_mean(rlops.td3_bc_actor_loss(actions, data_actions, q_values, 1.7).loss)


def redq(q_tm1, r_t, q_t, log_probs_t, subset):
    pcont_t = np.full(B, 0.75)
    return 2 * rlops.redq_critic_loss(q_tm1, r_t, pcont_t, q_t, log_probs_t, 0.5, seed=3).loss


def redq_subset():
    """The critics that seed 3 draws: each is the lowest in one column."""
    zeros = np.zeros(K)
    out = rlops.redq_critic_loss([zeros], zeros, zeros + 1, -np.eye(K), zeros, 0, seed=3)
    return np.flatnonzero(out.extra.target)


def kl_penalty(target_kl):
    def loss_and_cost(logits, old_logits, actions, advantages):
        old_logits = tf.stop_gradient(old_logits)
        new, old = (
            rlops.log_probs_from_logits_and_actions(x, actions) for x in (logits, old_logits)
        )
        kl = rlops.categorical_kl_divergence(old_logits, logits)
        loss, _ = rlops.ppo_kl_penalty_loss(new, old, advantages, kl, 0.5)
        cost = rlops.adapt_kl_cost(0.5, tf.reduce_mean(kl), target_kl)
        # TorchRL's gradient has the new cost, and its value the old one.
        loss += (cost - 0.5) * (kl - tf.stop_gradient(kl))
        return tf.stack([tf.reduce_mean(loss), cost])

    return loss_and_cost


def adaptive_kl(kls):
    costs = [0.5]
    for kl in kls:
        costs.append(rlops.adapt_kl_cost(costs[-1], kl, 6.0, gain=1 / 10))
    return tf.stack(costs[1:])


compare("td3-bc", "torchrl.td3_bc", td3_bc, draw("actions data_actions slopes", B, K), alpha=1.7)
compare(
    "gail",
    "torchrl.gail",
    lambda **logits: rlops.gail_discriminator_loss(**logits).loss,
    draw("expert_logits policy_logits", B),
    1e-6,
)
CRITICS = draw("q_tm1 q_t", K, B) | draw("r_t log_probs_t", B) | dict(subset=redq_subset())
compare("redq", "torchrl.redq", redq, CRITICS, temperature=0.5, discount=0.75)
FEATURES = draw("predictions targets", B, K)
compare("rnd", "torchrl.distillation", mean_loss(rlops.rnd_loss), FEATURES, 1e-6)
CHOICES = draw("logits old_logits", B, K) | draw("advantages", B) | dict(actions=np.arange(B) % K)
for target in (0.01, 0.6, 9.0):
    compare(
        f"penalty-{target}",
        "torchrl.kl_penalty",
        kl_penalty(target),
        CHOICES,
        beta=0.5,
        dtarg=target,
    )
KLS = draw("kls", B, mean=6, std=2)
compare("cost", "torchrl.adaptive_kl", adaptive_kl, KLS, kl_cost=0.5, target=6.0, horizon=10)
TEAM = draw("q_values", B, 3)
MIXER = draw("hidden_weights", B, 3, K) | draw("hidden_bias output_weights", B, K)
compare("vdn", "torchrl.vdn", rlops.vdn_values, TEAM)
compare("qmix", "torchrl.qmix", rlops.qmix_values, TEAM | MIXER | draw("output_bias", B))


@pytest.fixture(scope="module")
def answers(tmp_path_factory, python_with):
    asked, answered = (tmp_path_factory.mktemp("peers") / "file.json" for _ in range(2))
    requests = {name: request for name, (request, *_) in COMPARISONS.items()}
    asked.write_text(json.dumps(requests, default=np.ndarray.tolist))
    command = [python_with("trl"), "-m", "tests.parity.torch_peers.worker", asked, answered]
    subprocess.run(command, cwd=Path(__file__).parents[2], check=True)
    return json.loads(answered.read_text())


@pytest.mark.parametrize("name", COMPARISONS)
def test_matches(name, answers):
    (request, ours, tolerance), answer = COMPARISONS[name], answers[name]
    assert "error" not in answer, answer["error"]
    assert np.isfinite(answer["result"]).all() and np.any(answer["result"])
    tensors = {k: tf.constant(v) for k, v in request["arrays"].items()}
    sources = {k: v for k, v in tensors.items() if v.dtype.is_floating}
    for backend in BACKENDS:
        with rlops.backend(backend), tf.GradientTape() as tape:
            tape.watch(sources)
            result = ours(**tensors)
            total = tf.reduce_sum(np.cos(np.arange(np.size(result))) * tf.reshape(result, [-1]))
        gradients = tape.gradient(total, sources, unconnected_gradients="zero")
        assert_close([result], [answer["result"]], tolerance, backend)
        theirs = {k: np.array(v) for k, v in answer["gradients"].items()}
        assert_same_gradients(gradients, theirs, tolerance, backend)
