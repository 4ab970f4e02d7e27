"""PPO with an LSTM in its actor and in its critic, for what one observation does not show."""

import dataclasses
from typing import NamedTuple

import gymnasium as gym
import numpy as np
import sonnet as snt
import tensorflow as tf

from rlops.agents.algorithms.actor_critic import Gaussian, action_distribution
from rlops.agents.algorithms.networks import Network, new_linear, new_lstm
from rlops.agents.algorithms.ppo import PPO, Minibatch, PPOSettings
from rlops.agents.loops.agent import Loop, Metrics
from rlops.agents.loops.environments import ActionSpace, Environments, Transition
from rlops.agents.loops.hyperparameters import MOST_COPIES, setting
from rlops.agents.loops.observations import Observation, map_arrays, split_mask, zero_observations
from rlops.agents.loops.on_policy import RecurrentLoop, Remembered, Rollout, merge_time, split_time
from rlops.agents.policies.choices import Choice
from rlops.agents.policies.recurrent import RecurrentSoftmaxPolicy, RecurrentValuePolicy


@dataclasses.dataclass(frozen=True)
class RecurrentPPOSettings(PPOSettings):
    """Recurrent PPO's hyperparameters. Gradients reach back `unroll` steps at most."""

    depth: int = 1
    num_envs: int = 32
    unroll: int = 16
    batch_size: int = 256
    learning_rate: float = 2e-3
    normalize_observations: bool = True
    normalize_rewards: bool = True
    memory_size: int = setting(64, "units in each LSTM", 1, MOST_COPIES)


class Sequences(NamedTuple):
    """`[T, B]` observations, the `[B, S]` state before them, and where an episode ends."""

    observation: Observation
    first_state: tf.Tensor
    ends: tf.Tensor


class MemoryNetwork(tf.Module):
    """A `Network`, an LSTM and a linear head. Its state is `[B, 2 × memory_size]`."""

    def __init__(
        self,
        observation_space: gym.Space,
        outputs: int,
        settings: RecurrentPPOSettings,
        rng: np.random.Generator,
        output_scale: float = 1.0,
    ) -> None:
        super().__init__()
        self.torso = Network(observation_space, [settings.width], settings, rng, activation=tf.tanh)
        self._lstm = new_lstm(settings.memory_size, rng)
        self._head = new_linear(outputs, rng, output_scale)
        self(zero_observations(observation_space, 1), tf.zeros([1, 2 * settings.memory_size]))

    def __call__(self, observation: Observation, state: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """One step: `[B, outputs]`, and the next state."""
        output, after = self._lstm(self.torso(observation), snt.LSTMState(*tf.split(state, 2, 1)))
        return self._head(output), tf.concat(after, 1)

    def unroll(self, sequences: Sequences, *, training: bool) -> tuple[tf.Tensor, tf.Tensor]:
        """`[T·B, outputs]`, and the state after each step, before an episode's end zeroes it."""
        features = self.torso(merge_time(sequences.observation), training=training)
        features = split_time(features, sequences.ends.shape[0])
        goes_on = tf.cast(~sequences.ends, tf.float32)[..., None]

        def step(before: snt.LSTMState, inputs: tuple[tf.Tensor, tf.Tensor]) -> snt.LSTMState:
            x, kept = inputs
            return self._lstm(x, snt.LSTMState(before.hidden * kept, before.cell * kept))[1]

        kept = tf.concat([tf.ones_like(goes_on[:1]), goes_on[:-1]], 0)
        first = snt.LSTMState(*tf.split(sequences.first_state, 2, 1))
        after = merge_time(tf.scan(step, (features, kept), first))
        return self._head(after.hidden), tf.concat(after, 1)


class MemoryActor(MemoryNetwork):
    """A `MemoryNetwork` whose outputs are those of `distribution`."""

    def __init__(
        self,
        observation_space: gym.Space,
        distribution: Gaussian | Choice,
        settings: RecurrentPPOSettings,
        rng: np.random.Generator,
    ) -> None:
        super().__init__(observation_space, distribution.size, settings, rng, output_scale=0.01)
        self.distribution = distribution


class RecurrentPPO(PPO):
    """Learns on whole sequences, from the state that each began with when it was played.

    One state holds the actor's half and then the critic's.
    """

    settings_class = RecurrentPPOSettings
    settings: RecurrentPPOSettings
    default_steps = 200_000
    supports_workers = False
    actor: MemoryActor  # type: ignore[assignment]
    critic: MemoryNetwork  # type: ignore[assignment]

    def _build(
        self, observation_space: gym.Space, action_space: ActionSpace, rng: np.random.Generator
    ) -> None:
        distribution = action_distribution(action_space, self.settings)
        self.actor = MemoryActor(observation_space, distribution, self.settings, rng)
        self.critic = MemoryNetwork(observation_space, 1, self.settings, rng)
        self.state_size = size = 4 * self.settings.memory_size
        spec = self.actor.torso.observation_spec
        if isinstance(distribution, Choice):
            self.policy = RecurrentSoftmaxPolicy(
                self.step, distribution, size, observation_spec=spec
            )
        else:
            self.policy = RecurrentValuePolicy(
                self.step, distribution.mode, size, observation_spec=spec
            )

    def make_loop(self, envs: Environments, rng: np.random.Generator) -> Loop:
        return RecurrentLoop(self, envs, rng, self.state_size)

    def step(
        self, observation: Observation, state: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """The actor's output, the `[B]` values and the next state."""
        actor_state, critic_state = tf.split(state, 2, 1)
        output, actor_state = self.actor(observation, actor_state)
        value, critic_state = self.critic(observation, critic_state)
        return output, value[:, 0], tf.concat([actor_state, critic_state], 1)

    def explore(  # type: ignore[override]
        self, remembered: Remembered, seed: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Random actions, their log-probabilities and the next state."""
        output, _, state = self.step(*remembered)
        legal = split_mask(remembered.observation)[1]
        action = self.actor.distribution.sample(output, seed, legal)
        return action, self.actor.distribution.log_prob(output, action, legal), state

    def learn(self, rollout: Rollout, progress: tf.Tensor, rng: np.random.Generator) -> Metrics:
        length, count = rollout.log_prob.shape
        per_batch = max(self.settings.batch_size // length, 1)
        return self.run_epochs(self._prepare(rollout), count, per_batch, progress, rng)

    def prepare(self, rollout: Rollout) -> tuple[tf.Tensor, ...]:
        """As in `PPO`, but `[T, B]`, with `Sequences` as the observations."""
        _, *fields = super().prepare(rollout)
        return _sequences(rollout.steps), *split_time(fields, rollout.log_prob.shape[0])

    def values(self, steps: Transition) -> tuple[tf.Tensor, tf.Tensor]:
        values, states = self.critic.unroll(_half(_sequences(steps), 1), training=False)
        # From the state before its reset, so that a time limit bootstraps from its own episode.
        next_values, _ = self.critic(merge_time(steps.next_observation), states)
        return values[:, 0], next_values[:, 0]

    def minibatch(self, data: tuple[tf.Tensor, ...], rows: tf.Tensor) -> Minibatch:
        """The whole sequences of the environments `rows`, where −1 is padding."""
        (observation, state, ends), *fields = data
        is_real, rows = (
            tf.broadcast_to(rows >= 0, [ends.shape[0], rows.shape[0]]),
            tf.maximum(rows, 0),
        )
        observation, ends, fields = map_arrays(
            lambda x: tf.gather(x, rows, axis=1), (observation, ends, fields)
        )
        sequences = Sequences(observation, tf.gather(state, rows), ends)
        return Minibatch._make([sequences, *merge_time([*fields, is_real])])

    def assess(self, batch: Minibatch) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        output, _ = self.actor.unroll(_half(batch.observation, 0), training=True)
        value, _ = self.critic.unroll(_half(batch.observation, 1), training=True)
        legal = split_mask(merge_time(batch.observation.observation))[1]
        log_prob = self.actor.distribution.log_prob(output, batch.action, legal)
        return log_prob, self.actor.distribution.entropy(output, legal), value[:, 0]


def _sequences(steps: Transition) -> Sequences:
    observation, states = steps.observation
    return Sequences(observation, states[0], tf.logical_or(steps.terminated, steps.truncated))


def _half(sequences: Sequences, index: int) -> Sequences:
    """With only the actor's part of the state, 0, or the critic's, 1."""
    return sequences._replace(first_state=tf.split(sequences.first_state, 2, 1)[index])
