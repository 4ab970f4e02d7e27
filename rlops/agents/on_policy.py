"""The on-policy loop, and the actor and critic that its agents share."""

import abc
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from gymnasium import spaces

import rlops
from rlops.agents.agent import Agent, Loop, Metrics, draw_seed, require_finite, stack
from rlops.agents.environments import Environments, Transition
from rlops.agents.networks import Network
from rlops.agents.optimizer import Optimizer
from rlops.agents.policy_actor_critic import ValuePolicy
from rlops.agents.settings import Settings


class Rollout(NamedTuple):
    """`[T, B]` steps, and the log-probability with which each action was chosen."""

    steps: Transition
    log_prob: Any


class Actor(tf.Module):
    """A softmax policy for `Discrete` actions, a diagonal Gaussian for a `Box`."""

    def __init__(
        self,
        observation_space: Any,
        action_space: Any,
        settings: Settings,
        rng: np.random.Generator,
    ) -> None:
        super().__init__()
        self._space = action_space
        self._discrete = isinstance(action_space, spaces.Discrete)
        shape = [int(action_space.n)] if self._discrete else action_space.shape
        # A small last layer starts the policy close to uniform.
        self._network = Network(
            observation_space, shape, settings, rng, activation=tf.tanh, output_scale=0.01
        )
        self._log_std: Any = None if self._discrete else tf.Variable(tf.zeros(shape))

    def mode(self, observation: Any) -> tf.Tensor:
        """The most likely actions."""
        output = self._network(observation)
        if self._discrete:
            return tf.argmax(output, axis=1, output_type=tf.int32)
        return tf.clip_by_value(output, self._space.low, self._space.high)

    def sample(self, observation: Any, seed: Any) -> tuple[tf.Tensor, tf.Tensor]:
        """Random actions, and their log-probabilities `[B]`."""
        output = self._network(observation)
        if self._discrete:
            action = tf.random.stateless_categorical(output, 1, seed)[:, 0]
        else:
            noise = tf.random.stateless_normal(tf.shape(output), seed)
            action = output + tf.exp(self._log_std) * noise
        return action, self._log_prob(output, action)

    def assess(self, observation: Any, action: Any) -> tuple[tf.Tensor, tf.Tensor]:
        """The log-probability of `action`, and the policy's entropy; both `[B]`."""
        output = self._network(observation)
        log_prob = self._log_prob(output, action)
        if self._discrete:
            return log_prob, rlops.discrete_policy_entropy_loss(output).extra.entropy
        return log_prob, tf.broadcast_to(rlops.gaussian_entropy(self._log_std), tf.shape(log_prob))

    def _log_prob(self, output: tf.Tensor, action: Any) -> tf.Tensor:
        if self._discrete:
            return rlops.batched_index(tf.nn.log_softmax(output), action)
        log_std = tf.broadcast_to(self._log_std, tf.shape(output))
        return rlops.gaussian_log_prob(action, output, log_std)


class OnPolicyAgent(Agent):
    """An actor and a state-value critic that learn from each rollout, then drop it."""

    actions_needed = "Discrete or real-valued Box"

    def __init__(
        self, observation_space: Any, action_space: Any, settings: Any, rng: np.random.Generator
    ) -> None:
        super().__init__(observation_space, action_space, settings, rng)
        self.actor = Actor(observation_space, action_space, settings, rng)
        self.critic = Network(observation_space, [], settings, rng)
        self.optimizer = Optimizer([*self.actor.variables, *self.critic.variables], settings)
        self.policy = ValuePolicy(
            self.actor.mode, self.critic, observation_spec=self.critic.observation_spec
        )

    @staticmethod
    def fits(action_space: Any) -> bool:
        if isinstance(action_space, spaces.Box):
            return bool(np.issubdtype(action_space.dtype, np.floating))
        return isinstance(action_space, spaces.Discrete)

    def explore(self, observation: Any, seed: Any) -> tuple[tf.Tensor, tf.Tensor]:
        """The actions to take while training, and their log-probabilities."""
        return self.actor.sample(observation, seed)

    @abc.abstractmethod
    def learn(self, rollout: Rollout, progress: Any, rng: np.random.Generator) -> Metrics:
        """Updates the networks from one rollout."""

    def make_loop(self, envs: Environments, rng: np.random.Generator) -> Loop:
        return OnPolicyLoop(self, envs, rng)


class OnPolicyLoop(Loop):
    """Collects a rollout and hands it to the agent."""

    def __init__(self, agent: OnPolicyAgent, envs: Environments, rng: np.random.Generator) -> None:
        self._agent, self._envs, self._rng = agent, envs, rng
        self._explore = agent.function(agent.explore)

    def advance(self, step: int, progress: float) -> Metrics:
        steps, log_probs = [], []
        for _ in range(self._agent.settings.unroll):
            action, log_prob = self._explore(self._envs.observation, draw_seed(self._rng))
            steps.append(self._envs.step(action.numpy()))
            log_probs.append(log_prob.numpy())
        rollout = Rollout(stack(steps), np.stack(log_probs))
        metrics = self._agent.learn(rollout, tf.constant(progress, tf.float32), self._rng)
        require_finite(metrics)
        return metrics


def merge_time(x: Any) -> tf.Tensor:
    """`[T, B, ...]` to `[T·B, ...]`."""
    return tf.reshape(x, [-1, *x.shape[2:]])
