"""PQN (Gallici et al., 2024): Q(λ) on rollouts, with neither replay nor a target network."""

import dataclasses

import numpy as np
import tensorflow as tf
from gymnasium import spaces

import rlops
from rlops.agents.algorithms.networks import Network
from rlops.agents.algorithms.optimizer import Optimizer
from rlops.agents.algorithms.schedule import Schedule
from rlops.agents.loops.agent import Metrics
from rlops.agents.loops.environments import Transition
from rlops.agents.loops.epochs import run_updates, shuffled_rows
from rlops.agents.loops.hyperparameters import Settings, new_default, setting
from rlops.agents.loops.observations import Observation, map_arrays, split_mask
from rlops.agents.loops.on_policy import Rollout, RolloutAgent, merge_time, split_time
from rlops.agents.policies.discrete import QPolicy


@dataclasses.dataclass(frozen=True)
class PQNSettings(Settings):
    """PQN's hyperparameters. Layer normalisation is what keeps it stable."""

    layer_norm: bool = new_default(True)
    width: int = 128
    num_envs: int = 32
    unroll: int = 32
    q_lambda: float = setting(0.9, "λ of the returns", high=1)
    epochs: int = setting(4, "passes over each rollout", low=1)
    batch_size: int = setting(128, "steps in a minibatch", low=1)
    final_epsilon: float = setting(0.05, "ε once it has fallen from 1", high=1)
    exploration_fraction: float = setting(0.2, "share of the steps over which ε falls", 1e-6, 1)


class PQN(RolloutAgent):
    """Works out a rollout's λ-returns once, and then fits the Q-values to them."""

    settings_class = PQNSettings
    settings: PQNSettings
    policy: QPolicy
    default_steps = 500_000
    actions_needed = "Discrete"
    supports_masks = True

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Discrete,
        settings: PQNSettings,
        rng: np.random.Generator,
    ) -> None:
        super().__init__(observation_space, action_space, settings, rng)
        self.network = Network(observation_space, [int(action_space.n)], settings, rng)
        self.optimizer = Optimizer(self.network.trainable_variables, settings)
        self.epsilon = Schedule(1.0, settings.final_epsilon, settings.exploration_fraction)
        self.policy = QPolicy(self.network, observation_spec=self.network.observation_spec)
        self._update_on_all = self.compiled(self._updates)

    @staticmethod
    def fits(action_space: spaces.Space) -> bool:
        return isinstance(action_space, spaces.Discrete)

    def explore(self, observation: Observation, seed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        observation, legal = split_mask(observation)
        action, q_values = self.policy.act(observation, self.epsilon.value, legal, seed=seed)
        probs = rlops.epsilon_greedy_probs(q_values, self.epsilon.value, legal)
        return action, tf.math.log(rlops.batched_index(probs, action))

    def learn(self, rollout: Rollout, progress: tf.Tensor, rng: np.random.Generator) -> Metrics:
        size, settings = rollout.log_prob.size, self.settings
        rows = shuffled_rows(size, settings.batch_size, settings.epochs, rng)
        return self._update_on_all(rollout.steps, rows, progress)

    def _updates(self, steps: Transition, rows: tf.Tensor, progress: tf.Tensor) -> Metrics:
        self.epsilon.move_to(progress)
        data = merge_time((steps.observation, steps.action, self.targets(steps)))
        return run_updates(lambda rows: self.update(data, rows, progress), rows)

    def targets(self, steps: Transition) -> tf.Tensor:
        """The `[T, B]` λ-returns."""
        length = steps.reward.shape[0]
        next_q = split_time(self.network(merge_time(steps.next_observation)), length)
        return rlops.qlambda(
            tf.zeros_like(next_q),  # Only the loss needs these, and each minibatch has its own.
            steps.action,
            steps.reward,
            tf.where(steps.terminated, 0.0, self.settings.discount),
            next_q,
            self.settings.q_lambda,
            legal_actions_mask_t=split_mask(steps.next_observation)[1],
            truncated=steps.truncated,
        ).extra.target

    def update(self, data: tuple[tf.Tensor, ...], rows: tf.Tensor, progress: tf.Tensor) -> Metrics:
        """One gradient step on the `rows` of `data`, where −1 is padding."""
        observation, action, target = map_arrays(lambda x: tf.gather(x, tf.maximum(rows, 0)), data)
        with tf.GradientTape() as tape:
            value = rlops.batched_index(self.network(observation, training=True), action)
            loss = rlops.masked_mean(0.5 * (value - target) ** 2, rows >= 0)
        self.optimizer.minimize(loss, tape, progress)
        return {"loss": loss, "value": rlops.masked_mean(value, rows >= 0)}
