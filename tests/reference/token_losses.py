"""Advantages, weights, penalties and losses on sampled tokens, one sequence at a time."""

import numpy as np

from tests.reference.common import held, held_if, times
from tests.reference.policy_optimisation import (
    clipped_step,
    each_step,
    normalize_advantages,
    ppo_policy_loss,
    selected,
)
from tests.reference.preferences import sigmoid


def sequences(log_probs, mask):
    """Yields each column that has tokens, and the steps at which they stand."""
    for b, column in enumerate(selected(log_probs, mask).T):
        if column.any():
            yield b, np.flatnonzero(column)


def kl_estimate(log_probs, ref_log_probs, estimator="k3", mask=None):
    def token(new, ref):
        log_r = ref - new
        exact = np.minimum(log_r, 20)
        k3 = np.exp(exact) - 1 - exact + (np.exp(20) - 1) * (log_r - exact)
        return dict(k1=-log_r, k2=log_r**2 / 2, k3=k3)[estimator]

    return each_step(token, mask, [0], log_probs, held(ref_log_probs))[0]


def kl_penalized_rewards(scores, log_probs, ref_log_probs, kl_cost, estimator="k1", mask=None):
    kl = kl_estimate(log_probs, ref_log_probs, estimator, mask)
    rewards, pcontinues = -times(kl_cost, kl), np.zeros(kl.shape)
    for b, steps in sequences(log_probs, mask):
        rewards[steps[-1], b] += scores[b]
        pcontinues[: steps[-1], b] = 1
        pcontinues[[t for t in range(steps[0], steps[-1]) if t not in steps], b] = np.inf
    return held(rewards), pcontinues, held(kl)


def ppo_kl_penalty_loss(
    log_probs, old_log_probs, advantages, kl, kl_cost, mask=None, stop_target_gradients=True
):
    kl_cost = held(kl_cost)

    def step(new, old, advantage, divergence):
        return -np.exp(new - old) * advantage + times(kl_cost, divergence), np.exp(new - old)

    fixed = held(old_log_probs), held_if(stop_target_gradients, advantages)
    loss, ratio = each_step(step, mask, [0, 1], log_probs, *fixed, kl)
    return loss, held(ratio)


def adapt_kl_cost(kl_cost, kl, target_kl, gain=None):
    if gain is not None:
        kl_cost = kl_cost * (1 + gain * np.clip((kl - target_kl) / target_kl, -0.2, 0.2))
    elif kl < target_kl / 1.5:
        kl_cost = kl_cost / 2
    elif kl > target_kl * 1.5:
        kl_cost = kl_cost * 2
    return held(np.nan if np.isnan(kl) else kl_cost)


def leave_one_out_advantages(rewards, mask=None):
    advantages = np.zeros(rewards.shape)
    for b, members in sequences(rewards.T, None if mask is None else mask.T):
        for i in members:
            others = rewards[b, members[members != i]]
            advantages[b, i] = rewards[b, i] - (others.mean() if others.size else rewards[b, i])
    return advantages


def reinforce_plus_plus_advantages(rewards, mask=None, discount=1.0, epsilon=1e-8):
    returns = np.zeros(rewards.shape)
    for b, steps in sequences(rewards, mask):
        for i, t in enumerate(steps):
            returns[t, b] = sum(times(discount**k, r) for k, r in enumerate(rewards[steps[i:], b]))
    return held(normalize_advantages(returns, mask, epsilon))


def token_advantages(rewards, values, mask, discount=1.0, lambda_=0.95):
    advantages, returns = np.zeros(rewards.shape), np.zeros(rewards.shape)
    for b, steps in sequences(rewards, mask):
        v, decays = [*values[steps, b], 0], np.broadcast_to(lambda_, rewards.shape)[steps, b]
        deltas = [rewards[t, b] + times(discount, v[i + 1]) - v[i] for i, t in enumerate(steps)]
        for i, t in enumerate(steps):
            for k in range(i, len(steps)):
                advantages[t, b] += times(np.prod(discount * decays[i:k]), deltas[k])
            returns[t, b] = advantages[t, b] + v[i]
    return held(advantages), held(returns)


def truncated_importance_weights(
    log_probs, sampler_log_probs, max_weight=2.0, level="token", drop=False, mask=None
):
    weights = np.zeros(log_probs.shape)
    for b, steps in sequences(log_probs, mask):
        ratios = np.exp(log_probs[steps, b] - sampler_log_probs[steps, b])
        ratios = ratios.prod() if level == "sequence" else ratios
        weights[steps, b] = np.where(ratios > max_weight, 0 if drop else max_weight, ratios)
    return held(weights)


def token_objective(
    sequence,
    log_probs,
    old_log_probs,
    advantages,
    ref_log_probs=None,
    kl_cost=0,
    kl_estimator="k3",
    weight_kl=False,
    importance_weights=None,
    mask=None,
    average="sequence",
    normalizer=None,
):
    """Adds the weights, the KL penalty and the averaging to the loss of one sequence's tokens.

    `sequence(new, old, advantages)` gives their losses, log-ratios and flags.
    """
    old_log_probs, kl_cost = held(old_log_probs), held(kl_cost)
    advantages = np.broadcast_to(held(advantages), log_probs.shape)
    weights = np.ones(log_probs.shape) if importance_weights is None else held(importance_weights)
    token_loss, log_ratio, clipped, ref_kl = np.zeros((4, *log_probs.shape))
    if ref_log_probs is not None:
        ref_kl = kl_estimate(log_probs, ref_log_probs, kl_estimator, mask)
    loss, lengths = np.zeros(log_probs.shape[1]), selected(log_probs, mask).sum(0)
    normalizer = None if normalizer is None else held(normalizer)
    for b, steps in sequences(log_probs, mask):
        i = steps, b
        own, log_ratio[i], clipped[i] = sequence(log_probs[i], old_log_probs[i], advantages[i])
        if weight_kl:
            ref_kl[i] *= np.exp(np.minimum(log_probs[i] - old_log_probs[i], 20))
        token_loss[i] = weights[i] * own + times(kl_cost, ref_kl[i])
        length = lengths[b] if average == "sequence" else lengths.mean()
        loss[b] = token_loss[i].sum() / (length if normalizer is None else normalizer)
    ratio = np.exp(log_ratio)
    return loss, (held(ratio), clipped, held(ratio - 1 - log_ratio), held(ref_kl), token_loss)


def gspo_loss(clip_epsilon=3e-4, clip_epsilon_high=None, **rest):
    clip_epsilon = held(clip_epsilon)
    high = 1 + (clip_epsilon if clip_epsilon_high is None else clip_epsilon_high)

    def sequence(new, old, advantages):
        log_s = (new.sum() - old.sum()) / len(new)
        loss, clipped = clipped_step(np.exp(log_s), advantages[0], 1 - clip_epsilon, high)
        return loss, log_s, clipped

    return token_objective(sequence, **rest)


def gmpo_loss(clip_epsilon=0.4, clip_epsilon_high=None, **rest):
    clip_epsilon = held(clip_epsilon)
    low = np.exp(-clip_epsilon)
    high = np.exp(clip_epsilon if clip_epsilon_high is None else clip_epsilon_high)

    def sequence(new, old, advantages):
        ratios = np.exp(new - old)
        terms = np.minimum(ratios * advantages, np.clip(ratios, low, high) * advantages)
        loss = -np.sign(advantages[0]) * np.prod(np.abs(terms) ** (1 / len(new)))
        return loss, new - old, (ratios < low) | (ratios > high)

    return token_objective(sequence, **rest)


def cispo_loss(max_ratio=5.0, average="token", **rest):
    max_ratio = held(max_ratio)

    def sequence(new, old, advantages):
        ratios = np.exp(new - old)
        loss = -held(np.minimum(ratios, max_ratio)) * advantages * new
        return loss, new - old, ratios > max_ratio

    return token_objective(sequence, average=average, **rest)


def sapo_loss(positive_temperature=1.0, negative_temperature=1.05, **rest):
    positive_temperature = held(positive_temperature)

    def sequence(new, old, advantages):
        tau = np.where(advantages > 0, positive_temperature, negative_temperature)
        return -4 / tau * sigmoid(tau * (np.exp(new - old) - 1)) * advantages, new - old, 0

    return token_objective(sequence, **rest)


def grpo_loss(clip_epsilon=0.2, clip_epsilon_high=None, dual_clip=None, **rest):
    def sequence(new, old, advantages):
        clips = clip_epsilon, clip_epsilon_high, dual_clip
        loss, (_, clipped, _) = ppo_policy_loss(new, old, advantages, *clips)
        return loss, new - old, clipped

    return token_objective(sequence, **rest)
