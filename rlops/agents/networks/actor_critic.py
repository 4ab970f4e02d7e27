"""The two halves of actor-critics: a stochastic actor, and Q critics of continuous actions."""

import functools

import gymnasium as gym
import numpy as np
import tensorflow as tf
from gymnasium import spaces

from rlops.agents.environments.spaces import ActionSpace, Observation, split_mask
from rlops.agents.networks.distributions import action_distribution
from rlops.agents.networks.network import Network, run_as_ensemble, silu
from rlops.agents.settings import Settings


class Actor(tf.Module):
    """A softmax policy over the legal discrete actions, a diagonal Gaussian, or both."""

    def __init__(
        self,
        observation_space: gym.Space,
        action_space: ActionSpace,
        settings: Settings,
        rng: np.random.Generator,
    ) -> None:
        super().__init__()
        self.distribution = action_distribution(action_space, settings)
        # A small last layer starts the policy close to uniform.
        size = [self.distribution.size]
        self.network = Network(
            observation_space, size, settings, rng, activation=tf.tanh, output_scale=0.01
        )

    def sample(self, observation: Observation, seed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Random actions, and their log-probabilities `[B]`."""
        output, legal = self.network(observation), split_mask(observation)[1]
        action = self.distribution.sample(output, seed, legal)
        return action, self.distribution.log_prob(output, action, legal)

    def assess(
        self, observation: Observation, action: tf.Tensor, *, training: bool = False
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """The log-probability of `action`, and the policy's entropy; both `[B]`.

        `training` turns on regularisers only. With dropout or a batch's statistics, these would not
        be the probabilities of the policy that acts.
        """
        output, legal = self.network(observation), split_mask(observation)[1]
        if training:
            output = self.network.regularized(output)
        log_prob = self.distribution.log_prob(output, action, legal)
        return log_prob, self.distribution.entropy(output, legal)


class Critics(tf.Module):
    """`count` independent Q-networks of continuous actions, as the list `networks`, run as one."""

    def __init__(
        self,
        count: int,
        observation_space: gym.Space,
        action_space: spaces.Box,
        settings: Settings,
        rng: np.random.Generator,
    ) -> None:
        super().__init__()
        # An error at a state that the policy returns to adds up 1/(1 − γ) times. A smooth
        # activation fits the rounded peak of Q there; ReLU leaves a corner, and Q an offset.
        critic = functools.partial(Network, action_space=action_space, activation=silu)
        self.networks = [critic(observation_space, [], settings, rng) for _ in range(count)]

    def __call__(
        self, observation: Observation, action: tf.Tensor, *, training: bool = False
    ) -> list[tf.Tensor]:
        """Each network's `[B]` values."""
        return run_as_ensemble(self.networks, observation, action, training)
