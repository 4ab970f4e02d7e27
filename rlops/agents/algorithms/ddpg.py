"""DDPG (Lillicrap et al., 2016): a deterministic actor that climbs its critic's gradient."""

import dataclasses

import numpy as np
import tensorflow as tf
from gymnasium import spaces

import rlops
from rlops import agents
from rlops.agents import Batch, Metrics, Observation, setting


@dataclasses.dataclass(frozen=True)
class DDPGSettings(agents.OffPolicySettings):
    """DDPG's hyperparameters."""

    learning_rate: float = 3e-3
    unroll: int = 8
    tau: float = setting(0.02, "how far target networks move at each update", 1e-9, 1)
    exploration_noise: float = setting(0.1, "σ of the action noise, in half-widths of the box")


class DDPG(agents.OffPolicyAgent):
    """One critic, with target copies of it and of the actor."""

    settings_class = DDPGSettings
    settings: DDPGSettings
    default_steps = 20_000
    actions_needed = agents.ActionBounds.NEEDED
    fits = staticmethod(agents.ActionBounds.fits)
    num_critics = 1

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Box,
        settings: DDPGSettings,
        rng: np.random.Generator,
    ) -> None:
        super().__init__(observation_space, action_space, settings, rng)
        self.bounds = agents.ActionBounds(action_space)
        self.actor = agents.Network(
            observation_space, action_space.shape, settings, rng, output_scale=0.01
        )
        self.critics, self.target_critics = (
            agents.Critics(self.num_critics, observation_space, action_space, settings, rng)
            for _ in range(2)
        )
        self.target_actor = agents.Network(observation_space, action_space.shape, settings, rng)
        targets = [self.target_actor, self.target_critics]
        rlops.update_target_variables(*agents.target_pairs(targets, [self.actor, self.critics]))
        self.actor_optimizer = agents.Optimizer([self.actor], settings)
        self.critic_optimizer = agents.Optimizer([self.critics], settings)
        self.policy = agents.ContinuousQPolicy(
            self.greedy, self.critics.networks[0], observation_spec=self.actor.observation_spec
        )

    def greedy(self, observation: Observation) -> tf.Tensor:
        """The actor's actions, with no noise."""
        return self.bounds.squash(self.actor(observation))

    def explore(self, observation: Observation, progress: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        action = self.greedy(observation)
        noise = tf.random.stateless_normal(tf.shape(action), seed)
        return self.bounds.perturb(action, self.settings.exploration_noise * noise)

    def update(
        self, batch: Batch, progress: tf.Tensor, seed: tf.Tensor
    ) -> tuple[tf.Tensor, Metrics]:
        next_action = self.bounds.squash(self.target_actor(batch.next_observation))
        (next_q,) = self.target_critics(batch.next_observation, next_action)
        with tf.GradientTape() as tape:
            (q,) = self.critics(batch.observation, batch.action, training=True)
            losses, extra = rlops.dpg_qlearning(q, batch.reward, batch.discount, next_q)
            loss = tf.reduce_mean(batch.weights * losses)
        self.critic_optimizer.minimize(loss, tape, progress)
        self.update_actor_and_targets(batch, progress)
        value = tf.reduce_mean(q) * self.normalization.reward_scale()
        return extra.td_error, {"loss": loss, "value": value}

    def update_actor_and_targets(self, batch: Batch, progress: tf.Tensor) -> None:
        """Moves the actions up the first critic's slope, and the targets after the networks."""
        with tf.GradientTape(persistent=True) as tape:
            action = self.bounds.squash(self.actor(batch.observation, training=True))
            q = self.critics.networks[0](batch.observation, action)
            loss = tf.reduce_mean(self.actor_loss(batch, action, q, tape))
        self.actor_optimizer.minimize(loss, tape, progress)
        targets, sources = [self.target_actor, self.target_critics], [self.actor, self.critics]
        rlops.update_target_variables(*agents.target_pairs(targets, sources), self.settings.tau)

    def actor_loss(
        self, batch: Batch, action: tf.Tensor, q: tf.Tensor, tape: tf.GradientTape
    ) -> tf.Tensor:
        """The `[B]` losses of the actor's `action`, whose value `q` the `tape` has recorded."""
        return rlops.dpg(q, action, tape=tape).loss
