"""Proximal policy optimisation (Schulman et al., 2017), on one machine or several."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

import rlops
from rlops.agents.agent import Metrics
from rlops.agents.on_policy import OnPolicyAgent, Rollout, merge_time
from rlops.agents.settings import Settings, setting


@dataclasses.dataclass(frozen=True)
class PPOSettings(Settings):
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


class Minibatch(NamedTuple):
    """`[B]` steps. `mask` is false on the padding of a rollout's last minibatch."""

    observation: Any
    action: Any
    log_prob: Any
    advantage: Any
    value_target: Any
    mask: Any


class PPO(OnPolicyAgent):
    """PPO with a clipped objective.

    Given a `strategy`, it learns from the rollouts of all workers. They start from the same
    weights and apply the same gradients, so their copies of the networks stay equal.
    """

    settings_class = PPOSettings
    default_steps = 100_000
    supports_workers = True

    def __init__(
        self, observation_space: Any, action_space: Any, settings: Any, rng: np.random.Generator
    ) -> None:
        super().__init__(observation_space, action_space, settings, rng)
        self.strategy = tf.distribute.get_strategy()
        self._prepare, self._update = self.function(self.prepare), self.function(self.update)

    def learn(self, rollout: Rollout, progress: Any, rng: np.random.Generator) -> Metrics:
        data = self._prepare(rollout)
        size = rollout.log_prob.size
        batch_size = min(self.settings.batch_size, size)
        metrics = []
        for _ in range(self.settings.epochs):
            order = np.pad(rng.permutation(size), (0, -size % batch_size), constant_values=-1)
            for rows in order.reshape(-1, batch_size):
                metrics.append(self._update(data, rows, progress))
        return {name: np.mean([m[name].numpy() for m in metrics]) for name in metrics[0]}

    def prepare(self, rollout: Rollout) -> tuple[tf.Tensor, ...]:
        """The fields of `Minibatch` but its mask, for all `[T·B]` steps."""
        steps = rollout.steps
        values, next_values = (
            tf.reshape(self.critic(merge_time(observation)), steps.reward.shape)
            for observation in (steps.observation, steps.next_observation)
        )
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

    def loss(self, batch: Minibatch) -> tuple[tf.Tensor, Metrics]:
        """The loss and diagnostics, as means over the unmasked steps of all replicas."""

        def mean(x: tf.Tensor) -> tf.Tensor:
            return rlops.masked_mean(tf.cast(x, tf.float32), batch.mask, across_replicas=True)

        log_prob, entropy = self.actor.assess(batch.observation, batch.action)
        advantage = rlops.normalize_advantages(batch.advantage, batch.mask, across_replicas=True)
        policy = rlops.ppo_policy_loss(
            log_prob, batch.log_prob, advantage, self.settings.clip_epsilon, mask=batch.mask
        )
        value_loss = 0.5 * (self.critic(batch.observation) - batch.value_target) ** 2
        loss = mean(
            policy.loss
            + self.settings.value_cost * value_loss
            - self.settings.entropy_cost * entropy
        )
        return loss, {
            "loss": loss,
            "value_loss": mean(value_loss),
            "entropy": mean(entropy),
            "approx_kl": mean(policy.extra.approx_kl),
            "clip_fraction": mean(policy.extra.clipped),
        }

    def gradients(self, batch: Minibatch) -> tuple[list[tf.Tensor], Metrics]:
        """The gradient of `loss` on every worker's `batch` joined, and its diagnostics."""
        distributed = self.strategy.num_replicas_in_sync > 1
        devices = len(self.strategy.extended.worker_devices) if distributed else 1

        def on_replica(batch: Minibatch) -> tuple[list[tf.Tensor], Metrics]:
            if devices > 1:
                first = tf.distribute.get_replica_context().replica_id_in_sync_group % devices
                batch = Minibatch(*(x[first::devices] for x in batch))
            with tf.GradientTape() as tape:
                loss, metrics = self.loss(batch)
            return tape.gradient(loss, self.optimizer.parameters), metrics

        gradients, metrics = self.strategy.run(on_replica, (batch,))
        gradients = [self.strategy.reduce("SUM", g, axis=None) for g in gradients]
        return gradients, self.strategy.experimental_local_results(metrics)[0]

    def update(self, data: tuple[tf.Tensor, ...], rows: tf.Tensor, progress: Any) -> Metrics:
        """One gradient step on the `rows` of `data`, where −1 is padding."""
        fields = [tf.gather(x, tf.maximum(rows, 0)) for x in data]
        gradients, metrics = self.gradients(Minibatch._make([*fields, rows >= 0]))
        self.optimizer.apply(gradients, progress)
        return metrics
