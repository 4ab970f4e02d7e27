"""What DDPG, TD3 and SAC share: an actor within the action bounds, and Q critics with targets."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import tensorflow as tf
from gymnasium import spaces

import rlops
from rlops.agents.algorithms.networks import Network, silu, target_pairs
from rlops.agents.algorithms.optimizer import Optimizer
from rlops.agents.algorithms.scaling import LARGEST_BOUND, ActionBounds
from rlops.agents.loops.hyperparameters import Settings, setting
from rlops.agents.loops.off_policy import OffPolicyAgent, OffPolicySettings
from rlops.agents.loops.saved_state import variables_of
from rlops.agents.policies.actor_critic import ContinuousQPolicy


@dataclasses.dataclass(frozen=True)
class ContinuousSettings(OffPolicySettings):
    """What the agents for continuous actions have."""

    learning_rate: float = 3e-3
    unroll: int = 8
    tau: float = setting(0.02, "how far target networks move at each update", 1e-9, 1)


class Critics(tf.Module):
    """`count` independent Q-networks."""

    def __init__(
        self,
        count: int,
        observation_space: spaces.Space,
        action_space: spaces.Box,
        settings: Settings,
        rng: np.random.Generator,
    ) -> None:
        super().__init__()
        # An error at a state that the policy returns to adds up 1/(1 − γ) times. A smooth
        # activation fits the rounded peak of Q there; ReLU leaves a corner, and Q an offset.
        self.networks = [
            Network(
                observation_space, [], settings, rng, action_space=action_space, activation=silu
            )
            for _ in range(count)
        ]

    def __call__(
        self, observation: tf.Tensor, action: tf.Tensor, *, training: bool = False
    ) -> list[tf.Tensor]:
        """Each network's `[B]` values."""
        return [network(observation, action, training=training) for network in self.networks]


class ContinuousAgent(OffPolicyAgent):
    """An actor with `[B, *per_action, D]` outputs, and its critics. The policy shows the first."""

    default_steps = 20_000
    actions_needed = f"bounded (within ±{LARGEST_BOUND:g}), real-valued Box"
    settings: ContinuousSettings
    policy: ContinuousQPolicy

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Box,
        settings: ContinuousSettings,
        rng: np.random.Generator,
        *,
        critics: int,
        per_action: Sequence[int] = (),
    ) -> None:
        super().__init__(observation_space, action_space, settings, rng)
        self.bounds = ActionBounds(action_space)
        shape = [*per_action, *action_space.shape]
        self.actor = Network(observation_space, shape, settings, rng, output_scale=0.01)
        self.critics = Critics(critics, observation_space, action_space, settings, rng)
        self.target_critics = Critics(critics, observation_space, action_space, settings, rng)
        rlops.update_target_variables(*target_pairs(self.target_critics, self.critics))
        self.actor_optimizer = Optimizer(self.actor.trainable_variables, settings)
        self.critic_optimizer = Optimizer(variables_of(self.critics, only_trainable=True), settings)
        self.policy = ContinuousQPolicy(
            self.greedy, self.critics.networks[0], observation_spec=self.actor.observation_spec
        )

    @staticmethod
    def fits(action_space: spaces.Space) -> bool:
        return bool(
            isinstance(action_space, spaces.Box)
            and np.issubdtype(action_space.dtype, np.floating)
            and float(np.abs([action_space.low, action_space.high]).max()) <= LARGEST_BOUND
        )

    def random_actions(self, count: int, rng: np.random.Generator) -> np.ndarray:
        low, high = self.bounds.low, self.bounds.high
        return rng.uniform(low, high, (count, len(low))).astype(np.float32)

    def greedy(self, observation: tf.Tensor) -> tf.Tensor:
        """The actor's actions, with no noise."""
        return self.bounds.squash(self.actor(observation))
