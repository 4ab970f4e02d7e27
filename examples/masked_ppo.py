"""PPO (Schulman et al., 2017) with legal-action masks, on a game of picking cards.

Each step deals some of `CARDS` cards, and only those are legal. Taking the highest pays 1, and any
other nothing. Card 0 also ends the game, which otherwise runs to a time limit.
"""

from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf

import rlops

CARDS, TIME_LIMIT = 5, 6
ENVS, STEPS, ROLLOUTS, EPOCHS = 32, 16, 40, 4
GAMMA, LAMBDA = 0.8, 0.9

keras.utils.set_random_seed(0)
rng = np.random.default_rng(0)


class Games:
    """`ENVS` games, stepped together. The hand is both the observation and the legal actions."""

    def __init__(self) -> None:
        self.hand, self.time = self.deal(), np.zeros(ENVS, int)

    @staticmethod
    def deal() -> np.ndarray:
        sizes = rng.integers(2, CARDS, size=(ENVS, 1))  # A choice, so card 0 is never forced.
        return rng.permuted(np.arange(CARDS) < sizes, axis=1)

    def step(self, action: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns the rewards, `terminated` and `truncated`."""
        assert self.hand[np.arange(ENVS), action].all(), "an illegal action"
        reward = action == (self.hand * np.arange(CARDS)).max(-1)
        self.hand = self.deal()
        self.time += 1
        return reward.astype(np.float32), action == 0, self.time == TIME_LIMIT

    def reset(self, which: np.ndarray) -> None:
        self.hand = np.where(which[:, None], self.deal(), self.hand)
        self.time[which] = 0


class Rollout(NamedTuple):
    """Every field is `[T, B, ...]`."""

    hands: np.ndarray
    actions: np.ndarray
    log_probs: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    next_hands: np.ndarray


policy, critic = keras.layers.Dense(CARDS), keras.layers.Dense(1)
policy.build([None, CARDS])
critic.build([None, CARDS])
variables = policy.trainable_variables + critic.trainable_variables
optimizer = keras.optimizers.Adam(0.05)
optimizer.build(variables)


def logits_of(hands: tf.Tensor) -> tf.Tensor:
    """Acting and learning share this, so their log-probabilities are under the same mask."""
    return rlops.masked_logits(policy(tf.cast(hands, tf.float32)), legal_actions_mask=hands)


def values_of(hands: tf.Tensor) -> tf.Tensor:
    return critic(tf.cast(hands, tf.float32))[..., 0]


@tf.function
def act(hands: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    logits = logits_of(hands)
    actions = rlops.categorical_sample(tf.nn.softmax(logits))
    return actions, rlops.log_probs_from_logits_and_actions(logits, actions)


def collect(games: Games) -> Rollout:
    rows = []
    for _ in range(STEPS):
        hands = games.hand
        actions, log_probs = map(np.array, act(hands))
        rewards, terminated, truncated = games.step(actions)
        # The next hand is stored before the reset: a time limit bootstraps from it.
        rows.append((hands, actions, log_probs, rewards, terminated, truncated, games.hand))
        games.reset(terminated | truncated)
    return Rollout(*map(np.stack, zip(*rows, strict=True)))


@tf.function
def learn(rollout: Rollout) -> None:
    """Estimates the advantages once, then takes `EPOCHS` gradient steps on the whole rollout."""
    old_values = values_of(rollout.hands)
    advantages, returns = rlops.generalized_advantage_estimation(
        rewards=rollout.rewards,
        pcontinues=tf.where(rollout.terminated, 0.0, GAMMA),
        values=old_values,
        next_values=values_of(rollout.next_hands),
        lambda_=LAMBDA,
        truncated=rollout.truncated,
    )
    advantages = rlops.normalize_advantages(advantages)

    for _ in tf.range(EPOCHS):
        with tf.GradientTape() as tape:
            logits = logits_of(rollout.hands)
            log_probs = rlops.log_probs_from_logits_and_actions(logits, rollout.actions)
            policy_loss, _ = rlops.ppo_policy_loss(log_probs, rollout.log_probs, advantages)
            value_loss, _ = rlops.ppo_value_loss(values_of(rollout.hands), old_values, returns)
            entropy = rlops.categorical_entropy(logits)
            loss = tf.reduce_mean(policy_loss + 0.5 * value_loss - 0.01 * entropy)
        optimizer.apply(tape.gradient(loss, variables), variables)


games, scores = Games(), []
for _ in range(ROLLOUTS):
    rollout = collect(games)
    learn(rollout)
    scores.append(rollout.rewards.mean())

# Perfect play is worth 1 / (1 - γ) = 5. Taking the time limit for a termination about halves it.
value = float(tf.reduce_mean(values_of(rollout.hands)))
print(f"Reward per step: {scores[0]:.2f} at first, {scores[-1]:.2f} at last. Value: {value:.2f}.")
assert scores[0] < 0.6 and scores[-1] > 0.95
assert abs(value - 1 / (1 - GAMMA)) < 0.5
