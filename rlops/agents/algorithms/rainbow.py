"""Rainbow (Hessel et al., 2018): C51 with noisy, duelling layers, and all that DQN has here."""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np
import tensorflow as tf
from gymnasium import spaces

import rlops
from rlops import agents
from rlops.agents import Observation, setting


@dataclasses.dataclass(frozen=True)
class RainbowSettings(agents.C51Settings):
    """Rainbow's hyperparameters. The noise explores, so ε is 0 from the start."""

    n_step: int = 3
    priority_exponent: float = 0.5
    final_epsilon: float = 0.0
    exploration_fraction: float = 1e-6
    noise: float = setting(0.5, "σ of the noisy layers at the start")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.layer_norm or self.orthogonal_init:
            raise agents.RunError("Rainbow's layers take neither layer_norm nor orthogonal_init.")


class RainbowNetwork(tf.Module):
    """A torso and `depth` noisy layers, of which the last is split into two duelling streams."""

    def __init__(
        self,
        observation_space: spaces.Space,
        shape: Sequence[int],
        settings: RainbowSettings,
        rng: np.random.Generator,
    ) -> None:
        super().__init__()

        def noisy(units: int, activation: str | None = None) -> rlops.layers.NoisyDense:
            seed = int(rng.integers(2**31))
            return rlops.layers.NoisyDense(
                units, activation, sigma=settings.noise, seed=seed, dtype="float32"
            )

        (actions, self._atoms), width = shape, settings.width
        self.torso = agents.make_torso(observation_space, settings, rng)
        self.observation_spec = self.torso.observation_spec
        activation = (
            "relu" if settings.hidden_activation == "default" else settings.hidden_activation
        )
        self.shared = [noisy(width, activation) for _ in range(settings.depth - 1)]
        self.value = [noisy(width, activation), noisy(self._atoms)]
        self.advantages = [noisy(width, activation), noisy(actions * self._atoms)]
        self.dueling = rlops.layers.Dueling(dtype="float32")
        self(
            tf.nest.map_structure(lambda x: tf.zeros([1, *x.shape], x.dtype), self.observation_spec)
        )

    def __call__(
        self,
        observation: Observation,
        *,
        training: bool = False,
        noisy: bool = True,
        seed: tf.Tensor | None = None,
    ) -> tf.Tensor:
        """`[B, A, K]` logits. Without a `seed`, each layer draws its noise from its own."""
        count = len(self.shared) + 4
        seeds = iter([None] * count if seed is None else tf.unstack(tf.random.split(seed, count)))

        def through(layers: Sequence[rlops.layers.NoisyDense], x: tf.Tensor) -> tf.Tensor:
            for layer in layers:
                x = layer(x, training=noisy, seed=next(seeds))
            return x

        x = self.torso(observation, training)
        x = through(self.shared, self.torso.regularized(x) if training else x)
        value, advantages = through(self.value, x), through(self.advantages, x)
        actions = advantages.shape[1] // self._atoms
        return self.dueling([value[:, None], tf.reshape(advantages, [-1, actions, self._atoms])])


class Rainbow(agents.C51):
    """It learns and explores with noise. Its policy, which also picks next actions, has none."""

    settings_class = RainbowSettings
    settings: RainbowSettings  # type: ignore[assignment]
    network: RainbowNetwork  # type: ignore[assignment]

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Discrete,
        settings: RainbowSettings,
        rng: np.random.Generator,
    ) -> None:
        super().__init__(observation_space, action_space, settings, rng)
        self.policy = self._policy(noisy=False)

    def make_network(  # type: ignore[override]
        self, observation_space: spaces.Space, shape: Sequence[int], rng: np.random.Generator
    ) -> RainbowNetwork:
        return RainbowNetwork(observation_space, shape, self.settings, rng)

    def explore(self, observation: Observation, progress: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        final, fraction = self.settings.final_epsilon, self.settings.exploration_fraction
        epsilon = agents.linear_decay(final, progress, fraction)
        noise_seed, epsilon_seed = tf.unstack(tf.random.split(seed))
        observation, legal = agents.split_mask(observation)
        return (
            self._policy(seed=noise_seed).act(observation, epsilon, legal, seed=epsilon_seed).action
        )

    def _policy(self, **noise: bool | tf.Tensor) -> agents.CategoricalQPolicy:
        network, spec = functools.partial(self.network, **noise), self.network.observation_spec
        return agents.CategoricalQPolicy(network, self.network.support, observation_spec=spec)
