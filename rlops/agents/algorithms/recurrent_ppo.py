"""PPO with an LSTM in its actor and in its critic, for what one observation does not show."""

import dataclasses
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from gymnasium import spaces

from rlops import agents
from rlops.agents import ActionSpace, Minibatch, Observation, Rollout, Transition, merge_time


@dataclasses.dataclass(frozen=True)
class RecurrentPPOSettings(agents.PPOSettings):
    """Recurrent PPO's hyperparameters. Gradients reach back `unroll` steps at most."""

    depth: int = 1
    num_envs: int = 32
    unroll: int = 16
    batch_size: int = 256
    learning_rate: float = 2e-3
    memory_size: int = agents.setting(64, "units in each LSTM", low=1)


class Sequences(NamedTuple):
    """`[T, B]` observations, where an episode ends, and the two `[B, S]` states before them."""

    observation: Observation
    ends: tf.Tensor
    actor_state: tf.Tensor
    critic_state: tf.Tensor


class RecurrentPPO(agents.PPO):
    """Learns on whole sequences, from the state that each began with when it was played.

    One state holds the actor's half and then the critic's.
    """

    settings_class = RecurrentPPOSettings
    settings: RecurrentPPOSettings
    default_steps = 200_000
    supports_workers = False
    actor: agents.RecurrentNetwork  # type: ignore[assignment]
    critic: agents.RecurrentNetwork  # type: ignore[assignment]

    def make_networks(
        self, observation_space: spaces.Space, action_space: ActionSpace, rng: np.random.Generator
    ) -> list[tf.Module]:
        settings, memory = self.settings, self.settings.memory_size
        distribution = agents.action_distribution(action_space, settings)
        self.actor = agents.RecurrentNetwork(
            observation_space, distribution.size, memory, settings, rng, output_scale=0.01
        )
        self.actor.output_distribution = distribution  # A Gaussian has a variable to train.
        self.critic = agents.RecurrentNetwork(observation_space, 1, memory, settings, rng)
        self.recurrent_state_size = 4 * memory
        self.policy = agents.RecurrentStochasticPolicy(
            self.step,
            distribution,
            4 * memory,
            actor=(self.actor, 2 * memory),
            observation_spec=self.actor.torso.observation_spec,
        )
        return [self.actor, self.critic]

    def step(
        self, observation: Observation, state: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """The actor's output, the `[B]` values and the next state."""
        actor_state, critic_state = tf.split(state, 2, 1)
        output, actor_state = self.actor(observation, actor_state)
        value, critic_state = self.critic(observation, critic_state)
        return output, value[:, 0], tf.concat([actor_state, critic_state], 1)

    def explore(self, observation: Observation, seed: tf.Tensor) -> tuple[tf.Tensor, ...]:
        observation, state = observation
        output, _, state = self.step(observation, state)
        distribution, legal = self.actor.output_distribution, agents.split_mask(observation)[1]
        action = distribution.sample(output, seed, legal)
        return action, distribution.log_prob(output, action, legal), state

    def rows(self, rollout: Rollout, rng: agents.Rng) -> np.ndarray:
        """The environments whose sequences make up each minibatch."""
        length, count = rollout.log_prob.shape
        per_batch = max(self.settings.batch_size // length, 1)
        return agents.shuffled_rows(count, per_batch, self.settings.epochs, rng)

    def prepare(self, rollout: Rollout) -> tuple[tf.Tensor, ...]:
        """As in `PPO`, but `[T, B]`, with `Sequences` as the observations."""
        _, *fields = super().prepare(rollout)
        return _sequences(rollout.steps), *agents.split_time(fields, rollout.log_prob.shape[0])

    def values(self, steps: Transition) -> tuple[tf.Tensor, tf.Tensor]:
        observation, ends, _, state = _sequences(steps)
        values, states = self.critic.unroll(observation, state, ends)
        # From the state before its reset, so that a time limit bootstraps from its own episode.
        next_values, _ = self.critic(merge_time(steps.next_observation), states)
        return values[:, 0], next_values[:, 0]

    def minibatch(self, data: tuple[tf.Tensor, ...], rows: tf.Tensor) -> Minibatch:
        """The whole sequences of the environments `rows`, where −1 is padding."""
        (observation, ends, *states), *fields = data
        observation, ends, fields = agents.take_rows((observation, ends, fields), rows, axis=1)
        sequences = Sequences(observation, ends, *agents.take_rows(states, rows))
        is_real = tf.broadcast_to(rows >= 0, ends.shape)
        return Minibatch._make([sequences, *merge_time([*fields, is_real])])

    def assess(self, batch: Minibatch) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        observation, ends, actor_state, critic_state = batch.observation
        # The actor runs as it did when it acted, with no dropout, so that the ratio starts at 1.
        output = self.actor.torso.regularized(self.actor.unroll(observation, actor_state, ends)[0])
        value, _ = self.critic.unroll(observation, critic_state, ends, training=True)
        distribution = self.actor.output_distribution
        legal = agents.split_mask(merge_time(observation))[1]
        log_prob = distribution.log_prob(output, batch.action, legal)
        return log_prob, distribution.entropy(output, legal), value[:, 0]


def _sequences(steps: Transition) -> Sequences:
    observation, states = steps.observation
    ends = tf.logical_or(steps.terminated, steps.truncated)
    return Sequences(observation, ends, *tf.split(states[0], 2, 1))
