"""PQN (Gallici et al., 2024): Q(λ) on rollouts, with neither replay nor a target network."""

import dataclasses
import math

import numpy as np
import tensorflow as tf
from gymnasium import spaces

import rlops
from rlops import agents
from rlops.agents import ActionSpace, Metrics, Observation, Rollout, Transition, merge_time, setting


@dataclasses.dataclass(frozen=True)
class PQNSettings(agents.Settings):
    """PQN's hyperparameters. Layer normalisation is what keeps it stable."""

    layer_norm: bool = True
    width: int = 128
    num_envs: int = 32
    unroll: int = 32
    q_lambda: float = setting(0.9, "λ of the returns", high=1)
    epochs: int = setting(4, "passes over each rollout", low=1)
    batch_size: int = setting(128, "steps in a minibatch", low=1)
    final_epsilon: float = setting(0.05, "ε once it has fallen from 1", high=1)
    exploration_fraction: float = setting(0.2, "share of the steps over which ε falls", 1e-6, 1)


class PQN(agents.OnPolicyAgent):
    """Works out a rollout's λ-returns once, and then fits the Q-values to them."""

    settings_class = PQNSettings
    settings: PQNSettings
    policy: agents.QPolicy
    default_steps = 500_000
    actions_needed = "Discrete"

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Discrete,
        settings: PQNSettings,
        rng: np.random.Generator,
    ) -> None:
        super().__init__(observation_space, action_space, settings, rng)
        self.epsilon = agents.Schedule(1.0, settings.final_epsilon, settings.exploration_fraction)
        self._run_epochs = self.compiled(self._epochs)

    @staticmethod
    def fits(action_space: spaces.Space) -> bool:
        return isinstance(action_space, spaces.Discrete)

    def make_networks(
        self, observation_space: spaces.Space, action_space: ActionSpace, rng: np.random.Generator
    ) -> list[tf.Module]:
        shape = [spaces.flatdim(action_space)]
        self.network = agents.Network(observation_space, shape, self.settings, rng)
        self.policy = agents.QPolicy(self.network, observation_spec=self.network.observation_spec)
        return [self.network]

    def explore(self, observation: Observation, seed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        observation, legal = agents.split_mask(observation)
        action, q_values = self.policy.act(observation, self.epsilon.value, legal, seed=seed)
        probs = rlops.epsilon_greedy_probs(q_values, self.epsilon.value, legal)
        return action, tf.math.log(rlops.batched_index(probs, action))

    def learn(self, rollout: Rollout, progress: tf.Tensor, rng: agents.Rng) -> Metrics:
        size, settings = math.prod(rollout.log_prob.shape), self.settings
        rows = agents.shuffled_rows(size, settings.batch_size, settings.epochs, rng)
        return self._run_epochs(rollout.steps, rows, progress)

    def _epochs(self, steps: Transition, rows: tf.Tensor, progress: tf.Tensor) -> Metrics:
        self.epsilon.move_to(progress)
        data = merge_time((steps.observation, steps.action, self.targets(steps)))
        return agents.run_updates(lambda rows: self._step(data, rows, progress), rows)

    def targets(self, steps: Transition) -> tf.Tensor:
        """The `[T, B]` λ-returns."""
        length = steps.reward.shape[0]
        next_q = agents.split_time(self.network(merge_time(steps.next_observation)), length)
        return rlops.qlambda(
            tf.zeros_like(next_q),  # Only the loss needs these, and each minibatch has its own.
            steps.action,
            steps.reward,
            tf.where(steps.terminated, 0.0, self.settings.discount),
            next_q,
            self.settings.q_lambda,
            legal_actions_mask_t=agents.split_mask(steps.next_observation)[1],
            truncated=steps.truncated,
        ).extra.target

    def _step(self, data: tuple[tf.Tensor, ...], rows: tf.Tensor, progress: tf.Tensor) -> Metrics:
        """One gradient step on the `rows` of `data`, where −1 is padding."""
        observation, action, target = agents.take_rows(data, rows)
        with tf.GradientTape() as tape:
            value = rlops.batched_index(self.network(observation, training=True), action)
            loss = rlops.masked_mean(0.5 * (value - target) ** 2, rows >= 0)
        self.optimizer.minimize(loss, tape, progress)
        value = rlops.masked_mean(value, rows >= 0) * self.normalization.reward_scale()
        return {"loss": loss, "value": value}
