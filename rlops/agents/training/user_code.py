"""The code that a user gives a run: an agent, an environment, a network. No checkpoint holds it."""

import dataclasses
import functools
import importlib
import importlib.machinery
import importlib.util
import inspect
import os
import sys
import types
import warnings
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import gymnasium as gym
import numpy as np
import tensorflow as tf

from rlops.agents.agent import Agent
from rlops.agents.environments.make import EnvFunction
from rlops.agents.errors import RunError
from rlops.agents.settings import NetworkFactory
from rlops.agents.training import migrations
from rlops.agents.training.config import AGENTS, RunConfig, agent_class
from rlops.envs import TensorEnv
from rlops.envs.classic import BY_ID

AgentLike: TypeAlias = str | type[Agent]
EnvLike: TypeAlias = str | EnvFunction | TensorEnv
NetworkLike: TypeAlias = str | NetworkFactory

_FORMS = {
    "agent": "module:Class",
    "env": "module:function",
    "network": "module:function",
    "eval_env": "module:function",
}


class UserCode(NamedTuple):
    """Each is code, a name that a checkpoint can hold, or None where it was not given."""

    agent: AgentLike | None
    env: EnvLike | None
    network: NetworkFactory | None
    eval_env: EnvLike | None = None

    def names(self) -> dict[str, str]:
        """What a `RunConfig` calls those that were given."""
        return {role: _name(part) for role, part in self._asdict().items() if part is not None}

    def own(self) -> tuple[str, ...]:
        """The roles that code fills."""
        return tuple(
            role for role, part in self._asdict().items() if not isinstance(part, str | None)
        )

    def agent_class(self, config: RunConfig) -> type[Agent]:
        """The user's, or else the one that `config` names."""
        return self.agent if isinstance(self.agent, type) else agent_class(config.agent)


def resolve(
    agent: AgentLike | None,
    env: EnvLike | None,
    network: NetworkLike | None,
    eval_env: EnvLike | None = None,
    *,
    own: Sequence[str] = (),
) -> UserCode:
    """Imports what is given as `module:name`, and checks what kind of thing each part is.

    `own` has the roles that code filled in a stored run.
    """
    if isinstance(agent, str):
        agent = _checked_agent(_imported("agent", agent)) if ":" in agent else agent.strip().lower()
    elif agent is not None:
        agent = _checked_agent(agent)
    factory = _imported("network", network) if isinstance(network, str) else network
    if hasattr(type(factory), "variables"):
        raise RunError(
            "network must be a function from an observation space to a new model, since an agent "
            f"needs several; got a {type(factory).__name__}. Write network=lambda space: ..."
        )
    if not (factory is None or callable(factory)):
        raise RunError(f"network must be a function; got {factory!r}.")
    env, eval_env = _resolved_env("env", env, own), _resolved_env("eval_env", eval_env, own)
    return UserCode(agent, env, factory, eval_env)


def _resolved_env(role: str, env: EnvLike | None, own: Sequence[str]) -> EnvLike | None:
    if isinstance(env, str) and _names_a_function(env := env.strip(), role in own):
        env = _imported(role, env)
    env = next(
        (k for k, kind in BY_ID.items() if type(env) is kind and vars(env) == vars(kind())), env
    )
    if not (isinstance(env, str | TensorEnv | None) or callable(env)):
        raise RunError(
            f"{role} must be an id, a TensorEnv, or a function that makes an environment, since a "
            f"run needs several; got {env}. Write {role}=lambda: ..."
        )
    return env


def completed(code: UserCode, config: RunConfig, roles: Iterable[str]) -> UserCode:
    """`code`, with a stored `config`'s names for those of the `roles` that were not given."""
    stored = {
        x: getattr(config, x) for x in roles if getattr(code, x) is None and getattr(config, x)
    }
    _require_code([role for role in stored if role in config.own_parts], config)
    for role, name in stored.items():
        module, colon, _ = name.partition(":")
        if colon and module not in sys.modules:
            raise RunError(
                f"This run's environment needs the module {module!r}, and a checkpoint may not "
                f"import code. If you trust it, pass {role}={name!r}; on the command line, "
                f"{_flag(role)}."
            )
    return code._replace(**stored)


def _require_code(missing: Sequence[str], config: RunConfig) -> None:
    if missing:
        needed = " and ".join(f"{role} {getattr(config, role)}" for role in missing)
        keywords = " and ".join(f"{role}=" for role in missing)
        flags = " ".join(f"{_flag(role)} {_FORMS[role]}" for role in missing)
        raise RunError(
            f"This run was trained with the {needed}, and a checkpoint holds no code. Pass "
            f"{keywords} again; on the command line, {flags}."
        )


def _flag(role: str) -> str:
    return f"--{role.replace('_', '-')}"


def matched(
    code: UserCode,
    config: RunConfig,
    roles: Sequence[str] = UserCode._fields,
    *,
    refuse_other_code: bool = False,
) -> RunConfig:
    """A stored `config` with the names of `code`, which must fill the `roles` that code had."""
    _require_code([x for x in roles if x in config.own_parts and x not in code.own()], config)
    completed(code, config, roles)
    names = {role: name for role, name in code.names().items() if role in roles}
    for role, new in names.items():
        old = getattr(config, role)
        if role not in config.own_parts and new != old:
            raise RunError(
                f"Cannot resume or load with {role} = {new!r}: the run was started with {old!r}."
            )
        if role in config.own_parts and not _is_same_code(old, getattr(code, role)):
            change = f"The run was trained with the {role} {old}, and now has {new}."
            if refuse_other_code:
                raise RunError(f"{change} If that does just the same, pass --renamed.")
            warnings.warn(f"{change} If that is other code, so are its results.", stacklevel=2)
    return dataclasses.replace(config, **names)  # type: ignore[arg-type]


def _is_same_code(old: str, part: object) -> bool:
    """A script's module is `__main__` only while it runs as one, so modules are not compared."""
    names = _name(part), migrations.name_before_digests(part, _name(part))
    return any(old.rpartition(":")[2] == name.rpartition(":")[2] for name in names)


def _name(part: object) -> str:
    """A name as it is, and for code `module:name`. A function adds `#` and a digest.

    The digest tells apart two lambdas, or what one function makes from other arguments. It has 16
    bits, so that it cannot give away a secret among those.
    """
    if isinstance(part, str):
        return part
    named = part
    while isinstance(named, functools.partial):
        named = named.func
    named = named if hasattr(named, "__qualname__") else type(named)
    name = f"{named.__module__}:{getattr(named, '__qualname__', '').rpartition('<locals>.')[2]}"
    digest = zlib.crc32(repr(_essence(part, 9)).encode()) % 2**16
    return name if inspect.isclass(part) else f"{name}#{digest:04x}"


def _essence(value: object, depth: int, read: Sequence[str] = ()) -> object:
    """What is the same in any process: data, and a function's code with the data that it uses."""
    if value is None or isinstance(value, str | bytes | int | float | np.generic | os.PathLike):
        return value
    if isinstance(value, tf.Tensor):
        value = np.asarray(value)
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return value.shape, zlib.crc32(value.tobytes())
    if inspect.isclass(value) or inspect.ismodule(value) or not depth:
        return getattr(value, "__name__", None)
    if isinstance(value, functools.partial):
        value = value.func, value.args, value.keywords
    elif isinstance(value, types.MethodType):
        read, value = value.__code__.co_names, (value.__func__, value.__self__)
    elif isinstance(value, types.FunctionType):
        used, read = inspect.getclosurevars(value), value.__code__.co_names
        bound = {k: x for k, x in used.globals.items() if not callable(x)} | dict(used.nonlocals)
        value = value.__code__, value.__defaults__, value.__kwdefaults__, bound
    elif isinstance(value, types.CodeType):
        value = value.co_code, value.co_names, value.co_consts
    elif not isinstance(value, Mapping | tuple | list):
        # Only the attributes that the function names, if any: parsed flags also hold the seed.
        held = getattr(value, "__dict__", {})
        is_record = dataclasses.is_dataclass(value) or type(value).__name__.endswith("Namespace")
        is_record |= isinstance(value, TensorEnv)
        value = {k: held[k] for k in held if k in read} or (held if is_record else {})
    if isinstance(value, Mapping):
        return sorted(repr(_essence(item, depth - 1, read)) for item in value.items())
    return [_essence(x, depth - 1, read) for x in value]


def _checked_agent(agent: object) -> AgentLike:
    if not (inspect.isclass(agent) and issubclass(agent, Agent)):
        raise RunError(f"agent must be a name, or a subclass of rlops.agents.Agent; got {agent!r}.")
    if inspect.isabstract(agent):
        lacking = ", ".join(sorted(agent.__abstractmethods__))
        raise RunError(f"The agent {agent.__name__} must define {lacking}.")
    return next((name for name in AGENTS if agent_class(name) is agent), agent)


def _names_a_function(env: str, was_code: bool) -> bool:
    """`module:name` is Gymnasium's form for an id too, which comes first unless a run had code."""
    module, colon, name = env.partition(":")
    found = bool(colon) and hasattr(_module("env", module), name)
    return found and (was_code or all(spec.name != name for spec in gym.registry.values()))


def _imported(role: str, text: str) -> Callable:
    module, _, name = text.strip().partition(":")
    if not (module and name):
        raise RunError(f"{role} must be written as {_FORMS[role]}; got {text!r}.")
    try:
        return functools.reduce(getattr, name.split("."), _module(role, module))  # type: ignore[return-value]
    except AttributeError:
        raise RunError(f"The module {module} has no {name}, to use as the {role}.") from None


def _module(role: str, name: str) -> object:
    name = name.removesuffix(".py")
    package = name.partition(".")[0]
    try:
        # Unlike `python -m`, an installed command does not look in the working directory.
        is_found = package in sys.modules or importlib.util.find_spec(package)
        if not is_found and importlib.machinery.PathFinder.find_spec(package, [os.getcwd()]):
            sys.path.append(os.getcwd())  # Last, so that no file there hides an installed package.
        return importlib.import_module(name)
    except (ImportError, TypeError, ValueError) as error:
        raise RunError(f"Cannot import {name!r} for the {role}. {error}") from error
