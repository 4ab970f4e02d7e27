"""DQN (Mnih et al., 2015) with double Q-learning, n-step returns and prioritised replay."""

import dataclasses
from collections.abc import Sequence
from typing import ClassVar

import numpy as np
import tensorflow as tf
from gymnasium import spaces

import rlops
from rlops import agents
from rlops.agents import Batch, Metrics, Observation, setting


@dataclasses.dataclass(frozen=True)
class QLearningSettings(agents.OffPolicySettings):
    """What DQN and its relatives have."""

    learning_rate: float = 3e-3
    n_step: int = 5
    target_period: int = setting(64, "updates between copies to the target network", low=1)
    final_epsilon: float = setting(0.05, "ε once it has fallen from 1", high=1)
    exploration_fraction: float = setting(0.1, "share of the steps over which ε falls", 1e-6, 1)


@dataclasses.dataclass(frozen=True)
class DQNSettings(QLearningSettings):
    """DQN's hyperparameters."""

    priority_exponent: float = 0.5
    huber_delta: float = setting(10.0, "scaled TD error beyond which the loss is linear", low=1e-6)


class DQN(agents.OffPolicyAgent):
    """Learns one value for each action. With `per_action`, a subclass learns several."""

    settings_class: ClassVar[type[agents.Settings]] = DQNSettings
    settings: DQNSettings
    policy: agents.QPolicy
    default_steps = 150_000
    actions_needed = "Discrete"
    supports_masks = True

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Discrete,
        settings: QLearningSettings,
        rng: np.random.Generator,
        *,
        per_action: Sequence[int] = (),
    ) -> None:
        super().__init__(observation_space, action_space, settings, rng)
        shape = [int(action_space.n), *per_action]
        self.network = self.make_network(observation_space, shape, rng)
        self.target_network = self.make_network(observation_space, shape, rng)
        rlops.update_target_variables(*agents.target_pairs(self.target_network, self.network))
        self.updates_since_copy = tf.Variable(0, dtype=tf.int64, trainable=False)
        self.optimizer = agents.Optimizer([self.network], settings)
        self.policy = agents.QPolicy(self.network, observation_spec=self.network.observation_spec)

    @staticmethod
    def fits(action_space: spaces.Space) -> bool:
        return isinstance(action_space, spaces.Discrete)

    def make_network(
        self, observation_space: spaces.Space, shape: Sequence[int], rng: np.random.Generator
    ) -> agents.Network:
        """A new network from observations to `[B, *shape]`."""
        return agents.Network(observation_space, shape, self.settings, rng)

    def explore(self, observation: Observation, progress: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        final, fraction = self.settings.final_epsilon, self.settings.exploration_fraction
        epsilon = agents.linear_decay(final, progress, fraction)
        observation, legal = agents.split_mask(observation)
        return self.policy.act(observation, epsilon, legal, seed=seed).action

    def update(
        self, batch: Batch, progress: tf.Tensor, seed: tf.Tensor
    ) -> tuple[tf.Tensor, Metrics]:
        next_observation, next_legal = agents.split_mask(batch.next_observation)
        next_q_values = self.policy.q_values(next_observation)
        if next_legal is not None:
            next_q_values = tf.where(next_legal, next_q_values, next_q_values.dtype.min)
        with tf.GradientTape() as tape:
            losses, priorities = self.loss(batch, next_q_values)
            loss = tf.reduce_mean(batch.weights * losses)
        self.optimizer.minimize(loss, tape, progress)
        pairs = agents.target_pairs(self.target_network, self.network)
        period = self.settings.target_period
        rlops.periodic_target_update(*pairs, period, counter=self.updates_since_copy)
        value = tf.reduce_mean(tf.reduce_max(next_q_values, 1))
        return priorities, {"loss": loss, "value": value * self.normalization.reward_scale()}

    def loss(self, batch: Batch, next_q_values: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The `[B]` losses and priorities.

        `next_q_values` `[B, A]` are the online network's, to choose the next action by. Those of
        illegal actions are the lowest float there is.
        """
        loss, extra = rlops.double_qlearning(
            q_tm1=self.network(batch.observation, training=True),
            a_tm1=batch.action,
            r_t=batch.reward,
            pcont_t=batch.discount,
            q_t_value=self.target_network(batch.next_observation),
            q_t_selector=next_q_values,
            huber_delta=self.settings.huber_delta,
        )
        return loss, extra.td_error
