"""What a run trains, on what and for how long. Importing it needs no optional package."""

import dataclasses
import importlib
import json
import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from rlops.agents.errors import RunError
from rlops.agents.loops.hyperparameters import MOST_COPIES, require_number
from rlops.agents.runs.presets import PRESETS

if TYPE_CHECKING:
    from rlops.agents.loops.agent import Agent

#: Each agent's class, in the module of its name, and what it is.
AGENTS = {
    "dqn": ("DQN", "double DQN with n-step returns and prioritised replay"),
    "c51": ("C51", "categorical return distributions"),
    "qrdqn": ("QRDQN", "quantile return distributions"),
    "ppo": ("PPO", "proximal policy optimisation, on one machine or several"),
    "impala": ("Impala", "actor-critic with V-trace"),
    "ddpg": ("DDPG", "deep deterministic policy gradient"),
    "td3": ("TD3", "DDPG with two critics, smoothed targets and a delayed actor"),
    "sac": ("SAC", "soft actor-critic with a learned temperature"),
    "pqn": ("PQN", "Q(λ) on rollouts, with no replay and no target network"),
    "recurrent_ppo": ("RecurrentPPO", "PPO with an LSTM, for what one observation does not show"),
}

_EVALUATIONS = 20
# Programs that give an id count on flat vectors, so these are the defaults of a function alone.
_FOR_AN_ENV_FUNCTION = {"structured_observations": True, "small_images": True}
# The rest shapes the networks or the data, so a resumed run must keep it.
_MAY_CHANGE = ("steps", "stop_at", "eval_every", "eval_episodes", "eval_step_limit", "keep")
_SETTINGS_THAT_MAY_CHANGE = ("parallel_envs", "xla")


def agent_class(name: str) -> "type[Agent]":
    """The class of the agent called `name`."""
    if name not in AGENTS:
        raise RunError(f"Unknown agent {name!r}. Choose from {', '.join(AGENTS)}, or module:Class.")
    return getattr(importlib.import_module(f"rlops.agents.algorithms.{name}"), AGENTS[name][0])


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunConfig:
    """Every choice of a run, defaults filled in. `train` explains the fields.

    `stop_at` is None for a run that takes all its steps. `own_parts` lists which of `agent`,
    `env` and `network` were code; those fields then hold its name, for people to read.
    """

    agent: str
    env: str
    steps: int
    eval_every: int
    settings: dict[str, float | str]
    env_options: dict[str, object] = dataclasses.field(default_factory=dict)
    seed: int = 0
    stop_at: float | None = None
    eval_episodes: int = 20
    eval_step_limit: int | None = None
    keep: int = 3
    workers: int = 1
    network: str | None = None
    preset: str | None = None
    own_parts: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        # With one checkpoint, a damaged file or workers killed mid-save would leave none to use.
        for name, least in dict(seed=0, steps=1, eval_every=1, eval_episodes=1, keep=2).items():
            object.__setattr__(self, name, require_number(name, getattr(self, name), int, least))
        require_number("eval_episodes", self.eval_episodes, int, 1, MOST_COPIES)
        if self.eval_step_limit is not None:
            limit = require_number("eval_step_limit", self.eval_step_limit, int, 1)
            object.__setattr__(self, "eval_step_limit", limit)
        object.__setattr__(self, "own_parts", tuple(self.own_parts))
        if self.stop_at == math.inf:
            object.__setattr__(self, "stop_at", None)
        if self.stop_at is not None:
            target = require_number("stop_at", self.stop_at, float, -math.inf)
            object.__setattr__(self, "stop_at", target)

    def resumed_with(
        self, choices: Mapping[str, Any], *, kind: "type[Agent] | None" = None
    ) -> "RunConfig":
        """This configuration with a new budget, after a check that the other `choices` match.

        `kind` is the agent's class, where that is the user's own.
        """
        changes = {name: choices[name] for name in _MAY_CHANGE if name in choices}
        for name, value in choices.items():
            stored = getattr(self, name)
            if name == "settings":  # As a new run would read them: "64" is 64.
                read = (kind or agent_class(self.agent)).settings_class.from_overrides
                before, after = read(stored), read({**stored, **value})
                value = {key: getattr(after, key) for key in value}
                free = {key: value.pop(key) for key in _SETTINGS_THAT_MAY_CHANGE if key in value}
                stored = _as_stored({key: getattr(before, key) for key in value})
                changes["settings"] = self.settings | free
            elif name == "seed":
                value = require_number(name, value, int, 0)
            pairs = [(name, stored, value)]
            if isinstance(stored, dict):
                pairs = [(key, stored.get(key), new) for key, new in _as_stored(value).items()]
            for key, old, new in pairs:
                if old != new and name not in _MAY_CHANGE:
                    raise RunError(
                        f"Cannot resume with {key} = {new!r}: the run was started with {old!r}."
                    )
        return dataclasses.replace(self, **changes)


def preset_settings(name: str | None, kind: "type[Agent]") -> dict[str, float | str]:
    """What a preset sets for an agent. A subclass gets what the agent that it derives from does."""
    if name is None:
        return {}
    if name not in PRESETS:
        raise RunError(f"Unknown preset {name!r}. Choose from {', '.join(PRESETS)}.")
    names = {agent_class(agent): agent for agent in AGENTS}
    nearest = next((names[parent] for parent in kind.__mro__ if parent in names), "")
    return PRESETS[name].get("every", {}) | PRESETS[name].get(nearest, {})


def new_config(choices: Mapping[str, Any], kind: "type[Agent] | None" = None) -> RunConfig:
    """The configuration of a new run: `choices`, then the preset, then the agent's defaults."""
    agent = kind or agent_class(choices["agent"])
    settings = agent.settings_class.from_overrides(
        {
            **(_FOR_AN_ENV_FUNCTION if "env" in choices.get("own_parts", ()) else {}),
            **preset_settings(choices.get("preset"), agent),
            **choices.get("settings", {}),
        }
    )
    steps = require_number("steps", choices.get("steps", agent.default_steps), int, 1)
    filled = {
        "steps": steps,
        "eval_every": math.ceil(steps / _EVALUATIONS),
        **choices,
        "settings": _as_stored(dataclasses.asdict(settings)),
        "env_options": _as_stored(choices.get("env_options", {})),
    }
    return RunConfig(**filled)


def _as_stored(options: Mapping[str, object]) -> dict[str, object]:
    """`options` as a checkpoint gives them back, so that a resumed run gets the very same."""
    try:
        return json.loads(json.dumps(dict(options)))
    except TypeError as error:
        raise RunError(f"Options must be JSON values, to be stored: {error}.") from error
