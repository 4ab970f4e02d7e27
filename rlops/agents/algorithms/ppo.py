"""Proximal policy optimisation (Schulman et al., 2017), on one machine or several."""

import dataclasses
import math
from typing import ClassVar, NamedTuple

import numpy as np
import tensorflow as tf
from gymnasium import spaces

import rlops
from rlops import agents
from rlops.agents import ActionSpace, Metrics, Observation, Rollout, Transition, merge_time, setting


@dataclasses.dataclass(frozen=True)
class PPOSettings(agents.Settings):
    """PPO's hyperparameters. Sizes are per worker."""

    discount: float = 0.98
    max_gradient_norm: float = 0.5
    unroll: int = 64
    gae_lambda: float = setting(0.9, "λ of generalised advantage estimation", high=1)
    clip_epsilon: float = setting(0.2, "how far the probability ratio may leave 1", 1e-6, 1)
    epochs: int = setting(10, "passes over each rollout", low=1)
    batch_size: int = setting(128, "steps in a minibatch", low=1)
    value_cost: float = setting(0.5, "weight of the critic's loss")
    entropy_cost: float = setting(0.0, "weight of the entropy bonus")
    target_kl: float = setting(0.0, "a minibatch with more KL is the rollout's last; 0 is none")
    final_clip_scale: float = setting(1.0, "what is left of clip_epsilon at the last step", high=1)
    final_entropy_scale: float = setting(1.0, "and what is left of entropy_cost", high=1)


class Minibatch(NamedTuple):
    """`[B]` steps. `mask` is false on the padding of a rollout's last minibatch."""

    observation: Observation
    action: tf.Tensor
    log_prob: tf.Tensor
    advantage: tf.Tensor
    value_target: tf.Tensor
    mask: tf.Tensor


class PPO(agents.OnPolicyAgent):
    """PPO with a clipped objective.

    Given a `strategy`, it learns from the rollouts of all workers. They start from the same
    weights and apply the same gradients, so their copies of the networks stay equal.
    """

    settings_class: ClassVar[type[agents.Settings]] = PPOSettings
    settings: PPOSettings
    supports_workers = True

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: ActionSpace,
        settings: PPOSettings,
        rng: np.random.Generator,
    ) -> None:
        super().__init__(observation_space, action_space, settings, rng)
        self._clip_schedule = agents.Schedule(settings.clip_epsilon, settings.final_clip_scale)
        self._entropy_schedule = agents.Schedule(
            settings.entropy_cost, settings.final_entropy_scale
        )
        # It is a small part of a round, and would take XLA longer to compile than it saves.
        self._prepare = self.compiled(self.prepare, xla=False)
        self._run_epochs = self.compiled(self._epochs)

    def learn(self, rollout: Rollout, progress: tf.Tensor, rng: agents.Rng) -> Metrics:
        return self._run_epochs(self._prepare(rollout), self.rows(rollout, rng), progress)

    def rows(self, rollout: Rollout, rng: agents.Rng) -> np.ndarray:
        """The rows of each minibatch of each epoch."""
        size, settings = math.prod(rollout.log_prob.shape), self.settings
        return agents.shuffled_rows(size, settings.batch_size, settings.epochs, rng)

    def _epochs(self, data: tuple[tf.Tensor, ...], rows: tf.Tensor, progress: tf.Tensor) -> Metrics:
        self._clip_schedule.move_to(progress)
        self._entropy_schedule.move_to(progress)

        def step(rows: tf.Tensor) -> Metrics:
            gradients, metrics = self.gradients(self.minibatch(data, rows))
            self.optimizer.apply(gradients, progress)
            return metrics

        until = self._has_moved_too_far if self.settings.target_kl else None
        *_, advantages, returns = data
        explained = agents.explained_variance(returns - advantages, returns)
        return agents.run_updates(step, rows, until=until) | {"explained_variance": explained}

    def _has_moved_too_far(self, metrics: Metrics) -> tf.Tensor:
        if "approx_kl" not in metrics:
            raise agents.RunError(f"target_kl needs an approx_kl from {type(self).__name__}.loss.")
        return metrics["approx_kl"] > self.settings.target_kl

    def prepare(self, rollout: Rollout) -> tuple[tf.Tensor, ...]:
        """The fields of `Minibatch` but its mask, for all `[T·B]` steps."""
        steps = rollout.steps
        values, next_values = (tf.reshape(x, steps.reward.shape) for x in self.values(steps))
        advantages, returns = rlops.generalized_advantage_estimation(
            steps.reward,
            tf.where(steps.terminated, 0.0, self.settings.discount),
            values,
            next_values,
            self.settings.gae_lambda,
            truncated=steps.truncated,
        )
        fields = steps.observation, steps.action, rollout.log_prob, advantages, returns
        return tuple(map(merge_time, fields))

    def values(self, steps: Transition) -> tuple[tf.Tensor, tf.Tensor]:
        """The `[T·B]` values of the observations, and of the next ones."""
        values = self.critic(merge_time(steps.observation))
        return values, self.critic(merge_time(steps.next_observation))

    def minibatch(self, data: tuple[tf.Tensor, ...], rows: tf.Tensor) -> Minibatch:
        """The `rows` of `data`, where −1 is padding."""
        return Minibatch._make([*agents.take_rows(data, rows), rows >= 0])

    def assess(self, batch: Minibatch) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """What the networks say now: `[B]` log-probabilities, entropies and values."""
        log_prob, entropy = self.actor.assess(batch.observation, batch.action, training=True)
        return log_prob, entropy, self.critic(batch.observation, training=True)

    def loss(self, batch: Minibatch) -> tuple[tf.Tensor, Metrics]:
        """The loss and diagnostics, as means over the unmasked steps of all replicas."""
        log_prob, entropy, value = self.assess(batch)
        advantage = rlops.normalize_advantages(batch.advantage, batch.mask, across_replicas=True)
        policy = rlops.ppo_policy_loss(
            log_prob, batch.log_prob, advantage, self._clip_schedule.value, mask=batch.mask
        )
        value_loss = 0.5 * (value - batch.value_target) ** 2
        bonus = self._entropy_schedule.value * entropy
        loss = policy.loss + self.settings.value_cost * value_loss - bonus
        diagnostics = {
            "value_loss": value_loss,
            "entropy": entropy,
            "approx_kl": policy.extra.approx_kl,
            "clip_fraction": policy.extra.clipped,
        }
        # One mean for all, since each costs a round trip between the workers.
        terms = tf.stack([loss, *map(tf.stop_gradient, diagnostics.values())])
        mask = tf.broadcast_to(batch.mask, tf.shape(terms))
        means = tf.unstack(rlops.masked_mean(terms, mask, axis=1, across_replicas=True))
        return means[0], dict(zip(["loss", *diagnostics], means, strict=True))

    def gradients(self, batch: Minibatch) -> tuple[list[tf.Tensor], Metrics]:
        """The gradient of `loss` on every worker's `batch` joined, and its diagnostics."""
        if self.strategy.num_replicas_in_sync == 1:
            with tf.GradientTape() as tape:
                loss, metrics = self.loss(batch)
            return self.optimizer.gradients(loss, tape), metrics

        devices, parameters = len(self.strategy.extended.worker_devices), self.optimizer.parameters

        def on_replica(batch: Minibatch) -> tuple[tf.Tensor, Metrics]:
            if devices > 1:
                first = tf.distribute.get_replica_context().replica_id_in_sync_group % devices
                batch = tf.nest.map_structure(lambda x: tf.identity(x)[first::devices], batch)
            with tf.GradientTape() as tape:
                loss, metrics = self.loss(batch)
            parts = [tf.reshape(part, [-1]) for part in self.optimizer.gradients(loss, tape)]
            return tf.concat(parts, 0), metrics

        # Each replica has the gradient of its own rows' share of the mean, so they add up.
        packed, metrics = self.strategy.run(on_replica, (batch,))
        packed = self.strategy.reduce("SUM", packed, axis=None)
        parts = tf.split(packed, [p.shape.num_elements() for p in parameters])
        gradients = [tf.reshape(part, p.shape) for part, p in zip(parts, parameters, strict=True)]
        return gradients, self.strategy.experimental_local_results(metrics)[0]
