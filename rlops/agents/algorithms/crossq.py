"""CrossQ (Bhatt et al., 2024): SAC with batch renormalisation in place of target networks."""

import dataclasses
import math

import keras
import numpy as np
import tensorflow as tf
from gymnasium import spaces

import rlops
from rlops import agents
from rlops.agents import Batch, Metrics, Observation, setting

_LOG_STD_RANGE = (-10.0, 2.0)


@dataclasses.dataclass(frozen=True)
class CrossQSettings(agents.OffPolicySettings):
    """CrossQ's hyperparameters. `width` is the actor's."""

    normalize_observations: bool = False  # Each network's first layer does that.
    normalize_rewards: bool = False  # Scaled ones drown in the noise of the batch's statistics.
    learning_rate: float = 3e-3
    unroll: int = 8
    critic_width: int = setting(128, "units in each hidden layer of the critics", low=1)
    policy_delay: int = setting(3, "critic updates for each of the actor", low=1)
    adam_beta1: float = setting(0.5, "decay of Adam's mean of the gradients", high=0.999)
    renormalization_warmup: int = setting(
        100_000, "a network's first updates, with plain batch norm"
    )
    initial_temperature: float = setting(0.2, "weight α of the entropy at the start", low=1e-9)
    target_entropy: float = setting(
        -1.0, "entropy that α steers to, for each action dimension scaled to ±1", low=-math.inf
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.layer_norm or self.orthogonal_init:
            raise agents.RunError("CrossQ's layers take neither layer_norm nor orthogonal_init.")


class Ensemble(tf.Module):
    """A torso, and `members` MLPs that renormalise the input of each of their layers."""

    def __init__(
        self,
        members: int,
        width: int,
        outputs: int,
        observation_space: spaces.Space,
        settings: CrossQSettings,
        rng: np.random.Generator,
    ) -> None:
        super().__init__()
        self.torso = agents.make_torso(observation_space, settings, rng)
        self.layers: list[keras.Layer] = []
        hidden = "relu" if settings.hidden_activation == "default" else settings.hidden_activation
        for units, activation in [(width, hidden)] * settings.depth + [(outputs, None)]:
            axis, seed = (0, -1) if self.layers else -1, int(rng.integers(2**31))
            self.layers += [
                rlops.layers.BatchRenormalization(
                    axis, warmup_steps=settings.renormalization_warmup, dtype="float32"
                ),
                rlops.layers.EnsembleDense(members, units, activation, seed=seed, dtype="float32"),
            ]

    def __call__(
        self, observation: Observation, *action: tf.Tensor, training: bool = False
    ) -> tf.Tensor:
        """`[members, B, outputs]`. Only `training` uses the batch's statistics, and keeps them."""
        x = self.torso(observation, training)
        x = tf.concat([self.torso.regularized(x) if training else x, *action], 1)
        for layer in self.layers:
            x = layer(x, training=training)
        return x


class CrossQ(agents.OffPolicyAgent):
    """The critics see each step and its successor in one batch, whose statistics both share."""

    settings_class = CrossQSettings
    settings: CrossQSettings
    default_steps = 20_000
    actions_needed = agents.ActionBounds.NEEDED
    fits = staticmethod(agents.ActionBounds.fits)

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Box,
        settings: CrossQSettings,
        rng: np.random.Generator,
    ) -> None:
        super().__init__(observation_space, action_space, settings, rng)
        self.bounds, size = agents.ActionBounds(action_space), action_space.shape[0]
        self.actor = Ensemble(1, settings.width, 2 * size, observation_space, settings, rng)
        self.critics = Ensemble(2, settings.critic_width, 1, observation_space, settings, rng)
        spec = self.actor.torso.observation_spec
        example = tf.nest.map_structure(lambda x: tf.zeros([1, *x.shape], x.dtype), spec)
        self.values(example, self.greedy(example))  # This makes the variables.
        self.log_temperature = tf.Variable(math.log(settings.initial_temperature))
        self.actor_optimizer, self.critic_optimizer, self.temperature_optimizer = (
            agents.Optimizer([part], settings, beta1=settings.adam_beta1)
            for part in (self.actor, self.critics, self.log_temperature)
        )
        self._target_entropy = settings.target_entropy * size
        self.policy = agents.ContinuousQPolicy(
            self.greedy, lambda *step: self.values(*step)[0], observation_spec=spec
        )
        self.policy.sampler = lambda observation, seed: self.sample(observation, seed)[0]

    def values(
        self, observation: Observation, action: tf.Tensor, *, training: bool = False
    ) -> tf.Tensor:
        """The `[2, B]` values of both critics."""
        unit = tf.math.divide_no_nan(action - self.bounds.centre, self.bounds.radius)
        return self.critics(observation, unit, training=training)[..., 0]

    def greedy(self, observation: Observation) -> tf.Tensor:
        """The actor's actions, with no noise."""
        return self.bounds.squash(tf.split(self.actor(observation)[0], 2, 1)[0])

    def sample(
        self, observation: Observation, seed: tf.Tensor, *, training: bool = False
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Actions, and their log-densities as if the box were ±1."""
        mean, log_std = tf.split(self.actor(observation, training=training)[0], 2, 1)
        drawn = rlops.squashed_gaussian_sample(
            mean, tf.clip_by_value(log_std, *_LOG_STD_RANGE), seed=seed
        )
        return self.bounds.centre + self.bounds.radius * drawn.action, drawn.log_prob

    def explore(self, observation: Observation, progress: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        return self.sample(observation, seed)[0]

    def update(
        self, batch: Batch, progress: tf.Tensor, seed: tf.Tensor
    ) -> tuple[tf.Tensor, Metrics]:
        critic_seed, actor_seed = tf.unstack(tf.random.split(seed))
        temperature = tf.exp(self.log_temperature)
        next_action, next_log_prob = self.sample(batch.next_observation, critic_seed)
        both = tf.nest.map_structure(
            lambda *x: tf.concat(x, 0),
            (batch.observation, batch.action),
            (batch.next_observation, next_action),
        )
        with tf.GradientTape() as tape:
            q, next_q = tf.split(self.values(*both, training=True), 2, 1)
            losses, extra = rlops.sac_critic_loss(
                q, batch.reward, batch.discount, next_q, next_log_prob, temperature
            )
            loss = tf.reduce_mean(batch.weights * losses)
        self.critic_optimizer.minimize(loss, tape, progress)
        tf.cond(
            self.critic_optimizer.step % self.settings.policy_delay == 0,
            lambda: self.update_actor(batch.observation, progress, actor_seed),
            lambda: None,
        )
        return extra.td_error[0], {
            "loss": loss,
            "value": tf.reduce_mean(q[0]) * self.normalization.reward_scale(),
            "entropy": -tf.reduce_mean(next_log_prob),
            "temperature": temperature,
        }

    def update_actor(self, observation: Observation, progress: tf.Tensor, seed: tf.Tensor) -> None:
        """One step of the actor, and of the temperature, as in SAC."""
        with tf.GradientTape(persistent=True) as tape:
            action, log_prob = self.sample(observation, seed, training=True)
            values = self.values(observation, action)
            actor = rlops.sac_actor_loss(log_prob, values, tf.exp(self.log_temperature))
            dual = rlops.sac_temperature_loss(self.log_temperature, log_prob, self._target_entropy)
            actor_loss, dual_loss = tf.reduce_mean(actor.loss), tf.reduce_mean(dual.loss)
        self.actor_optimizer.minimize(actor_loss, tape, progress)
        self.temperature_optimizer.minimize(dual_loss, tape, progress)
