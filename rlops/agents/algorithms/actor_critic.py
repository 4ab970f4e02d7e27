"""What PPO and IMPALA share: a stochastic actor, and a critic of states."""

import math

import gymnasium as gym
import numpy as np
import tensorflow as tf
from gymnasium import spaces

import rlops
from rlops.agents.algorithms.networks import Network
from rlops.agents.algorithms.optimizer import Optimizer
from rlops.agents.algorithms.scaling import ActionScaling, float32_bounds
from rlops.agents.loops.agent import Metrics
from rlops.agents.loops.environments import ActionSpace
from rlops.agents.loops.hyperparameters import Settings, built_in
from rlops.agents.loops.masks import choice_sizes
from rlops.agents.loops.observations import Observation, split_mask
from rlops.agents.loops.on_policy import Rollout, RolloutAgent
from rlops.agents.loops.saved_state import variables_of
from rlops.agents.policies.actor_critic import ValuePolicy
from rlops.agents.policies.choices import Choice, Choices, Switches
from rlops.agents.policies.softmax import SoftmaxPolicy


class Gaussian(tf.Module):
    """A diagonal Gaussian about a network's output, with the methods of `Choice`.

    It lives in unit terms, so that it starts out spread over any box.
    """

    def __init__(self, space: spaces.Box, settings: Settings) -> None:
        super().__init__()
        self.size = spaces.flatdim(space)
        self._log_std = tf.Variable(tf.fill([self.size], math.log(built_in(settings).initial_std)))
        self._scaling = ActionScaling(space, settings)
        self._low, self._high = float32_bounds(space)

    def mode(self, mean: tf.Tensor, legal: None = None) -> tf.Tensor:
        """The most likely actions within the box."""
        return tf.clip_by_value(self._scaling.from_unit(mean), self._low, self._high)

    def sample(self, mean: tf.Tensor, seed: tf.Tensor, legal: None = None) -> tf.Tensor:
        """Random actions, which may lie outside the box."""
        noise = tf.random.stateless_normal(tf.shape(mean), seed)
        return self._scaling.from_unit(mean + tf.exp(self._log_std) * noise)

    def log_prob(self, mean: tf.Tensor, action: tf.Tensor, legal: None = None) -> tf.Tensor:
        """`[B]` log-densities of `action`."""
        log_std = tf.broadcast_to(self._log_std, tf.shape(mean))
        return rlops.gaussian_log_prob(self._scaling.to_unit(action), mean, log_std)

    def entropy(self, mean: tf.Tensor, legal: None = None) -> tf.Tensor:
        """`[B]` entropies."""
        return tf.broadcast_to(rlops.gaussian_entropy(self._log_std), tf.shape(mean)[:1])


def action_distribution(space: ActionSpace, settings: Settings) -> Gaussian | Choice:
    """What turns `size` outputs of a network into actions of `space`."""
    if isinstance(space, spaces.Box):
        return Gaussian(space, settings)
    sizes = choice_sizes(space)
    if isinstance(space, spaces.MultiBinary):
        return Switches(len(sizes))
    return Choices(sizes) if isinstance(space, spaces.MultiDiscrete) else Choice(*sizes)


class Actor(tf.Module):
    """A softmax policy over the legal discrete actions, or a diagonal Gaussian for a `Box`."""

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
        self.network = Network(
            observation_space,
            [self.distribution.size],
            settings,
            rng,
            activation=tf.tanh,
            output_scale=0.01,
        )

    def mode(self, observation: Observation) -> tf.Tensor:
        """The most likely actions."""
        return self.distribution.mode(self.network(observation), split_mask(observation)[1])

    def sample(self, observation: Observation, seed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Random actions, and their log-probabilities `[B]`."""
        output, legal = self.network(observation), split_mask(observation)[1]
        action = self.distribution.sample(output, seed, legal)
        return action, self.distribution.log_prob(output, action, legal)

    def assess(
        self, observation: Observation, action: tf.Tensor, *, training: bool = False
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """The log-probability of `action`, and the policy's entropy; both `[B]`."""
        output, legal = self.network(observation, training=training), split_mask(observation)[1]
        log_prob = self.distribution.log_prob(output, action, legal)
        return log_prob, self.distribution.entropy(output, legal)


class OnPolicyAgent(RolloutAgent):
    """An actor and a state-value critic with one optimiser. A subclass adds `rollout_loss`.

    Attributes:
      actor: its `assess(observation, action, training=True)` gives `[B]` log-probabilities and
        entropies, under the mask if there is one.
      critic: a `Network` that gives `[B]` values.
      optimizer: an `Optimizer` of both.
    """

    actions_needed = "Discrete, MultiDiscrete, MultiBinary or real-valued Box"
    supports_masks = True

    def __init__(
        self,
        observation_space: gym.Space,
        action_space: ActionSpace,
        settings: Settings,
        rng: np.random.Generator,
    ) -> None:
        super().__init__(observation_space, action_space, settings, rng)
        self._build(observation_space, action_space, rng)
        parameters = variables_of(self.actor, self.critic, only_trainable=True)
        self.optimizer = Optimizer(parameters, settings)
        self._descend = self.compiled(self._step_down_rollout_loss)

    @staticmethod
    def fits(action_space: spaces.Space) -> bool:
        if isinstance(action_space, spaces.Box):
            return bool(np.issubdtype(action_space.dtype, np.floating))
        return bool(choice_sizes(action_space))

    def explore(self, observation: Observation, seed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return self.actor.sample(observation, seed)

    def rollout_loss(self, rollout: Rollout) -> tuple[tf.Tensor, Metrics]:
        """A scalar loss of one rollout, and scalar metrics by name."""
        raise NotImplementedError(f"{type(self).__name__} needs a rollout_loss, or its own learn.")

    def learn(self, rollout: Rollout, progress: tf.Tensor, rng: np.random.Generator) -> Metrics:
        """One gradient step down `rollout_loss`."""
        return self._descend(rollout, progress)

    def _build(
        self, observation_space: gym.Space, action_space: ActionSpace, rng: np.random.Generator
    ) -> None:
        """Makes the actor, the critic and the policy."""
        self.actor = Actor(observation_space, action_space, self.settings, rng)
        self.critic = Network(observation_space, [], self.settings, rng)
        spec, distribution = self.critic.observation_spec, self.actor.distribution
        if isinstance(distribution, Choice):
            logits = self.actor.network
            self.policy = SoftmaxPolicy(logits, self.critic, distribution, observation_spec=spec)
        else:
            self.policy = ValuePolicy(self.actor.mode, self.critic, observation_spec=spec)

    def _step_down_rollout_loss(self, rollout: Rollout, progress: tf.Tensor) -> Metrics:
        with tf.GradientTape() as tape:
            loss, metrics = self.rollout_loss(rollout)
        self.optimizer.minimize(loss, tape, progress)
        return {"loss": loss, **metrics}
