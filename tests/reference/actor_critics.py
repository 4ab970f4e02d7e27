"""TD3, SAC, soft and Munchausen Q-learning, CQL and IQL."""

import numpy as np

from tests.reference.common import held, huber, log_softmax, mean_under, softmax, taken
from tests.reference.distributions import categorical_entropy, each_row, known_noise, legal_only
from tests.reference.returns import td_targets
from tests.reference.values import qv_learning


def td3_target_action(actions, low, high, noise_std=0.2, noise_clip=0.5):
    noise = np.clip(noise_std * known_noise(actions.shape), -noise_clip, noise_clip)
    return held(np.clip(actions + noise * (high - low) / 2, low, high))


def iql_critic_loss(q_tm1, r_t, pcont_t, v_t, huber_delta=None):
    target = held(td_targets(r_t, pcont_t, v_t))
    return sum(huber(target - q, huber_delta) for q in q_tm1), (target, target - q_tm1)


def td3_critic_loss(q_t, **rest):
    return iql_critic_loss(v_t=q_t.min(0), **rest)


def sac_critic_loss(q_t, log_probs_t, temperature, **rest):
    return iql_critic_loss(v_t=q_t.min(0) - temperature * log_probs_t, **rest)


def sac_actor_loss(log_probs, q_values, temperature):
    return held(temperature) * log_probs - q_values.min(0), (q_values.min(0), -log_probs)


def sac_temperature_loss(log_temperature, log_probs, target_entropy):
    alpha = np.exp(log_temperature)
    return -alpha * held(log_probs) - alpha * held(target_entropy), held(alpha)


def discrete_sac_actor_loss(logits, q_values, temperature, legal_actions_mask=None):
    logits, q = legal_only(logits, legal_actions_mask), held(q_values).min(0)
    loss = each_row(mean_under, softmax(logits), held(temperature) * log_softmax(logits) - q)
    return loss, (each_row(mean_under, softmax(logits), q), categorical_entropy(logits))


def discrete_sac_critic_loss(
    q_tm1, a_tm1, q_t, logits_t, temperature, legal_actions_mask_t=None, **rest
):
    loss, _ = discrete_sac_actor_loss(logits_t, q_t, temperature, legal_actions_mask_t)
    return iql_critic_loss(np.array([taken(q, a_tm1) for q in q_tm1]), v_t=-loss, **rest)


def discrete_sac_temperature_loss(logits, legal_actions_mask=None, **rest):
    return sac_temperature_loss(log_probs=-categorical_entropy(logits, legal_actions_mask), **rest)


def soft_value(q, temperature, legal):
    return temperature * np.log(np.exp(legal_only(q, legal) / temperature).sum(-1))


def soft_qlearning(q_t, temperature, legal_actions_mask_t=None, **rest):
    return qv_learning(v_t=soft_value(q_t, temperature, legal_actions_mask_t), **rest)


def munchausen_qlearning(
    a_tm1,
    r_t,
    q_t,
    target_q_tm1,
    temperature=0.03,
    bonus_scale=0.9,
    bonus_min=-1,
    legal_actions_mask=None,
    legal_actions_mask_t=None,
    **rest,
):
    """The paper's equation 2, with its expectation under π."""
    before = log_softmax(legal_only(target_q_tm1, legal_actions_mask) / temperature)
    after = log_softmax(legal_only(q_t, legal_actions_mask_t) / temperature)
    bonus = bonus_scale * np.clip(temperature * taken(before, a_tm1), bonus_min, 0)
    v_t = each_row(mean_under, np.exp(after), q_t - temperature * after)
    return qv_learning(a_tm1=a_tm1, r_t=r_t + bonus, v_t=v_t, **rest)


def cql_loss(q_values, actions, temperature=1, legal_actions_mask=None):
    soft = soft_value(q_values, held(temperature), legal_actions_mask)
    return soft - taken(q_values, actions), (soft, taken(q_values, actions))


def continuous_cql_loss(q_values, sample_q_values, sample_log_probs, temperature=1):
    temperature, density = held(temperature), np.exp(held(sample_log_probs))
    soft = temperature * np.log((np.exp(sample_q_values / temperature) / density).mean(0))
    return soft - q_values, (soft, q_values)


def expectile_loss(predictions, targets, expectile, stop_target_gradients=True):
    targets = held(targets) if stop_target_gradients else targets
    error = targets - predictions
    return np.abs(held(expectile) - (error < 0)) * error**2, (targets, error)


def iql_value_loss(values, q_values, expectile=0.7):
    return expectile_loss(values, q_values.min(0), expectile)


def iql_actor_loss(log_probs, q_values, values, inverse_temperature=3, max_weight=100):
    advantage = held(q_values.min(0) - values)
    weight = held(np.minimum(np.exp(inverse_temperature * advantage), max_weight))
    return -weight * log_probs, (advantage, weight)
