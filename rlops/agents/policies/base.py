"""What every policy shares: its observations, its units and its export."""

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeAlias, TypeVar

import tensorflow as tf

from rlops._core.checking.shapes import Sizes
from rlops._core.interop import networks
from rlops._core.storage import PathLike
from rlops._core.types import TensorLike
from rlops.agents.policies import actions, batching
from rlops.agents.policies.actions import MASK_KEY, RawAction
from rlops.agents.policies.batching import SpecNest
from rlops.agents.policies.export import NEEDS_MASK, Interface, export_policy
from rlops.agents.policies.portable.files import is_model_file, write_model
from rlops.agents.policies.portable.tracing import trace_acting

if TYPE_CHECKING:
    from gymnasium import Space

NetworkFunction: TypeAlias = Callable[..., TensorLike]
_Policy = TypeVar("_Policy", bound="Policy")


class PolicyOutput(NamedTuple):
    """An action and the Q-values behind it: `[..., A]`, or `[...]` for a continuous action."""

    action: tf.Tensor
    q_values: tf.Tensor


class Policy:
    """Base of the policies. A subclass adds `act` and names what an export holds."""

    #: The Gymnasium space that `env_action` answers in. A run sets it on its policy.
    action_space: "Space | None" = None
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
    _observes_mask = False
    _reward_scale: Callable[[], tf.Tensor] | None = None
    _by_column_name: NetworkFunction | None = None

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
        """As `act`, but gives only the environment's action, and any next state.

        The action is a tensor, or a dict or tuple of them, so call `numpy()` on each. After
        training from a table it is the logged value, and a label's `numpy()` is bytes.
        """
        action, _, *state = self.act(observations, *more, **named)
        return (self._raw_action(action), *state) if state else self._raw_action(action)

    def export(self, directory: PathLike, *, observation_spec: SpecNest | None = None) -> None:
        """Writes the policy, normaliser included, for use without rlops.

        By default that is a SavedModel: `tf.saved_model.load(directory)` has this policy's methods.
        A name that ends in `.onnx` or `.tflite` gets a model of that format, which holds only
        `env_action` for a batch. Either appears whole or not at all; it may replace an earlier
        export, and nothing else.

        A SavedModel also has the signatures `serving_default` and, for discrete actions,
        `serving_masked`. Each array of a `Dict` observation is a separate input of those, such as
        `observations_speed`. `tf.lite.TFLiteConverter.from_saved_model` keeps both signatures.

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
        if is_model_file(directory):
            policy._export_model(directory)
        else:
            policy._export_saved_model(directory)

    def _export_saved_model(self, directory: PathLike) -> None:
        methods = {
            name: arguments.replace("[seed]", "seed" * self.samples).split()
            for name, arguments in self._exported.items()
            if name != "env_action" or self.action_space is not None
        }
        methods |= {} if self._state_spec is None else {"initial_state": ["batch_size"]}
        observed = self._observed_mask if self._observes_mask else None
        masks = self._mask_size, self._needs_mask, observed
        interface = Interface(methods, self._spec, self._state_spec, *masks)
        export_policy(directory, self, interface)

    def _export_model(self, path: PathLike) -> None:
        if self.samples:
            raise ValueError(
                "export: this policy draws its actions at random, which ONNX and TFLite cannot do "
                "from a seed. Export a SavedModel, or the most likely actions: by --no-sample, or "
                "after policy.samples = False."
            )
        mask_size = self._mask_size if self._needs_mask and not self._observes_mask else None
        specs = self._spec, self._state_spec, mask_size
        write_model(path, lambda: trace_acting(self._portable_act, *specs))

    def _portable_act(self, *inputs: TensorLike, **mask: tf.Tensor) -> tuple[TensorLike, ...]:
        """`env_action`, for runtimes that raise no error and whose activations may hide a NaN."""
        action, _, *state = self.act(*inputs, **mask)
        action, *state = batching.spoil_unless_finite(inputs, [action, *state])
        return self._raw_action(action, float32=True), *state

    def _declared_spec(self) -> tf.TensorSpec | None:
        # A Sequential that was built by its first call knows its input only from then on.
        return self._spec or next(iter(networks.keras_inputs(self._first_network)), None)

    def _normalized_batch(self, observations: TensorLike) -> tuple[tf.Tensor, bool | tf.Tensor]:
        """A normalised batch, and whether one observation was given."""
        if self._by_column_name is not None:
            observations = self._by_column_name(observations)
        spec = self._declared_spec() or batching.guess_spec(observations, self.network)
        name = f"{type(self).__name__}: observations"
        batch, single = batching.as_batch(observations, spec, name)
        self._last_spec = spec
        return (batch if self.normalizer is None else self.normalizer(batch)), single

    def _in_reward_units(self, values: tf.Tensor) -> tf.Tensor:
        if self._reward_scale is None:
            return values
        return values * tf.cast(self._reward_scale(), values.dtype)

    def _mask(self, observations: TensorLike, given: TensorLike) -> TensorLike:
        """The mask to act under: the one `given`, or else that of the observations."""
        if given is not None or not self._needs_mask:
            return given
        if not self._observes_mask:
            raise ValueError(NEEDS_MASK)
        return self._observed_mask(observations)

    def _observed_mask(self, observations: TensorLike) -> tf.Tensor:
        name = f"{type(self).__name__}: observations"
        batch = batching.as_batch(observations, self._spec, name)[0]
        parts = actions.mask_parts(batch[MASK_KEY], self.action_space)
        flat = [tf.reshape(x, [-1, math.prod(x.shape[1:])]) for x in parts]
        return tf.concat([tf.cast(x, tf.float32) for x in flat], axis=1)

    def _raw_action(self, action: tf.Tensor, *, float32: bool = False) -> RawAction:
        if self.action_values is not None:
            return actions.logged_value(action, self.action_values)
        if self.action_space is None:
            return action
        return actions.raw_action(action, self.action_space, float32=float32)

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
    action_space: "Space",
    *,
    normalizer: NetworkFunction | None,
    reward_scale: Callable[[], tf.Tensor] | None,
    needs_mask: bool,
    samples: bool,
    action_values: Sequence[int | str] | None = None,
    by_column_name: NetworkFunction | None = None,
) -> _Policy:
    """A copy of an agent's `policy` that takes and gives the environment's own units.

    With `action_values`, all whole numbers or all labels, `env_action` gives `action_values[i]`
    for the discrete action `i`. `by_column_name` turns rows of a table into observations.
    """
    policy._spec = policy._spec or batching.item_spec(spec)
    policy, own = copy.copy(policy), policy.normalizer
    if normalizer is not None:
        policy.normalizer = normalizer if own is None else lambda batch: own(normalizer(batch))
    policy.action_space, policy.samples = action_space, samples
    policy.action_values = None if action_values is None else tuple(action_values)
    policy._by_column_name = by_column_name
    policy._reward_scale, policy._needs_mask = reward_scale, needs_mask
    if needs_mask:
        policy._mask_size = sum(actions.choice_sizes(action_space))
        observed = policy._spec.get(MASK_KEY) if isinstance(policy._spec, Mapping) else None
        # With stacked frames, an observation holds several masks.
        parts = tf.nest.flatten(actions.mask_parts(observed, action_space))
        policy._observes_mask = sum(x.shape.num_elements() for x in parts) == policy._mask_size
    return policy
