"""What every policy shares: its observations, its units and its export."""

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeAlias, TypeVar

import tensorflow as tf

from rlops._core.checking.shapes import Sizes
from rlops._core.interop import networks
from rlops._core.storage import PathLike
from rlops._core.types import TensorLike
from rlops.agents.policies import batching
from rlops.agents.policies.batching import SpecNest
from rlops.agents.policies.export import NEEDS_MASK, Interface, export_policy

if TYPE_CHECKING:
    from gymnasium import spaces

NetworkFunction: TypeAlias = Callable[..., TensorLike]
RawSpace: TypeAlias = "spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary | spaces.Box"
_Policy = TypeVar("_Policy", bound="Policy")


class PolicyOutput(NamedTuple):
    """An action and the Q-values behind it: `[..., A]`, or `[...]` for a continuous action."""

    action: tf.Tensor
    q_values: tf.Tensor


class Policy:
    """Base of the policies. A subclass adds `act` and names what an export holds."""

    #: The Gymnasium space that `env_action` answers in. A run sets it on its policy.
    action_space: "RawSpace | None" = None
    #: After training from a table: the logged whole number or label that each action stands for.
    action_values: tuple[int | str, ...] | None = None
    #: For a stochastic policy: how it draws actions. It does so in `act` if it `samples`.
    sampler: NetworkFunction | None = None
    samples = False

    act: Callable[..., TensorLike]
    # Each method to export, with the names of its arguments. "[seed]" is one if it `samples`.
    _exported: Mapping[str, str]
    _state_spec: SpecNest | None = None
    _mask_size: int | None = None
    _needs_mask = False
    _reward_scale: Callable[[], tf.Tensor] | None = None

    def __init__(
        self,
        network: NetworkFunction,
        *,
        normalizer: NetworkFunction | None = None,
        observation_spec: SpecNest | None = None,
    ) -> None:
        if not callable(network):
            raise TypeError(f"{type(self).__name__} needs a callable network; got {network!r}.")
        self.network, self.normalizer = network, normalizer
        self._first_network = network if normalizer is None else normalizer
        self._spec = None if observation_spec is None else batching.item_spec(observation_spec)
        self._last_spec: tf.TensorSpec | None = None

    def env_action(
        self, observations: TensorLike, *more: TensorLike, **named: TensorLike
    ) -> TensorLike:
        """As `act`, but gives only the action, as one of `action_space`, and any next state."""
        action, _, *state = self.act(observations, *more, **named)
        return (self._raw_action(action), *state) if state else self._raw_action(action)

    def export(self, directory: PathLike, *, observation_spec: SpecNest | None = None) -> None:
        """Writes a SavedModel, normaliser included, that runs with TensorFlow alone.

        `tf.saved_model.load(directory)` has this policy's methods. The directory appears whole or
        not at all; it may replace an earlier export, and nothing else.

        Args:
          directory: where to write.
          observation_spec: shape and type of one observation. It defaults to the policy's own,
            then the Keras model's input, then the last call's.
        """
        if observation_spec is not None:
            spec = batching.item_spec(observation_spec)
        else:
            spec = self._declared_spec() or self._last_spec
        if spec is None:
            raise ValueError(
                "export: the shape of an observation is not known yet. Call act once, or pass "
                "observation_spec=tf.TensorSpec(shape, dtype)."
            )
        policy = copy.copy(self)
        policy._spec = spec
        methods = {
            name: arguments.replace("[seed]", "seed" * self.samples).split()
            for name, arguments in self._exported.items()
            if name != "env_action" or self.action_space is not None
        }
        methods |= {} if self._state_spec is None else {"initial_state": ["batch_size"]}
        interface = Interface(methods, spec, self._state_spec, self._mask_size, self._needs_mask)
        export_policy(directory, policy, interface)

    def _declared_spec(self) -> tf.TensorSpec | None:
        # A Sequential that was built by its first call knows its input only from then on.
        return self._spec or next(iter(networks.keras_inputs(self._first_network)), None)

    def _normalized_batch(self, observations: TensorLike) -> tuple[tf.Tensor, bool | tf.Tensor]:
        """A normalised batch, and whether one observation was given."""
        spec = self._declared_spec() or batching.guess_spec(observations, self.network)
        name = f"{type(self).__name__}: observations"
        batch, single = batching.as_batch(observations, spec, name)
        self._last_spec = spec
        return (batch if self.normalizer is None else self.normalizer(batch)), single

    def _in_reward_units(self, values: tf.Tensor) -> tf.Tensor:
        if self._reward_scale is None:
            return values
        return values * tf.cast(self._reward_scale(), values.dtype)

    def _require_mask(self, mask: TensorLike) -> None:
        if mask is None and self._needs_mask:
            raise ValueError(NEEDS_MASK)

    def _raw_action(self, action: tf.Tensor) -> tf.Tensor:
        space = self.action_space
        if self.action_values is not None:
            dtype = tf.string if isinstance(self.action_values[0], str) else tf.int64
            return tf.gather(tf.constant(self.action_values, dtype), action)
        if space is None:
            return action
        action = tf.cast(action, space.dtype)
        if space.shape or hasattr(space, "low"):  # All but `Discrete` come as a vector.
            shape = tf.concat([tf.shape(action)[:-1], tf.constant(space.shape, tf.int32)], 0)
            action = tf.reshape(action, shape)
        if hasattr(space, "start"):
            return action + space.start
        if hasattr(space, "low") and hasattr(space, "high"):
            return tf.minimum(tf.maximum(action, space.low), space.high)
        return action

    def _check_output(
        self, output: TensorLike, batch: tf.Tensor, name: str, axes: str
    ) -> tf.Tensor:
        """A network's `output`, once it has the `axes` named, such as "B A"."""
        caller = type(self).__name__
        try:
            output = Sizes(caller).check(name, axes, tf.convert_to_tensor(output))
        except ValueError as error:
            shape = tf.nest.map_structure(lambda x: x.shape, batch)
            raise ValueError(
                f"{error} The observations have shape {shape}. If the first axis of that is "
                "not the batch, give the policy an observation_spec."
            ) from None
        return batching.check_rows(output, batch, f"{caller}: {name}")


def for_environment(
    policy: _Policy,
    spec: SpecNest,
    action_space: RawSpace,
    *,
    normalizer: NetworkFunction | None,
    reward_scale: Callable[[], tf.Tensor] | None,
    needs_mask: bool,
    samples: bool,
    action_values: Sequence[int | str] | None = None,
) -> _Policy:
    """A copy of an agent's `policy` that takes and gives the environment's own units.

    With `action_values`, all whole numbers or all labels, `env_action` gives `action_values[i]`
    for the discrete action `i`.
    """
    policy._spec = policy._spec or batching.item_spec(spec)
    policy, own = copy.copy(policy), policy.normalizer
    if normalizer is not None:
        policy.normalizer = normalizer if own is None else lambda batch: own(normalizer(batch))
    policy.action_space, policy.samples = action_space, samples
    policy.action_values = None if action_values is None else tuple(action_values)
    policy._reward_scale, policy._needs_mask = reward_scale, needs_mask
    return policy
