"""Implicit Q-learning (Kostrikov et al., 2022), which asks about no action outside the data."""

import dataclasses

import numpy as np
import tensorflow as tf
from gymnasium import spaces

import rlops
from rlops import agents
from rlops.agents import Batch, Metrics, Observation, setting


@dataclasses.dataclass(frozen=True)
class IQLSettings(agents.OffPolicySettings):
    """IQL's hyperparameters."""

    learning_rate: float = 3e-3
    hidden_activation: str = "silu"
    layer_norm: bool = True
    unroll: int = 8
    tau: float = setting(0.02, "how far target networks move at each update", 1e-9, 1)
    expectile: float = setting(0.7, "of Q over the logged actions, which V learns", 0.5, 1)
    inverse_temperature: float = setting(3.0, "β, for advantages in units of their batch's spread")


class IQL(agents.OffPolicyAgent):
    """The actor clones the logged actions, each weighted by the exponential of its advantage."""

    settings_class = IQLSettings
    settings: IQLSettings
    default_steps = 30_000
    actions_needed = agents.ActionBounds.NEEDED
    fits = staticmethod(agents.ActionBounds.fits)

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Box,
        settings: IQLSettings,
        rng: np.random.Generator,
    ) -> None:
        super().__init__(observation_space, action_space, settings, rng)
        self.actor = agents.Actor(observation_space, action_space, settings, rng)
        self.value = agents.Network(observation_space, [], settings, rng)
        self.critics, self.target_critics = (
            agents.Critics(2, observation_space, action_space, settings, rng) for _ in range(2)
        )
        rlops.update_target_variables(*agents.target_pairs(self.target_critics, self.critics))
        self.actor_optimizer = agents.Optimizer([self.actor], settings)
        self.critic_optimizer = agents.Optimizer([self.critics, self.value], settings)
        parts = self.actor.network, self.value, self.actor.distribution
        self.policy = agents.StochasticPolicy(*parts, observation_spec=self.value.observation_spec)

    def explore(self, observation: Observation, progress: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        return self.actor.distribution.choose(self.actor.network(observation), seed)

    def update(
        self, batch: Batch, progress: tf.Tensor, seed: tf.Tensor
    ) -> tuple[tf.Tensor, Metrics]:
        target_q = self.target_critics(batch.observation, batch.action)
        next_value = self.value(batch.next_observation)
        with tf.GradientTape() as tape:
            value = self.value(batch.observation, training=True)
            q = self.critics(batch.observation, batch.action, training=True)
            expectile = rlops.iql_value_loss(value, target_q, self.settings.expectile)
            critic = rlops.iql_critic_loss(q, batch.reward, batch.discount, next_value)
            loss = tf.reduce_mean(batch.weights * (expectile.loss + critic.loss))
        self.critic_optimizer.minimize(loss, tape, progress)

        # The size of an advantage depends on the task and on the length of its steps.
        spread = tf.math.reduce_std(expectile.extra.td_error)
        beta = tf.math.divide_no_nan(self.settings.inverse_temperature, spread)
        with tf.GradientTape() as tape:
            log_prob, _ = self.actor.assess(batch.observation, batch.action, training=True)
            actor_loss = tf.reduce_mean(rlops.iql_actor_loss(log_prob, target_q, value, beta).loss)
        self.actor_optimizer.minimize(actor_loss, tape, progress)

        pairs = agents.target_pairs(self.target_critics, self.critics)
        rlops.update_target_variables(*pairs, self.settings.tau)
        value = tf.reduce_mean(value) * self.normalization.reward_scale()
        return critic.extra.td_error[0], {"loss": loss, "actor_loss": actor_loss, "value": value}
