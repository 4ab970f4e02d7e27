"""From an observation to `[B, F]` features: by rlops's encoder, or by the user's model."""

import contextlib
from collections.abc import Callable, Sequence
from typing import TypeAlias

import gymnasium as gym
import keras
import numpy as np
import sonnet as snt
import tensorflow as tf

from rlops.agents.environments.spaces import (
    Observation,
    observation_spec,
    split_mask,
    zero_observations,
)
from rlops.agents.errors import RunError
from rlops.agents.networks.layers import Convolution, LayerNormalized, SmallConvolution, initialiser
from rlops.agents.networks.normalization import StandardScores
from rlops.agents.networks.scaling import SMALLEST_IMAGE, ObservationScaling
from rlops.agents.networks.variables import settle, variables_of, walk
from rlops.agents.settings import Settings
from rlops.envs.base import array_spaces

# Channels, kernel and stride, by the least side that they suit. The first are those of Mnih et
# al., 2015.
_CONVOLUTIONS = {SMALLEST_IMAGE: ((32, 8, 4), (64, 4, 2), (64, 3, 1)), 16: ((16, 4, 2), (32, 3, 1))}
# Those of Mnih et al., 2013, take a third of the arithmetic.
_LIGHT_CONVOLUTIONS = _CONVOLUTIONS | {SMALLEST_IMAGE: ((16, 8, 4), (32, 4, 2))}


def make_torso(space: gym.Space, settings: Settings, rng: np.random.Generator) -> "Torso":
    """What a `Network` starts with: a new one of the run's `network`, or else rlops's encoder.

    `torso(observation, training)` gives `[B, F]` features, and ignores a mask. While training, pass
    the features through `torso.regularized`, so that a Keras model's regularisers count. A policy
    takes its `torso.observation_spec`.
    """
    if settings.network is None:
        return Encoder(space, settings, rng)
    return UsersTorso(settings.network(space), space)


class Encoder(snt.Module):
    """Each array of an observation as a vector, through convolutions if it is an image, joined."""

    def __init__(self, space: gym.Space, settings: Settings, rng: np.random.Generator) -> None:
        super().__init__()
        self.observation_spec = observation_spec(space)
        # The loop leaves integers alone, since a user's model may look them up in a table.
        self.integers = StandardScores(space, settings, integers=True)
        parts = tf.nest.flatten(array_spaces(space))
        self._scalings = [ObservationScaling(part, settings) for part in parts]
        weights = initialiser(settings, rng)

        def convolutions(side: int) -> list[snt.Module]:
            table = _LIGHT_CONVOLUTIONS if settings.light_convolutions else _CONVOLUTIONS
            for least, layers in table.items():
                if side >= least:
                    return [Convolution(*sizes, weights) for sizes in layers]
            return [SmallConvolution(weights)] if side else []

        self.convolutions = [
            [LayerNormalized(x) if settings.layer_norm else x for x in convolutions(s.image_side)]
            for s in self._scalings
        ]

    def __call__(self, observation: Observation, training: bool) -> tf.Tensor:
        vectors = []
        arrays = tf.nest.flatten(self.integers(split_mask(observation)[0]))
        for x, scale, convolutions in zip(arrays, self._scalings, self.convolutions, strict=True):
            x = scale(x)
            for convolution in convolutions:
                x = tf.nn.relu(convolution(x))
            vectors.append(x[:, None] if x.shape.rank == 1 else snt.flatten(x))
        return vectors[0] if len(vectors) == 1 else tf.concat(vectors, axis=1)

    def regularized(self, x: tf.Tensor) -> tf.Tensor:
        """`x`, since it has no regulariser."""
        return x


class UsersTorso(tf.Module):
    """A Keras model or a Sonnet module, trained as its own library would train it."""

    def __init__(self, model: Callable[..., tf.Tensor], space: gym.Space) -> None:
        super().__init__()
        if not callable(model):
            raise RunError(f"network must return a Keras model or a Sonnet module; got {model!r}.")
        self.model, self.observation_spec = model, observation_spec(space)
        example = tf.nest.map_structure(tf.constant, zero_observations(space, 1))
        self._mode_arguments = _mode_arguments(model, example)
        output = model(example, **dict.fromkeys(self._mode_arguments, False))
        if not tf.is_tensor(output) or output.shape.rank != 2 or output.shape[0] != 1:
            raise RunError(
                "The network must give [B, F] features; for a batch of 1 it gave "
                f"{getattr(output, 'shape', type(output).__name__)}. End it with a Flatten layer."
            )
        settle(model)
        # So that `variables` has those of Keras too, which a `tf.Module` does not find.
        self.weights = variables_of(model)

    def __call__(self, observation: Observation, training: bool) -> tf.Tensor:
        modes = dict.fromkeys(self._mode_arguments, training)
        return tf.cast(self.model(split_mask(observation)[0], **modes), tf.float32)

    def regularized(self, x: tf.Tensor) -> tf.Tensor:
        """As in `Network`. It needs nothing of the agent's loss or optimiser."""
        parts = walk(self.model, "", set(), lambda owner, _: not isinstance(owner, keras.Layer))
        outermost = {id(part): part for _, part in parts if isinstance(part, keras.Layer)}
        losses = [loss for layer in outermost.values() for loss in layer.losses]
        if not losses:
            return x

        @tf.custom_gradient
        def joined(x: tf.Tensor, penalty: tf.Tensor) -> tuple[tf.Tensor, Callable[..., object]]:
            return tf.identity(x), lambda upstream: (upstream, tf.ones_like(penalty))

        # The gradients of the replicas are added up.
        replicas = tf.distribute.get_strategy().num_replicas_in_sync
        return joined(x, sum(tf.reduce_sum(tf.cast(y, tf.float32)) for y in losses) / replicas)


Torso: TypeAlias = Encoder | UsersTorso


def _mode_arguments(model: Callable[..., tf.Tensor], example: Observation) -> Sequence[str]:
    """The names under which `model` takes its mode.

    No signature tells that in Sonnet: `Sequential` passes any on, and `MLP` refuses its own unless
    it has dropout.
    """
    if isinstance(model, keras.Layer) or hasattr(model, "compile"):
        return ["training"]
    for names in ["is_training", "training"], ["is_training"], ["training"]:
        with contextlib.suppress(TypeError, ValueError):
            model(example, **dict.fromkeys(names, False))
            return names
    return []
