"""The policies of actor-critics such as PPO, whose actor gives a distribution over actions."""

import copy
from collections.abc import Callable
from typing import NamedTuple, Protocol, TypeAlias

import tensorflow as tf

from rlops._core.storage import PathLike
from rlops._core.types import TensorLike
from rlops.agents.policies import batching
from rlops.agents.policies.actor_critic import ValueOutput, ValuePolicy
from rlops.agents.policies.base import NetworkFunction, Policy
from rlops.agents.policies.batching import SpecNest, unbatch_if

#: From observations and a `[B, S]` state to the actor's output, `[B]` values and the next state.
StepFunction: TypeAlias = Callable[[TensorLike, tf.Tensor], tuple[tf.Tensor, tf.Tensor, tf.Tensor]]


class Distribution(Protocol):
    """What `action_distribution` gives. One over discrete actions also has `probs`.

    If only the first of its `size` outputs are logits, its `mask_size` says how many.
    """

    size: int

    def choose(self, output: tf.Tensor, seed: tf.Tensor | None, legal: TensorLike, /) -> tf.Tensor:
        """The most likely actions, or with a `seed` random ones."""


class RecurrentValueOutput(NamedTuple):
    """An action, the value of the history so far, and the state for the next call."""

    action: tf.Tensor
    value: tf.Tensor
    state: tf.Tensor


class _Stochastic(Policy):
    sampler: NetworkFunction
    _action_probs: Callable[..., tf.Tensor]

    def _use(self, distribution: Distribution, inputs: str) -> None:
        self.sampler = distribution.choose
        self._mask_size = getattr(distribution, "mask_size", distribution.size)
        self._probs = getattr(distribution, "probs", None)
        masked = f"{inputs} legal_actions_mask" if self._probs else inputs
        acting = f"{masked} [seed]"
        self._exported = {"value": inputs, "act": acting, "env_action": acting}
        self._exported |= {"action_probs": masked} if self._probs else {}

    @property
    def action_probs(self) -> Callable[..., tf.Tensor]:
        """For discrete actions: a method like `act` that gives each action's probability.

        That is `[A]` or `[B, A]`; for `MultiBinary`, each entry's probability of a 1.
        """
        if self._probs is None:
            raise AttributeError("Continuous actions have no action_probs.")
        return self._action_probs

    def _legal(
        self, observations: TensorLike, output: tf.Tensor, mask: TensorLike
    ) -> tf.Tensor | None:
        mask = self._mask(observations, mask)
        return None if mask is None else batching.mask_like(output[:, : self._mask_size], mask)

    def _choose(self, output: tf.Tensor, legal: tf.Tensor | None, seed: TensorLike) -> tf.Tensor:
        return self.sampler(output, batching.checked_seed(seed) if self.samples else None, legal)


class StochasticPolicy(_Stochastic, ValuePolicy):
    """A `ValuePolicy` that takes the most likely legal action, or if it `samples` a random one.

    Args:
      actor: from `[B, ...]` observations to the `[B, size]` outputs that `distribution` takes.
      critic: as in `ValuePolicy`.
      distribution: from `action_distribution`.
      observation_spec: as in `QPolicy`.
    """

    def __init__(
        self,
        actor: NetworkFunction,
        critic: NetworkFunction,
        distribution: Distribution,
        *,
        observation_spec: SpecNest | None = None,
    ) -> None:
        super().__init__(actor, critic, observation_spec=observation_spec)
        self._use(distribution, "observations")

    def act(
        self,
        observations: TensorLike,
        legal_actions_mask: TensorLike = None,
        *,
        seed: TensorLike = None,
    ) -> ValueOutput:
        """The action, and V(s): `[]` or `[B]`. The mask and the seed are as in `QPolicy.act`."""
        batch, single = self._normalized_batch(observations)
        output = self.actor(batch)
        action = self._choose(output, self._legal(observations, output, legal_actions_mask), seed)
        return unbatch_if(ValueOutput(action, self._critic_values(batch)), single)

    def _action_probs(
        self, observations: TensorLike, legal_actions_mask: TensorLike = None
    ) -> tf.Tensor:
        assert self._probs is not None
        batch, single = self._normalized_batch(observations)
        logits = self.actor(batch)
        legal = self._legal(observations, logits, legal_actions_mask)
        return unbatch_if(self._probs(logits, legal), single)


class RecurrentStochasticPolicy(_Stochastic):
    """A `StochasticPolicy` that takes and returns a state, which is all zeros as an episode starts.

    Args:
      step: from observations and a state to the actor's output, the values and the next state.
      distribution: from `action_distribution`.
      state_size: `S`, the length of one state.
      actor: from observations and the actor's own state to its output and next state, and the
        length of that state. With it, an ONNX or TFLite model holds nothing of the critic.
      observation_spec: as in `QPolicy`.
    """

    _state_spec: tf.TensorSpec

    def __init__(
        self,
        step: StepFunction,
        distribution: Distribution,
        state_size: int,
        *,
        actor: tuple[NetworkFunction, int] | None = None,
        observation_spec: SpecNest | None = None,
    ) -> None:
        super().__init__(step, observation_spec=observation_spec)
        self._state_spec = tf.TensorSpec([state_size], tf.float32)
        self._actor = actor
        self._use(distribution, "observations state")

    def initial_state(self, batch_size: TensorLike = None) -> tf.Tensor:
        """The state at the start of an episode: `[S]`, or `[batch_size, S]`."""
        return tf.zeros([*([] if batch_size is None else [batch_size]), *self._state_spec.shape])

    def act(
        self,
        observations: TensorLike,
        state: TensorLike,
        legal_actions_mask: TensorLike = None,
        *,
        seed: TensorLike = None,
    ) -> RecurrentValueOutput:
        """Acts from the `state` that `initial_state` or the last call gave."""
        output, value, state, single = self._step(observations, state)
        action = self._choose(output, self._legal(observations, output, legal_actions_mask), seed)
        return unbatch_if(RecurrentValueOutput(action, value, state), single)

    def value(self, observations: TensorLike, state: TensorLike) -> tf.Tensor:
        """The value that `act` gives: `[]` or `[B]`."""
        _, value, _, single = self._step(observations, state)
        return unbatch_if(value, single)

    def _action_probs(
        self, observations: TensorLike, state: TensorLike, legal_actions_mask: TensorLike = None
    ) -> tf.Tensor:
        assert self._probs is not None
        logits, _, _, single = self._step(observations, state)
        legal = self._legal(observations, logits, legal_actions_mask)
        return unbatch_if(self._probs(logits, legal), single)

    def _export_model(self, path: PathLike) -> None:
        policy = copy.copy(self)
        if self._actor is not None:
            actor, size = self._actor

            def step(batch: TensorLike, state: tf.Tensor) -> tuple[tf.Tensor, ...]:
                output, state = actor(batch, state)
                return output, tf.zeros_like(output[:, 0]), state

            policy.network, policy._state_spec = step, tf.TensorSpec([size], tf.float32)
        Policy._export_model(policy, path)

    def _step(self, observations: TensorLike, state: TensorLike) -> tuple[tf.Tensor, ...]:
        batch, single = self._normalized_batch(observations)
        name = f"{type(self).__name__}: state"
        if state is None:
            raise ValueError(f"{name} must come from initial_state() or from the last call.")
        state = batching.as_batch(state, self._state_spec, name)[0]
        state = batching.check_rows(state, batch, name)
        output, value, state = self.network(batch, state)
        return output, self._in_reward_units(value), state, single
