"""A run's options, from which `train` and its command are made. It needs no optional package."""

import ast
import contextlib
import dataclasses
import functools
import json
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeVar, cast

from rlops import agents
from rlops._core.storage import as_path
from rlops.agents.errors import RunError
from rlops.agents.presets import PRESETS, read_preset
from rlops.agents.settings import Settings, require_number

if TYPE_CHECKING:
    from rlops.agents.agent import Agent

#: Each agent's class, and what it is.
AGENTS = {
    "dqn": ("DQN", "double DQN with n-step returns and prioritised replay"),
    "c51": ("C51", "categorical return distributions"),
    "qrdqn": ("QRDQN", "quantile return distributions"),
    "rainbow": ("Rainbow", "C51 with prioritised replay and noisy, duelling layers"),
    "ppo": ("PPO", "proximal policy optimisation, on one machine or several"),
    "impala": ("Impala", "actor-critic with V-trace"),
    "ddpg": ("DDPG", "deep deterministic policy gradient"),
    "td3": ("TD3", "DDPG with two critics, smoothed targets and a delayed actor"),
    "sac": ("SAC", "soft actor-critic with a learned temperature"),
    "crossq": ("CrossQ", "SAC with batch renormalisation and no target networks"),
    "pqn": ("PQN", "Q(λ) on rollouts, with no replay and no target network"),
    "recurrent_ppo": ("RecurrentPPO", "PPO with an LSTM, for what one observation does not show"),
    "bc": ("BC", "behaviour cloning, which does what the --data did"),
    "iql": ("IQL", "implicit Q-learning from --data, for continuous actions"),
    "td3_bc": ("TD3BC", "TD3 held near the actions of the --data"),
    "cql": ("CQL", "conservative Q-learning from --data, for discrete actions"),
}
FOR_DATA = "bc", "iql", "td3_bc", "cql"
MOST_EPISODES = 1_000_000

_EVALUATIONS = 20
_SETTINGS_THAT_MAY_CHANGE = ("parallel_envs", "xla")
_ENV_OPTIONS = "env_options", "eval_env_options"
_Value = TypeVar("_Value")


class Option(NamedTuple):
    """One keyword of `train`, and so one flag of `rlops train`."""

    kind: type
    meaning: str
    low: float = 0
    high: float = 1e15
    may_change: bool = False  # On resuming. The others shape the networks or the data.
    flag: str | None = None  # Where it is not named after the keyword.


def _option(default: _Value, *about: object, **more: object) -> _Value:
    metadata = {"option": Option(*about, **more)}  # type: ignore[arg-type]
    if default == {}:
        return dataclasses.field(default_factory=dict, metadata=metadata)  # type: ignore[return-value]
    return dataclasses.field(default=default, metadata=metadata)


_free = functools.partial(_option, may_change=True)


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunConfig:
    """The options of `train` that a run stores, with the defaults filled in.

    `stop_at` is None for a run that takes all its steps. `own_parts` lists which of `agent`, `env`
    and `network` were code. Those fields then hold its name, and for a function a short digest.
    `spaces` describes the agent's. A run on data has that data's `layout` and `data_digest`, and
    one with `init_from` the `init_step` of the checkpoint that it started from.
    """

    agent: str = _option("", str, "a built-in agent's name, or an Agent subclass as module:Class")
    env: str = _option("", str, "a Gymnasium id, module:id to import a module, or module:function")
    network: str | None = _option(None, str, "module:function, which makes a Keras or Sonnet model")
    data: str | None = _free(
        None, Path, "logged steps: a CSV or Parquet file, or a Minari data set"
    )
    columns: dict[str, object] = _option(
        {}, dict, "the data's columns of a role, as in observation=temp,outside", flag="--column"
    )
    actions: str | None = _option(None, str, "read the data's actions as discrete or continuous")
    init_from: str | None = _option(None, Path, "a run whose weights and settings to start from")
    preset: str | None = _option(None, str, f"a set of settings: {', '.join(PRESETS)}")
    settings: dict[str, object] = _option({}, dict, "changes to the hyperparameters", flag="--set")
    env_options: dict[str, object] = _option(
        {}, dict, "arguments for the environment, which the run stores", flag="--env-option"
    )
    eval_env: str | None = _option(None, str, "another environment for the evaluations, as --env")
    eval_env_options: dict[str, object] = _option(
        {}, dict, "arguments for that, or changes to those of --env", flag="--eval-env-option"
    )
    actors: int = _option(0, int, "processes on Ray that play while this one learns", 0, 1024)
    actor_timeout: float = _free(
        600.0, float, "seconds in one round after which an actor is replaced", 0.1
    )
    seed: int = _option(0, int, "of the networks and the episodes", high=math.inf)
    steps: int = _free(0, int, "the most environment steps, or with only data updates", 1)
    stop_at: float | None = _free(
        None, float, "stop once the return is clearly above this, or 'never'", -math.inf, math.inf
    )
    eval_every: int = _free(0, int, "steps between evaluations; by default steps / 20", 1)
    log_every: int = _free(0, int, "steps between rows of the logs, beside the evaluations'", 1)
    checkpoint_every: int = _free(0, int, "steps between checkpoints; by default --eval-every", 1)
    eval_episodes: int = _free(
        20, int, "episodes in an evaluation, or 0 for none", 0, MOST_EPISODES
    )
    eval_step_limit: int | None = _free(
        None, int, "steps after which an evaluation's episode ends", 1
    )
    sample: bool = _free(False, bool, "judge, choose and export a stochastic policy as it samples")
    # With one, a damaged file or workers killed in mid-save would leave none to use.
    keep: int = _free(3, int, "checkpoints to keep", 2)
    workers: int = 1
    own_parts: tuple[str, ...] = ()
    spaces: str = ""
    layout: dict[str, object] | None = None
    data_digest: str | None = None
    init_step: int | None = None

    @property
    def source(self) -> str:
        """What it learns from, for a title: the environment, or else the data."""
        return self.env or Path(self.data or "logged steps").name

    def as_json(self) -> dict[str, object]:
        """For a file. An environment's option that JSON would change is `{"python": its text}`."""
        options = {x: {k: _encoded(k, v) for k, v in vars(self)[x].items()} for x in _ENV_OPTIONS}
        return {**vars(self), **options, "own_parts": list(self.own_parts)}

    @classmethod
    def from_json(cls, stored: Mapping[str, object]) -> "RunConfig":
        """Takes `as_json()` back."""
        config = cls(**stored)  # type: ignore[arg-type]
        options = {x: {k: _decoded(v) for k, v in vars(config)[x].items()} for x in _ENV_OPTIONS}
        return dataclasses.replace(config, **options, own_parts=tuple(config.own_parts))  # type: ignore[arg-type]

    def resumed_with(self, choices: Mapping[str, object], kind: "type[Agent]") -> "RunConfig":
        """This configuration with the `choices` that may change, once the others match it."""
        changes = {name: x for name, x in choices.items() if OPTIONS[name].may_change}
        given, options = (cast(dict, choices.get(x, {})) for x in ("settings", "env_options"))
        fixed = choices.keys() - {*changes, "settings", "env_options"}
        pairs = {name: (getattr(self, name), choices[name]) for name in sorted(fixed)}
        if given:
            read = kind.settings_class.from_overrides  # As a new run would: "64" is 64.
            before, after = vars(read(self.settings)), vars(read(self.settings | given))
            free = {name: after[name] for name in _SETTINGS_THAT_MAY_CHANGE}
            changes["settings"] = self.settings | free
            pairs |= {k: (_plain(before[k]), _plain(after[k])) for k in given if k not in free}
        for name, value in options.items():
            if self.env_options.get(name) not in (value, _plain(value)):
                pairs[f"the option {name}"] = self.env_options.get(name), value
        for name, (old, new) in pairs.items():
            if old != new and old != _plain(new):
                raise RunError(
                    f"Cannot resume with {name} = {new!r}: the run was started with {old!r}."
                )
        return dataclasses.replace(self, **changes)  # type: ignore[arg-type]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Launch:
    """The options of `train` that hold for one call."""

    resume: bool = _option(False, bool, "go on from the newest good checkpoint, if there is one")
    overwrite: bool = _option(False, bool, "replace the run that is in the directory")
    config: str | None = _option(None, Path, "repeat the run of this result.json, with any changes")
    renamed: bool = _option(False, bool, "resume although the run's own code was renamed or edited")
    ray_address: str | None = _option(None, str, "HOST:PORT of a Ray cluster for the --actors")
    device: str | None = _option(None, str, "cpu, gpu or gpu:N; by default a GPU if there is one")


FIELDS = [x for kind in (RunConfig, Launch) for x in dataclasses.fields(kind) if x.metadata]
OPTIONS: dict[str, Option] = {field.name: field.metadata["option"] for field in FIELDS}


def checked_option(name: str, value: object) -> object:
    """`value` as the option `name` takes it, whether it was typed or comes from Python."""
    if name not in OPTIONS:
        raise TypeError(f"train has no option {name!r}. It has: {', '.join(OPTIONS)}.")
    kind, _, low, high, *_ = OPTIONS[name]
    if name == "stop_at" and str(value).strip().lower() in ("never", "inf"):
        return None
    if kind is int or kind is float:
        return require_number(name, value, kind, low, high)
    if kind is Path and isinstance(value, str | os.PathLike):
        return os.path.abspath(as_path(value))
    if not isinstance(value, {dict: Mapping, bool: int}.get(kind, kind)):
        raise RunError(f"{name} must be a {kind.__name__}; got {value!r}.")
    return value.strip().lower() if isinstance(value, str) else kind(value)


def agent_class(name: str) -> "type[Agent]":
    """The class of the agent called `name`."""
    if name not in AGENTS:
        raise RunError(f"Unknown agent {name!r}. Choose from {', '.join(AGENTS)}, or module:Class.")
    return getattr(agents, AGENTS[name][0])


def has_built_in_loop(kind: "type[Agent]") -> bool:
    """Whether one of rlops's two loops trains it."""
    return kind.make_loop in (agents.OffPolicyAgent.make_loop, agents.OnPolicyAgent.make_loop)


def preset_settings(name: str | None, kind: "type[Agent]") -> dict[str, object]:
    """What a preset sets for an agent. A subclass gets what the agent that it derives from does."""
    if name is None:
        return {}
    names, preset = {agent_class(agent): agent for agent in AGENTS}, read_preset(name)
    nearest = next((names[parent] for parent in kind.__mro__ if parent in names), "")
    return preset.get("every", {}) | preset.get(nearest, {})


def new_config(
    choices: Mapping[str, object],
    kind: "type[Agent] | None" = None,
    inherited: Mapping[str, object] | None = None,
) -> RunConfig:
    """A new run's: `choices`, then the preset, the `inherited` settings and the defaults."""
    config = RunConfig(**choices)  # type: ignore[arg-type]
    kind = kind or agent_class(config.agent)
    defaults: dict[str, object] = {}
    if not has_built_in_loop(kind):
        # It is the built-in loops that normalise.
        fields = kind.settings_class.__dataclass_fields__
        names = "normalize_observations", "normalize_rewards"
        defaults = {x: False for x in names if fields[x] is Settings.__dataclass_fields__[x]}
    if config.actors and "actor_lag" in kind.settings_class.describe():
        inherited = {**(inherited or {}), "actor_lag": 1}  # The lag is real.
    overrides = (
        defaults | dict(inherited or {}) | preset_settings(config.preset, kind) | config.settings
    )
    settings = _plain(dataclasses.asdict(kind.settings_class.from_overrides(overrides)))
    steps = config.steps or kind.default_steps
    eval_every = config.eval_every or math.ceil(steps / _EVALUATIONS)
    config = dataclasses.replace(config, settings=settings, steps=steps, eval_every=eval_every)
    return RunConfig.from_json(json.loads(json.dumps(config.as_json())))


def _plain(value: _Value) -> _Value:
    """`value` as JSON gives it back."""
    try:
        return json.loads(json.dumps(value))
    except (TypeError, ValueError, RecursionError) as error:
        raise RunError(f"Settings and options must be plain values: {error}.") from error


def _encoded(name: str, value: object) -> object:
    is_tagged = isinstance(value, dict) and [*value] == ["python"]
    with contextlib.suppress(RunError):
        if _plain(value) == value and not is_tagged:
            return value
    with contextlib.suppress(ValueError, SyntaxError, RecursionError, MemoryError):
        if ast.literal_eval(repr(value)) == value:
            return {"python": repr(value)}
    raise RunError(
        f"The environment's option {name} cannot be stored as it is. Use numbers, text, lists, "
        "tuples and dicts, at most 100 levels deep, or give env a function that passes it."
    )


def _decoded(value: object) -> object:
    is_tagged = isinstance(value, dict) and [*value] == ["python"]
    return ast.literal_eval(cast(dict, value)["python"]) if is_tagged else value
