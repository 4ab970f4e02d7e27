"""Works out what a run starts from: its options, an earlier run, and its logged steps."""

import dataclasses
import json
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple, cast

from gymnasium import spaces

from rlops.agents.agent import Agent
from rlops.agents.data import Layout, LoggedSteps, read_data
from rlops.agents.data.columns import Names
from rlops.agents.data.environments import read_for_spaces, require_actions_within
from rlops.agents.data.reading import Source
from rlops.agents.environments.make import EnvMaker, raw_action_space
from rlops.agents.environments.spaces import describe_spaces
from rlops.agents.errors import RunError
from rlops.agents.settings import Settings
from rlops.agents.training import checks, migrations, user_code
from rlops.agents.training.checkpoints import RESULT, Checkpoint, RunDirectory
from rlops.agents.training.config import OPTIONS, RunConfig, new_config
from rlops.agents.training.run import env_maker
from rlops.agents.training.user_code import UserCode

RESULT_VERSION = 2

# With other values of these, the same weights would be another network.
_MEANING = "hidden_activation", "scaling_rules", "adapt_to_spaces"
# What another agent takes over from the run that it starts from.
_NETWORKS = (
    *("width", "depth", "layer_norm", "small_images", "light_convolutions", "discount", *_MEANING),
    *("normalize_observations", "normalize_rewards", "clip_rewards"),
    *("structured_observations", "frame_stack", "atari_preprocessing"),
)
# A repeated run works each of these out anew if one of its causes is changed.
_FOLLOW_FROM = {
    "stop_at": ("env", "env_options", "eval_env", "eval_env_options", "eval_step_limit"),
    "env_options": ("env",),
    "eval_env_options": ("env", "eval_env"),
    "settings": ("agent", "preset", "actors"),
    "eval_every": ("steps",),
    "init_step": ("init_from",),
}


class Start(NamedTuple):
    """`origin` is the checkpoint that a new run takes its weights from."""

    config: RunConfig
    code: UserCode
    data: LoggedSteps | None
    origin: Checkpoint | None = None


def new_start(
    choices: Mapping[str, object], code: UserCode, table: "Source | None", repeated: str | None
) -> Start:
    """Checks a new run, and reads its data. `table` is data that is in no file.

    The `choices` come first, then those of the `repeated` result.json, then the `init_from` run's.
    """
    digest, origin, inherited = None, None, {}
    if repeated:
        stored = _stored_config(repeated)
        digest = None if "data" in choices or table is not None else stored.data_digest
        code = user_code.completed(code, stored, UserCode._fields)
        choices = _repeated(stored, choices, code)
        inherited = _inherited_settings(stored, code)
    choices = {**choices} if table is None else {**choices, "data": None}
    has_data = bool(choices.get("data") or digest) or table is not None
    if choices.get("init_from"):
        step = cast(int | None, choices.get("init_step"))
        origin = RunDirectory(str(choices["init_from"])).chosen(step)
        old, has_source = origin.config, has_data or code.env is not None
        roles = ["agent", "network"] if has_source else UserCode._fields
        code = user_code.completed(code, old, roles)
        inherited = _inherited_settings(old, code) | inherited
        choices |= {"init_step": origin.step, "layout": old.layout}
        if _is_same_agent(old, code):
            choices.setdefault("sample", old.sample)
        if not has_source:
            task = ["data", "env_options", "eval_env_options", "eval_step_limit"]
            choices = _merged({name: getattr(old, name) for name in task}, choices)
            has_data = old.data_digest is not None
    if code.agent is None or not (has_data or code.env is not None):
        raise RunError("A new run needs --agent, and --env or --data.")

    named = {**choices, **code.names(), "own_parts": code.own()}
    config = new_config(named, code.agent if isinstance(code.agent, type) else None, inherited)
    checks.check_options(config, code.agent_class(config), has_data=has_data)
    data = _read(config, code, table) if has_data else None
    if data:
        found = data.digest()
        if digest not in (None, found):
            raise RunError(f"{data.source} has changed since that run. To use it, pass --data.")
        config = dataclasses.replace(config, layout=data.layout.as_json(), data_digest=found)
    wanted = _spaces_of(origin.config) if origin else ""
    config = checks.checked_config(config, code, wanted, data, choices)
    for name in _MEANING if origin else ():
        if config.settings[name] != inherited.get(name, config.settings[name]):
            raise RunError(f"The weights of {config.init_from} need {name} = {inherited[name]}.")
    return Start(config, code, data, origin)


def resumed_start(
    stored: RunConfig,
    choices: Mapping[str, object],
    code: UserCode,
    table: "Source | None",
    renamed: bool,
) -> Start:
    """Checks that a run goes on as it was, and reads its data again."""
    code = user_code.resolve(*code, own=stored.own_parts)
    config = user_code.matched(code, stored, refuse_other_code=not renamed)
    config = config.resumed_with(choices, code.agent_class(config))
    if config.data_digest is None:
        if config.data or table is not None:
            raise RunError("Cannot resume with data: the run had none. Pass it with --init-from.")
        return Start(config, code, None)
    data = _read(config, code, table)
    if data.digest() != config.data_digest:
        raise RunError(
            f"Cannot resume: {data.source} is not the data that the run was started with. To go "
            "on with other data, start a new run with --init-from."
        )
    return Start(config, code, data)


def _repeated(
    stored: RunConfig, choices: Mapping[str, object], code: UserCode
) -> dict[str, object]:
    """The `choices`, and those options of a stored run that they leave meaningful."""
    changed = {
        *choices,
        *(role for role, name in code.names().items() if name != getattr(stored, role)),
    }
    stale = {name for name, causes in _FOLLOW_FROM.items() if changed & set(causes)}
    kept = ({*OPTIONS, "init_step"} & vars(stored).keys()) - {*UserCode._fields} - stale
    return _merged({name: getattr(stored, name) for name in kept}, choices)


def _merged(old: Mapping[str, object], new: Mapping[str, object]) -> dict[str, object]:
    both = {k: x | cast(dict, new[k]) for k, x in old.items() if type(x) is dict and k in new}
    return {**old, **new, **both}


def _is_same_agent(old: RunConfig, code: UserCode) -> bool:
    return code.agent == old.agent or ("agent" in old.own_parts and isinstance(code.agent, type))


def _inherited_settings(old: RunConfig, code: UserCode) -> dict[str, object]:
    return {k: x for k, x in old.settings.items() if _is_same_agent(old, code) or k in _NETWORKS}


def _spaces_of(old: RunConfig) -> str:
    """A run of format 1 or 2 does not store them, but its environment may be at hand."""
    if old.spaces or "env" in old.own_parts or ":" in old.env:
        return old.spaces
    settings = Settings.from_overrides({k: x for k, x in old.settings.items() if k in _NETWORKS})
    with EnvMaker(old.env, old.env_options, settings)() as env:
        both = env.observation_space, env.action_space
    return describe_spaces(*both)


def _stored_config(name: str) -> RunConfig:
    path = Path(name, RESULT) if Path(name).is_dir() else Path(name)
    try:
        result = json.loads(path.read_bytes())
        if result["version"] > RESULT_VERSION:
            raise RunError(f"{path} is from a newer rlops. Upgrade it.")
        return RunConfig.from_json(migrations.config_of_result(result))
    except (OSError, AttributeError, KeyError, SyntaxError, TypeError, ValueError) as error:
        raise RunError(f"{path} is not the result.json of a run: {error!r}") from error


def _read(config: RunConfig, code: UserCode, table: "Source | None") -> LoggedSteps:
    """The logged steps, in the layout of an earlier run or of the environment, if there is one."""
    source, columns = config.data if table is None else table, cast(Names, config.columns)
    if source is None:
        raise RunError("That run learned from arrays, which no file of it holds. Pass data= again.")
    kind = code.agent_class(config)
    make = env_maker(config, code, kind.settings_class.from_overrides(config.settings))
    if config.layout:
        data = read_data(source, columns, like=Layout.from_json(config.layout))
    elif make:
        with make() as env:
            data = read_for_spaces(source, columns, env.observation_space, raw_action_space(env))
    else:
        data = read_data(source, columns, discrete=_wants_discrete(kind, config.actions))
    require_actions_within(data)
    print(data.describe(), flush=True)
    return data


def _wants_discrete(kind: type[Agent], actions: str | None) -> bool | None:
    if actions not in (None, "discrete", "continuous"):
        raise RunError(f"actions must be discrete or continuous; got {actions!r}.")
    discrete, continuous = kind.fits(spaces.Discrete(2)), kind.fits(spaces.Box(-1, 1))
    return actions == "discrete" if actions else None if discrete == continuous else discrete
