"""The network that the agents share: a torso, theirs or the user's, and a linear head."""

import math
import warnings
from collections.abc import Callable, Sequence

import gymnasium as gym
import keras
import numpy as np
import sonnet as snt
import tensorflow as tf
from gymnasium import spaces

from rlops.agents.algorithms.scaling import SMALLEST_IMAGE, ActionScaling, ObservationScaling
from rlops.agents.errors import RunError
from rlops.agents.loops.hyperparameters import Settings, built_in
from rlops.agents.loops.observations import (
    Observation,
    array_spaces,
    observation_spec,
    split_mask,
    zero_observations,
)
from rlops.agents.loops.saved_state import variables_of

# Channels, kernel and stride, by the least side that they suit. The first are those of Mnih et
# al., 2015.
_CONVOLUTIONS = {
    SMALLEST_IMAGE: ((32, 8, 4), (64, 4, 2), (64, 3, 1)),
    16: ((16, 4, 2), (32, 3, 1)),
}


def silu(x: tf.Tensor) -> tf.Tensor:
    """`tf.nn.silu` without its custom gradient, which a SavedModel warns about."""
    return x * tf.sigmoid(x)


_ACTIVATIONS = {"relu": tf.nn.relu, "tanh": tf.tanh, "silu": silu}


class Network(snt.Module):
    """Observations `[B, ...]`, and for a critic actions `[B, D]`, to `[B, *output_shape]`.

    By default an MLP, with convolutions in front for each image. If the run has a `network`, a new
    one of those takes the place of both; a critic keeps the MLP, to mix the actions in. The
    variables exist on return.

    Args:
      observation_space: the agent's.
      output_shape: of one output.
      settings: the agent's.
      rng: draws the first weights.
      action_space: makes it a critic of such actions.
      activation: of the MLP, unless the setting `hidden_activation` names one.
      output_scale: multiplies the first weights of the head.

    Attributes:
      observation_spec: what a policy on this network takes as its own.
    """

    def __init__(
        self,
        observation_space: gym.Space,
        output_shape: Sequence[int],
        settings: Settings,
        rng: np.random.Generator,
        *,
        action_space: spaces.Box | None = None,
        activation: Callable[[tf.Tensor], tf.Tensor] = tf.nn.relu,
        output_scale: float = 1.0,
    ) -> None:
        super().__init__()
        settings = built_in(settings)
        # Checkpoints list variables in the alphabetical order of these attributes.
        self._features: _Encoder | _UsersTorso
        if settings.network is None:
            self._features = _Encoder(observation_space, settings, rng)
        else:
            self._features = _UsersTorso(settings.network(observation_space), observation_space)
        if action_space is not None:
            self._action_scaling = ActionScaling(action_space, settings)
        self._space, self._output_shape = observation_space, tuple(output_shape)
        self._activation = _ACTIVATIONS.get(settings.hidden_activation, activation)
        has_mlp = settings.network is None or action_space is not None
        weights = _initialiser(settings, rng)
        biases = None if settings.orthogonal_init else _uniform(rng)
        self._hidden = [
            _normalized(snt.Linear(settings.width, w_init=weights, b_init=biases), settings)
            for _ in range(settings.depth if has_mlp else 0)
        ]
        weights = _initialiser(settings, rng, output_scale)
        self._output = snt.Linear(math.prod(output_shape), w_init=weights)
        action = None if action_space is None else tf.zeros([1, *action_space.shape])
        self(_example(observation_space), action)

    @property
    def observation_spec(self) -> tf.TensorSpec:
        """The shape and type of one observation; a nest of them for a `Dict` or a `Tuple`."""
        return observation_spec(self._space)

    @property
    def trainable_variables(self) -> list[tf.Variable]:
        """Those that an optimiser should change: not the statistics, nor a frozen layer's."""
        return variables_of(self, only_trainable=True)

    def __call__(
        self, observation: Observation, action: tf.Tensor | None = None, *, training: bool = False
    ) -> tf.Tensor:
        """`training` turns dropout on, and lets batch normalisation learn. A mask is ignored."""
        x = self._features(split_mask(observation)[0], training)
        if action is not None:
            x = tf.concat([x, self._action_scaling.to_unit(action)], axis=1)
        for layer in self._hidden:
            x = self._activation(layer(x))
        return tf.reshape(self._output(x), [-1, *self._output_shape])


class _Encoder(snt.Module):
    """Each array of an observation as a vector, through convolutions if it is an image, joined."""

    def __init__(self, space: gym.Space, settings: Settings, rng: np.random.Generator) -> None:
        super().__init__()
        parts = tf.nest.flatten(array_spaces(space))
        self._scalings = [ObservationScaling(part, settings) for part in parts]
        weights = _initialiser(settings, rng)
        self._convolutions = [
            [_normalized(layer, settings) for layer in _convolutions(scaling.image_side, weights)]
            for scaling in self._scalings
        ]

    def __call__(self, observation: Observation, training: bool) -> tf.Tensor:
        vectors = []
        arrays = tf.nest.flatten(observation)
        for x, scale, convolutions in zip(arrays, self._scalings, self._convolutions, strict=True):
            x = scale(x)
            for convolution in convolutions:
                x = tf.nn.relu(convolution(x))
            vectors.append(x[:, None] if x.shape.rank == 1 else snt.flatten(x))
        return vectors[0] if len(vectors) == 1 else tf.concat(vectors, axis=1)


def _convolutions(side: int, weights: Callable[..., tf.Tensor]) -> list[snt.Module]:
    """For an image whose shorter side is `side`; none for 0."""
    for least, layers in _CONVOLUTIONS.items():
        if side >= least:
            return [snt.Conv2D(*sizes, padding="VALID", w_init=weights) for sizes in layers]
    return [_SmallConvolution(weights)] if side else []


class _SmallConvolution(snt.Module):
    """The 16 filters of 3 × 3 of Young and Tian, 2019, as a product that XLA compiles well."""

    def __init__(self, weights: Callable[..., tf.Tensor]) -> None:
        super().__init__()
        self._weights = weights

    @snt.once
    def _build(self, channels: int) -> None:
        self.w = tf.Variable(self._weights([3, 3, channels, 16], tf.float32))
        self.b = tf.Variable(tf.zeros([16]))

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        height, width, channels = x.shape[1] - 2, x.shape[2] - 2, x.shape[3]
        self._build(channels)
        shifted = [x[:, i : i + height, j : j + width] for i in range(3) for j in range(3)]
        patches = tf.reshape(tf.concat(shifted, -1), [-1, 9 * channels])
        return tf.reshape(patches @ tf.reshape(self.w, [-1, 16]) + self.b, [-1, height, width, 16])


class _UsersTorso(tf.Module):
    """A Keras model or a Sonnet module, told its mode in the word that it knows."""

    def __init__(self, model: Callable[..., tf.Tensor], space: gym.Space) -> None:
        super().__init__()
        if not callable(model):
            raise RunError(f"network must return a Keras model or a Sonnet module; got {model!r}.")
        self._model = model
        self._mode_arguments = _mode_arguments(model, _example(space))
        output = self._call(_example(space), False)
        if not tf.is_tensor(output) or output.shape.rank != 2 or output.shape[0] != 1:
            raise RunError(
                "The network must give [B, F] features; for a batch of 1 it gave "
                f"{getattr(output, 'shape', type(output).__name__)}. End it with a Flatten layer."
            )
        if isinstance(model, keras.Layer) and (
            model.losses or any(variable.constraint for variable in model.trainable_variables)
        ):
            warnings.warn(
                "The agents apply neither the regularisers, added losses nor constraints of a "
                "Keras network. Add them in the update of an agent of your own.",
                stacklevel=2,
            )
        # So that `variables` has those of Keras too, which a `tf.Module` does not find.
        self._found = variables_of(model)

    def __call__(self, observation: Observation, training: bool) -> tf.Tensor:
        return tf.cast(self._call(observation, training), tf.float32)

    def _call(self, observation: Observation, training: bool) -> tf.Tensor:
        return self._model(observation, **dict.fromkeys(self._mode_arguments, training))


def _mode_arguments(model: Callable[..., tf.Tensor], example: Observation) -> Sequence[str]:
    """The names under which `model` takes its mode. Sonnet hides signatures, so this tries them."""
    if isinstance(model, keras.Layer) or hasattr(model, "compile"):
        return ["training"]
    for names in ["is_training", "training"], ["is_training"], ["training"]:
        try:
            model(example, **dict.fromkeys(names, False))
        except (TypeError, ValueError) as error:  # Sonnet's MLP without dropout raises the latter.
            if "training" not in str(error):
                raise
        else:
            return names
    return []


def _example(space: gym.Space) -> Observation:
    return tf.nest.map_structure(tf.constant, zero_observations(space, 1))


def _normalized(layer: snt.Module, settings: Settings) -> snt.Module:
    if not settings.layer_norm:
        return layer
    return snt.Sequential([layer, snt.LayerNorm(-1, create_scale=True, create_offset=True)])


def _initialiser(
    settings: Settings, rng: np.random.Generator, output_scale: float | None = None
) -> Callable[..., tf.Tensor]:
    """For the weights of a hidden layer, or with an `output_scale` for those of a head."""
    if settings.orthogonal_init:
        return _orthogonal(rng, math.sqrt(2) if output_scale is None else output_scale)
    return _uniform(rng, 1.0 if output_scale is None else output_scale)


def _orthogonal(rng: np.random.Generator, gain: float) -> Callable[..., tf.Tensor]:
    """Saxe et al., 2014. Keras's initialiser takes a seed of its own, and so leaves the global."""
    return lambda shape, dtype: keras.initializers.Orthogonal(gain, int(rng.integers(2**31)))(
        tuple(shape), dtype.name
    )


def _uniform(rng: np.random.Generator, scale: float = 1.0) -> Callable[..., tf.Tensor]:
    """An initialiser, uniform in ±scale/√fan_in, that leaves TensorFlow's global seed alone."""

    def initialise(shape: Sequence[int], dtype: tf.DType) -> tf.Tensor:
        bound = scale / math.sqrt(math.prod(shape[:-1]) if len(shape) > 1 else shape[0])
        return tf.constant(rng.uniform(-bound, bound, shape), dtype)

    return initialise


def target_pairs(
    targets: tf.Module | list[tf.Module], sources: tf.Module | list[tf.Module]
) -> tuple[list[tf.Variable], list[tf.Variable]]:
    """The variables of `targets` and those that they follow, less any frozen ones of both."""
    lists = ([v for net in tf.nest.flatten(x) for v in net.variables] for x in (targets, sources))
    pairs = [pair for pair in zip(*lists, strict=True) if pair[0] is not pair[1]]
    return [target for target, _ in pairs], [source for _, source in pairs]


def new_lstm(size: int, rng: np.random.Generator) -> snt.LSTM:
    """An LSTM whose first weights come from `rng` alone."""
    return snt.LSTM(size, w_i_init=_uniform(rng), w_h_init=_uniform(rng))


def new_linear(size: int, rng: np.random.Generator, scale: float = 1.0) -> snt.Linear:
    """A linear layer whose first weights come from `rng` alone."""
    return snt.Linear(size, w_init=_uniform(rng, scale))
