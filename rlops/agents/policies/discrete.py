"""ε-greedy policies that give their Q-values with every action."""

import abc
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import tensorflow as tf

import rlops
from rlops._core.interop import private
from rlops._core.types import TensorLike
from rlops.agents.policies.base import NetworkFunction, Policy, PolicyOutput
from rlops.agents.policies.batching import SpecNest, as_batch, check_rows, spread_scalar, unbatch_if

# A tensor, or any nest of them that the network chooses.
State: TypeAlias = TensorLike

_Q_METHODS = {
    "act": "observations epsilon legal_actions_mask seed",
    "env_action": "observations legal_actions_mask",
    "q_values": "observations",
}
_RECURRENT_METHODS = {"act": "observations state epsilon legal_actions_mask seed"}


class ReturnDistribution(NamedTuple):
    """Each action's return: it is `values[..., a, k]` with probability `probs[..., a, k]`."""

    values: tf.Tensor
    probs: tf.Tensor


class RecurrentOutput(NamedTuple):
    """An action, the `[..., A]` Q-values behind it, and the state for the next call."""

    action: tf.Tensor
    q_values: tf.Tensor
    state: State


class QPolicy(Policy):
    """Acts on a Q-network, and returns the Q-values of that same forward pass.

    Args:
      network: a Sonnet module, Keras model or callable from `[B, ...]` to `[B, A]`.
      normalizer: a callable applied to each batch of observations first.
      observation_spec: shape and type of one observation, as a `tf.TensorSpec`, a Gymnasium
        space, or a dict or tuple of them. It defaults to a Keras model's input. With neither, a
        scalar or a vector is one observation, and anything with more axes is a batch.

    >>> action, q_values = QPolicy(lambda x: 2 * x).act([1.0, 3.0, 2.0])
    >>> int(action), q_values.numpy().tolist()
    (1, [2.0, 6.0, 4.0])
    """

    _exported = _Q_METHODS

    def act(
        self,
        observations: TensorLike,
        epsilon: TensorLike = 0.0,
        legal_actions_mask: TensorLike = None,
        *,
        seed: TensorLike = None,
    ) -> PolicyOutput:
        """Chooses ε-greedily among the legal actions.

        Args:
          observations: one, or a batch of `B`.
          epsilon: a scalar or `[B]`. At 0 a tie goes to the first action, so the choice repeats.
          legal_actions_mask: `[A]` or `[B, A]`, non-zero where an action may be taken.
          seed: an integer, or a stateless `[2]` seed. The same seed gives the same
            draw, so vary it from step to step.

        Returns:
          `action`, int32 `[]` or `[B]`, and `q_values`, `[A]` or `[B, A]`, illegal ones included.
        """
        legal_actions_mask = self._mask(observations, legal_actions_mask)
        batch, single = self._normalized_batch(observations)
        q_values = self._q_values(batch)
        action = _epsilon_greedy(q_values, epsilon, legal_actions_mask, seed)
        return unbatch_if(PolicyOutput(action, q_values), single)

    def env_action(  # type: ignore[override]
        self, observations: TensorLike, legal_actions_mask: TensorLike = None
    ) -> tf.Tensor:
        """The greedy legal action as the raw environment takes it: a member of `action_space`."""
        return self._raw_action(self.act(observations, 0.0, legal_actions_mask).action)

    def q_values(self, observations: TensorLike) -> tf.Tensor:
        """`[A]` for one observation, `[B, A]` for a batch."""
        batch, single = self._normalized_batch(observations)
        return unbatch_if(self._q_values(batch), single)

    def _q_values(self, batch: tf.Tensor) -> tf.Tensor:
        output = self._check_output(self.network(batch), batch, "the network's output", "B A")
        return self._in_reward_units(output)


class _DistributionalQPolicy(QPolicy):
    """A `QPolicy` whose Q-values are the means of return distributions."""

    _exported = _Q_METHODS | {"distribution": "observations"}

    def distribution(self, observations: TensorLike) -> ReturnDistribution:
        """`values` and `probs`, each `[A, K]` for one observation and `[B, A, K]` for a batch."""
        batch, single = self._normalized_batch(observations)
        return unbatch_if(self._distribution(batch), single)

    @abc.abstractmethod
    def _distribution(self, batch: tf.Tensor) -> ReturnDistribution:
        """The distributions for a normalised batch."""

    def _atoms(self, batch: tf.Tensor) -> tf.Tensor:
        output = self._check_output(self.network(batch), batch, "the network's output", "B A K")
        return tf.cast(output, tf.float32) if output.dtype.size < 4 else output

    def _q_values(self, batch: tf.Tensor) -> tf.Tensor:
        values, probs = self._distribution(batch)
        return tf.reduce_sum(values * probs, axis=-1)


class CategoricalQPolicy(_DistributionalQPolicy):
    """A `QPolicy` for C51: `network` gives `[B, A, K]` logits over the `[K]` `support`.

    A support that changes is given as a function of no arguments.
    """

    def __init__(
        self,
        network: NetworkFunction,
        support: TensorLike,
        *,
        normalizer: NetworkFunction | None = None,
        observation_spec: SpecNest | None = None,
    ) -> None:
        super().__init__(network, normalizer=normalizer, observation_spec=observation_spec)
        self._support = support

    @property
    def support(self) -> tf.Tensor:
        """The `[K]` atoms."""
        atoms = self._support() if callable(self._support) else self._support
        return tf.convert_to_tensor(atoms, dtype_hint=tf.float64)

    def _distribution(self, batch: tf.Tensor) -> ReturnDistribution:
        logits = self._atoms(batch)
        if not self.support.shape.is_compatible_with(logits.shape[-1:]):
            raise ValueError(
                f"CategoricalQPolicy: support must have shape [K] = {logits.shape[-1:].as_list()}, "
                f"with K taken from the network's output; got {self.support.shape.as_list()}."
            )
        values = tf.broadcast_to(tf.cast(self.support, logits.dtype), tf.shape(logits))
        return ReturnDistribution(self._in_reward_units(values), tf.nn.softmax(logits))


class QuantileQPolicy(_DistributionalQPolicy):
    """A `QPolicy` for QR-DQN: `network` gives `[B, A, K]` quantiles of equal probability."""

    def _distribution(self, batch: tf.Tensor) -> ReturnDistribution:
        quantiles = self._atoms(batch)
        count = tf.cast(tf.shape(quantiles)[-1], quantiles.dtype)
        return ReturnDistribution(self._in_reward_units(quantiles), tf.ones_like(quantiles) / count)


class RecurrentQPolicy(Policy):
    """A `QPolicy` that takes and returns a state.

    Args:
      network: a Sonnet core, Keras cell or callable from `([B, ...], state)` to `([B, A], state)`.
        The state is a tensor or a nest of them, batch axis first.
      initial_state: from a batch size to the first state. It defaults to the network's
        `initial_state` or `get_initial_state`.
      normalizer: as in `QPolicy`.
      observation_spec: as in `QPolicy`.
    """

    _exported = _RECURRENT_METHODS

    def __init__(
        self,
        network: NetworkFunction,
        *,
        initial_state: Callable[[TensorLike], State] | None = None,
        normalizer: NetworkFunction | None = None,
        observation_spec: SpecNest | None = None,
    ) -> None:
        super().__init__(network, normalizer=normalizer, observation_spec=observation_spec)
        for method in "initial_state", "get_initial_state":
            initial_state = initial_state or getattr(network, method, None)
        if not callable(initial_state):
            raise ValueError(
                "RecurrentQPolicy: pass initial_state, a function from a batch size to a state."
            )
        self._initial_state = initial_state
        with tf.init_scope():
            self._state_spec = tf.nest.map_structure(
                lambda part: tf.TensorSpec(part.shape[1:], part.dtype), self.initial_state(1)
            )

    def initial_state(self, batch_size: TensorLike = None) -> State:
        """The state at the start of an episode: for one observation, or for `batch_size`."""
        state = self._initial_state(1 if batch_size is None else batch_size)
        return unbatch_if(tf.nest.map_structure(tf.convert_to_tensor, state), batch_size is None)

    def act(
        self,
        observations: TensorLike,
        state: State,
        epsilon: TensorLike = 0.0,
        legal_actions_mask: TensorLike = None,
        *,
        seed: TensorLike = None,
    ) -> RecurrentOutput:
        """As `QPolicy.act`, from the `state` that `initial_state` or the last call gave."""
        legal_actions_mask = self._mask(observations, legal_actions_mask)
        batch, single = self._normalized_batch(observations)
        name = "RecurrentQPolicy: state"
        specs = tf.nest.flatten(self._state_spec)
        parts = tf.nest.flatten(state) if tf.nest.is_nested(self._state_spec) else [state]
        if state is None or len(parts) != len(specs):
            raise ValueError(f"{name} must be like initial_state(), {self._state_spec}.")
        parts = [
            check_rows(as_batch(part, spec, name)[0], batch, name)
            for part, spec in zip(parts, specs, strict=True)
        ]
        q_values, state = self.network(batch, tf.nest.pack_sequence_as(self._state_spec, parts))
        q_values = self._check_output(q_values, batch, "the network's output", "B A")
        q_values = self._in_reward_units(q_values)
        # A Keras cell may answer a list with a tuple; the caller gets one structure throughout.
        state = tf.nest.pack_sequence_as(self._state_spec, tf.nest.flatten(state))
        action = _epsilon_greedy(q_values, epsilon, legal_actions_mask, seed)
        return unbatch_if(RecurrentOutput(action, q_values, state), single)


@private.hide_from_autograph
def _epsilon_greedy(
    q_values: tf.Tensor, epsilon: TensorLike, legal_actions_mask: TensorLike, seed: TensorLike
) -> tf.Tensor:
    """`[B]` ε-greedy actions. Under XLA, which drops assertions, a row that has none gets −1."""
    if isinstance(legal_actions_mask, float | tf.Tensor):
        legal_actions_mask = spread_scalar(tf.convert_to_tensor(legal_actions_mask), q_values)
    probs = rlops.epsilon_greedy_probs(q_values, epsilon, legal_actions_mask)
    valid = tf.reduce_all(tf.math.is_finite(probs), axis=-1)
    if not private.inside_xla():
        message = "act: no action can be chosen, since a legal one has a NaN Q-value."
        with tf.control_dependencies([tf.debugging.Assert(tf.reduce_all(valid), [message])]):
            probs = tf.identity(probs)
    action = tf.argmax(probs, axis=-1, output_type=tf.int32)
    if not (isinstance(epsilon, int | float) and epsilon == 0):
        explores = tf.reshape(tf.cast(epsilon, tf.float32), [-1]) > 0
        action = tf.where(explores, rlops.categorical_sample(probs, seed=seed), action)
    return tf.where(valid, action, -1)
