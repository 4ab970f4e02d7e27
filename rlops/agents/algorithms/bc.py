"""Behaviour cloning (Pomerleau, 1988): the logged actions, by maximum likelihood."""

import dataclasses
from typing import ClassVar

import numpy as np
import tensorflow as tf
from gymnasium import spaces

import rlops
from rlops import agents
from rlops.agents import ActionSpace, Batch, Metrics, Observation


@dataclasses.dataclass(frozen=True)
class BCSettings(agents.OffPolicySettings):
    """Behaviour cloning's hyperparameters."""

    learning_rate: float = 3e-3
    hidden_activation: str = "relu"
    batch_size: int = 256
    n_step: int = 10
    data_share: float = 1.0


class BC(agents.OffPolicyAgent):
    """The values that its policy gives are those of the logged policy, and steer nothing."""

    settings_class: ClassVar[type[agents.Settings]] = BCSettings
    default_steps = 20_000

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: ActionSpace,
        settings: BCSettings,
        rng: np.random.Generator,
    ) -> None:
        super().__init__(observation_space, action_space, settings, rng)
        self.actor = agents.Actor(observation_space, action_space, settings, rng)
        self.value = agents.Network(observation_space, [], settings, rng)
        self.actor_optimizer = agents.Optimizer([self.actor], settings)
        self.value_optimizer = agents.Optimizer([self.value], settings)
        parts = self.actor.network, self.value, self.actor.distribution
        self.policy = agents.StochasticPolicy(*parts, observation_spec=self.value.observation_spec)

    def explore(self, observation: Observation, progress: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        return self.actor.distribution.choose(self.actor.network(observation), seed)

    def update(
        self, batch: Batch, progress: tf.Tensor, seed: tf.Tensor
    ) -> tuple[tf.Tensor, Metrics]:
        next_value = self.value(batch.next_observation)
        with tf.GradientTape(persistent=True) as tape:
            log_prob, entropy = self.actor.assess(batch.observation, batch.action, training=True)
            value = self.value(batch.observation, training=True)
            td = rlops.td_learning(value, batch.reward, batch.discount, next_value)
            loss, value_loss = -tf.reduce_mean(log_prob), tf.reduce_mean(td.loss)
        self.actor_optimizer.minimize(loss, tape, progress)
        self.value_optimizer.minimize(value_loss, tape, progress)
        value = tf.reduce_mean(value) * self.normalization.reward_scale()
        return td.extra.td_error, {"loss": loss, "entropy": tf.reduce_mean(entropy), "value": value}
