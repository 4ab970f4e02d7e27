"""Hyperparameters: dataclass fields that carry their own help and range."""

import ast
import contextlib
import copy
import dataclasses
import inspect
import json
import math
import re
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, NamedTuple, TypeAlias, TypeVar

from rlops._core.checking.scalars import check_number
from rlops.agents.errors import RunError

if TYPE_CHECKING:
    import gymnasium as gym
    import tensorflow as tf

#: From an observation space to a new model, which takes `[B, ...]` and gives `[B, F]` features.
NetworkFactory: TypeAlias = Callable[["gym.Space"], Callable[..., "tf.Tensor"]]

_S = TypeVar("_S", bound="Settings")
_Number = TypeVar("_Number", int, float)
_Value = TypeVar("_Value", bool, int, float, None)

_WORDS = {"true": True, "false": False, "null": None}
_THOUSANDS = re.compile(r"[1-9]\d{0,2}(,\d{3})+")


class About(NamedTuple):
    """What a setting means, and which values it takes."""

    meaning: str = ""
    low: float = -math.inf
    high: float = math.inf
    words: tuple[str, ...] = ()


def setting(default: _Value, meaning: str, low: float = 0, high: float = math.inf) -> _Value:
    """A field of `Settings`. It takes values of its type in `[low, high]`."""
    return dataclasses.field(default=default, metadata={"about": About(meaning, low, high)})


def _choice(*words: str, meaning: str) -> str:
    about = About(f"{meaning}: {', '.join(words)}", words=words)
    return dataclasses.field(default=words[0], metadata={"about": about})


@dataclasses.dataclass(frozen=True)
class Settings:
    """What every agent has. A subclass adds fields, or gives one another default."""

    discount: float = setting(0.99, "discount factor γ", high=1)
    learning_rate: float = setting(1e-3, "Adam's step size at the start")
    final_learning_rate_scale: float = setting(0.0, "what is left of it at the last step", high=1)
    adam_epsilon: float = setting(1e-8, "keeps Adam's steps small where gradients are", 1e-16)
    max_gradient_norm: float = setting(10.0, "gradients are scaled down to this norm; 0 is none")

    width: int = setting(64, "units in each hidden layer", 1)
    depth: int = setting(2, "hidden layers", 1)
    hidden_activation: str = _choice("default", "relu", "tanh", "silu", meaning="of every MLP")
    layer_norm: bool = setting(False, "normalise each hidden layer before its activation")
    orthogonal_init: bool = setting(False, "start from orthogonal weights and biases of 0")
    initial_std: float = setting(1.0, "σ of an on-policy agent's Gaussian at the start", 1e-6, 1e6)
    small_images: bool = setting(True, "give images of 5 to 35 pixels a side a small convolution")

    normalize_observations: bool = setting(True, "standardise observations by running moments")
    normalize_rewards: bool = setting(True, "divide rewards by the size of discounted returns")
    clip_rewards: bool = setting(False, "learn from rewards clipped to [−1, 1]")
    scaling_rules: str = _choice("unit_free", "cleanrl", meaning="how the scaling is done")
    adapt_to_spaces: bool = setting(
        True, "scale actions and bytes by their bounds, and find images in any layout"
    )

    num_envs: int = setting(8, "environments stepped side by side", 1)
    unroll: int = setting(16, "steps in each environment between rounds of learning", 1)
    structured_observations: bool = setting(
        True, "keep Dict, Tuple and Discrete observations as they are, in place of a flat vector"
    )
    action_masks: bool | None = setting(
        None, "take only the legal actions; by default, if the environment names them"
    )
    frame_stack: int = setting(1, "recent observations that the agent sees at once", 1)
    atari_preprocessing: bool = setting(False, "no-op starts, 4 frames a step, 84 × 84 greys")
    parallel_envs: bool = setting(False, "step each environment in a process of its own")
    xla: bool = setting(True, "compile acting and learning with XLA")
    _: dataclasses.KW_ONLY
    light_convolutions: bool = setting(False, "give large images two thin convolutions, for a CPU")

    def __post_init__(self) -> None:
        described = self.describe()
        for field in dataclasses.fields(self):
            value = _checked(field, getattr(self, field.name), described[field.name])
            object.__setattr__(self, field.name, value)

    @property
    def network(self) -> "NetworkFactory | None":
        """The run's function that makes a network, if it has one. It is code, and so no field."""
        return vars(self).get("_network")

    def with_network(self: _S, network: "NetworkFactory | None") -> _S:
        """A copy whose `network` is the one given."""
        settings = copy.copy(self)
        object.__setattr__(settings, "_network", network)
        return settings

    @classmethod
    def describe(cls) -> dict[str, About]:
        """The meaning and range of each field. One that only got a new default keeps them."""
        described = {field.name: About() for field in dataclasses.fields(cls)}
        for parent in filter(dataclasses.is_dataclass, reversed(cls.__mro__)):
            for field in dataclasses.fields(parent):
                described[field.name] = field.metadata.get("about", described[field.name])
        return described

    @classmethod
    def from_overrides(cls: type[_S], overrides: Mapping[str, object]) -> _S:
        """The defaults, with `overrides` in their place."""
        known = cls.describe()
        for parent in cls.__mro__:
            typed = inspect.get_annotations(parent).keys()
            untyped = (vars(parent).keys() & known) - typed
            if untyped or (typed and "__dataclass_fields__" not in vars(parent)):
                raise RunError(
                    f"{parent.__name__} needs @dataclasses.dataclass(frozen=True) and a type for "
                    "each setting, or its settings would be ignored."
                )
        for name in overrides:
            if name not in known:
                raise RunError(f"Unknown setting {name!r}. This agent has: {', '.join(known)}.")
        return cls(**overrides)  # type: ignore[arg-type]


@dataclasses.dataclass(frozen=True)
class OffPolicySettings(Settings):
    """What every off-policy agent has."""

    replay_capacity: int = setting(100_000, "transitions in the replay buffer", low=1)
    warmup_steps: int = setting(1000, "steps of random actions before learning starts")
    batch_size: int = setting(128, "transitions in a batch", low=1)
    updates: int = setting(32, "batches learned in each round", low=1)
    n_step: int = setting(1, "rewards summed before a target bootstraps", low=1)
    priority_exponent: float = setting(0.0, "α of prioritised replay; 0 is uniform", high=1)
    importance_exponent: float = setting(0.4, "its β at the start, which rises to 1", high=1)
    save_replay: bool = setting(True, "keep the buffer in checkpoints; else a resume refills it")
    _: dataclasses.KW_ONLY
    hindsight: bool = setting(False, "also learn as if the goals that were reached had been wanted")
    offline_updates: int = setting(10_000, "with data and an environment: updates before its steps")
    data_share: float = setting(0.5, "and after them, the data's share of each batch", high=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.replay_capacity < self.num_envs:
            raise RunError(f"replay_capacity must be at least num_envs, {self.num_envs}.")


def parse_value(text: str) -> object:
    """What a typed value means: JSON, a Python literal or a number; else the text itself."""
    word = text.strip()
    if word.lower() in _WORDS:  # As a string, "FALSE" would be true.
        return _WORDS[word.lower()]
    if word in ("None", "NONE"):  # In lower case it is a common name of a mode.
        return None
    parsers: list[Callable[[str], object]] = [json.loads, int, float]
    if word.startswith(("[", "(", "{")):
        parsers.append(ast.literal_eval)
    for parse in parsers:
        with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return parse(word)
    return text


def require_number(
    name: str, value: object, kind: type[_Number], low: float, high: float = math.inf
) -> _Number:
    """`value` as a `kind` in `[low, high]`. It takes "64", 1e6 and, for a count, "100,000"."""
    if isinstance(value, str):
        is_grouped = kind is int and _THOUSANDS.fullmatch(value.strip())
        value = parse_value((value.replace(",", "") if is_grouped else value).replace("−", "-"))
    try:
        return check_number(name, str(value) if isinstance(value, bool) else value, kind, low, high)
    except ValueError as error:
        raise RunError(str(error)) from None


def _checked(field: dataclasses.Field[object], value: object, about: About) -> object:
    name, kind = field.name, type(field.default)
    declared = getattr(field.type, "__name__", str(field.type))
    if declared in ("float", "float | None", "bool | None"):
        kind = bool if "bool" in declared else float
    if value is None and "None" in declared:
        return None
    if kind is int or kind is float:
        return require_number(name, value, kind, about.low, about.high)
    if kind is bool and not isinstance(value := parse_value(str(value)), bool):
        raise RunError(f"{name} must be true or false; got {value!r}.")
    if about.words and (value := str(value).strip().lower()) not in about.words:
        raise RunError(f"{name} must be one of {', '.join(about.words)}; got {value!r}.")
    return value
