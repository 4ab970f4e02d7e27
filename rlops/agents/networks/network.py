"""The agents' networks: a torso, rlops's or the user's, an MLP or an LSTM, and a linear head."""

import math
from collections.abc import Callable, Sequence

import gymnasium as gym
import numpy as np
import sonnet as snt
import tensorflow as tf
from gymnasium import spaces

from rlops._core.interop.private import inside_xla
from rlops._core.interop.variables import suit_keras_optimizers
from rlops.agents.environments import spaces as nests
from rlops.agents.environments.spaces import Observation, merge_time, split_time
from rlops.agents.networks.layers import LayerNormalized, initialiser, stacked, uniform
from rlops.agents.networks.scaling import ActionScaling
from rlops.agents.networks.torsos import make_torso
from rlops.agents.networks.variables import variables_of
from rlops.agents.settings import Settings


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
        self._space, self._output_shape = observation_space, tuple(output_shape)
        self._activation = _ACTIVATIONS.get(settings.hidden_activation, activation)
        if action_space is not None:
            self._action_scaling = ActionScaling(action_space, settings)

        # The optimisers of Keras and Sonnet know a variable by its place in `trainable_variables`,
        # which follows the alphabetical order of these three attributes.
        self.features = make_torso(observation_space, settings, rng)
        has_mlp = settings.network is None or action_space is not None
        weights = initialiser(settings, rng)
        biases = None if settings.orthogonal_init else uniform(rng)
        layers = [
            snt.Linear(settings.width, w_init=weights, b_init=biases)
            for _ in range(settings.depth if has_mlp else 0)
        ]
        self.hidden = list(map(LayerNormalized, layers)) if settings.layer_norm else layers
        weights = initialiser(settings, rng, output_scale)
        self.output = snt.Linear(math.prod(output_shape), w_init=weights)

        action = None if action_space is None else tf.zeros([1, *action_space.shape])
        self(
            tf.nest.map_structure(tf.constant, nests.zero_observations(observation_space, 1)),
            action,
        )
        for variable in self.trainable_variables:
            suit_keras_optimizers(variable)

    @property
    def observation_spec(self) -> tf.TensorSpec:
        """The shape and type of one observation; a nest of them for a `Dict` or a `Tuple`."""
        return nests.observation_spec(self._space)

    @property
    def trainable_variables(self) -> list[tf.Variable]:
        """Those that an optimiser should change: not the statistics, nor a frozen layer's."""
        return variables_of(self, only_trainable=True)

    def __call__(
        self, observation: Observation, action: tf.Tensor | None = None, *, training: bool = False
    ) -> tf.Tensor:
        """`training` turns on dropout, batch statistics and regularisers. A mask is ignored."""
        x = self._inputs(observation, action, training)
        for layer in self.hidden:
            x = self._activation(layer(x))
        x = tf.reshape(self._head(x), [-1, *self._output_shape])
        return self.regularized(x) if training else x

    def _inputs(
        self, observation: Observation, action: tf.Tensor | None, training: bool
    ) -> tf.Tensor:
        x = self.features(observation, training)
        return x if action is None else tf.concat([x, self._action_scaling.to_unit(action)], axis=1)

    def _head(self, x: tf.Tensor) -> tf.Tensor:
        """On a CPU, XLA's gradient of a thin product takes longer than those of its columns."""
        if not (1 < self.output.output_size <= 4 and (x.shape[0] or 0) >= 64 and inside_xla()):
            return self.output(x)
        columns = tf.split(self.output.w, self.output.output_size, 1)
        return tf.concat([x @ column for column in columns], 1) + self.output.b

    def regularized(self, x: tf.Tensor) -> tf.Tensor:
        """`x`, such that a loss on it has the gradient of the last call's Keras `losses` too."""
        return self.features.regularized(x)


def run_as_ensemble(
    networks: Sequence[Network], observation: Observation, action: tf.Tensor, training: bool
) -> list[tf.Tensor]:
    """The values of like critics. A layer of them all is one product, which threads share."""
    x = tf.stack([network._inputs(observation, action, training) for network in networks])
    for layers in zip(*(network.hidden for network in networks), strict=True):
        x = networks[0]._activation(stacked(layers, x))
    values = tf.unstack(stacked([network.output for network in networks], x)[..., 0])
    return [n.regularized(q) if training else q for n, q in zip(networks, values, strict=True)]


class RecurrentNetwork(tf.Module):
    """A `Network`, an LSTM and a linear head. Its state is `[B, 2 × memory_size]`."""

    def __init__(
        self,
        observation_space: gym.Space,
        outputs: int,
        memory_size: int,
        settings: Settings,
        rng: np.random.Generator,
        output_scale: float = 1.0,
    ) -> None:
        super().__init__()
        self.torso = Network(observation_space, [settings.width], settings, rng, activation=tf.tanh)
        self.lstm = snt.LSTM(memory_size, w_i_init=uniform(rng), w_h_init=uniform(rng))
        self.head = snt.Linear(outputs, w_init=uniform(rng, output_scale))
        self(nests.zero_observations(observation_space, 1), tf.zeros([1, 2 * memory_size]))

    def __call__(self, observation: Observation, state: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """One step: `[B, outputs]`, and the next state."""
        output, after = self.lstm(self.torso(observation), snt.LSTMState(*tf.split(state, 2, 1)))
        return self.head(output), tf.concat(after, 1)

    def unroll(
        self, observation: Observation, state: tf.Tensor, ends: tf.Tensor, *, training: bool = False
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """`[T·B, outputs]`, and the state after each step, before an episode's end zeroes it.

        Args:
          observation: `[T, B, ...]`.
          state: `[B, S]`, before the first step.
          ends: `[T, B]`, true where an episode ends.
          training: as in `Network`.
        """
        features = split_time(self.torso(merge_time(observation), training=training), ends.shape[0])
        goes_on = tf.cast(~ends, tf.float32)[..., None]

        def step(before: snt.LSTMState, inputs: tuple[tf.Tensor, tf.Tensor]) -> snt.LSTMState:
            x, kept = inputs
            return self.lstm(x, snt.LSTMState(before.hidden * kept, before.cell * kept))[1]

        kept = tf.concat([tf.ones_like(goes_on[:1]), goes_on[:-1]], 0)
        after = merge_time(tf.scan(step, (features, kept), snt.LSTMState(*tf.split(state, 2, 1))))
        return self.head(after.hidden), tf.concat(after, 1)
