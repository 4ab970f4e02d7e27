"""IMPALA's learner (Espeholt et al., 2018): an actor-critic corrected by V-trace."""

import dataclasses

import numpy as np
import tensorflow as tf
from gymnasium import spaces

import rlops
from rlops import agents
from rlops.agents import ActionSpace, Metrics, Observation, Rollout, merge_time, setting


@dataclasses.dataclass(frozen=True)
class ImpalaSettings(agents.Settings):
    """IMPALA's hyperparameters."""

    learning_rate: float = 3e-3
    num_envs: int = 16
    actor_lag: int = setting(4, "updates between copies of the policy to the actors", low=1)
    vtrace_lambda: float = setting(1.0, "λ of V-trace", high=1)
    value_cost: float = setting(0.5, "weight of the critic's loss")
    entropy_cost: float = setting(0.01, "weight of the entropy bonus")


class Impala(agents.OnPolicyAgent):
    """In one process it acts with a stale copy of the policy, as its remote actors would."""

    settings_class = ImpalaSettings
    settings: ImpalaSettings
    default_steps = 500_000
    supports_actors = True

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: ActionSpace,
        settings: ImpalaSettings,
        rng: np.random.Generator,
    ) -> None:
        super().__init__(observation_space, action_space, settings, rng)
        self.stale_actor = agents.Actor(observation_space, action_space, settings, rng)
        self.updates_since_copy = tf.Variable(0, dtype=tf.int64, trainable=False)
        rlops.update_target_variables(*agents.target_pairs(self.stale_actor, self.actor))

    def explore(self, observation: Observation, seed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return self.stale_actor.sample(observation, seed)

    def rollout_loss(self, rollout: Rollout) -> tuple[tf.Tensor, Metrics]:
        """The V-trace actor-critic loss, and diagnostics."""
        steps, settings = rollout.steps, self.settings
        observation = merge_time(steps.observation)
        log_prob, entropy, values, next_values = (
            tf.reshape(x, steps.reward.shape)
            for x in (
                *self.actor.assess(observation, merge_time(steps.action), training=True),
                self.critic(observation, training=True),
                self.critic(merge_time(steps.next_observation)),
            )
        )
        log_rhos = log_prob - rollout.log_prob
        vtrace = rlops.vtrace_from_importance_weights(
            log_rhos,
            tf.where(steps.terminated, 0.0, settings.discount),
            steps.reward,
            values,
            next_values[-1],
            lambda_=settings.vtrace_lambda,
            truncated=steps.truncated,
            next_values=next_values,
        )
        policy_loss = -tf.reduce_mean(log_prob * vtrace.pg_advantages)
        value_loss = 0.5 * tf.reduce_mean((values - vtrace.vs) ** 2)
        entropy = tf.reduce_mean(entropy)
        loss = policy_loss + settings.value_cost * value_loss - settings.entropy_cost * entropy
        return loss, {
            "value_loss": value_loss,
            "entropy": entropy,
            "abs_log_rho": tf.reduce_mean(tf.abs(log_rhos)),
            "explained_variance": agents.explained_variance(values, vtrace.vs),
        }

    def descend(self, rollout: Rollout, progress: tf.Tensor) -> Metrics:
        """One gradient step, and every `actor_lag` of them a copy to the actors."""
        metrics = super().descend(rollout, progress)
        pairs, period = agents.target_pairs(self.stale_actor, self.actor), self.settings.actor_lag
        rlops.periodic_target_update(*pairs, period, counter=self.updates_since_copy)
        return metrics
