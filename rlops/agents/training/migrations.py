"""Reads checkpoints of formats 1 and 2. Nothing else knows how those differ from today's."""

import dataclasses
import functools
import inspect
import logging
import zlib
from collections.abc import Iterator, Mapping

import keras
import numpy as np
import tensorflow as tf

from rlops._core.interop.keras_module import KerasModule
from rlops._core.interop.variables import unwrap
from rlops._core.storage import Metadata
from rlops.agents.networks.variables import Lister, listed_variables, variables_of
from rlops.agents.settings import Settings
from rlops.agents.training.config import RunConfig

#: The first format whose keys are names.
NAMED = 3

# How rlops behaved before it had each of these settings.
_BEFORE = {
    "structured_observations": False,
    "small_images": False,
    "action_masks": False,
    "normalize_observations": False,
    "normalize_rewards": False,
    "scaling_rules": "cleanrl",
    "xla": False,
}
# Where a user's class declared one of these again, rlops stored its value but acted on this one.
_IGNORED_FOR = {
    "hidden_activation": "default",
    "layer_norm": False,
    "adam_epsilon": 1e-8,
    "xla": False,
    "target_kl": 0.0,
    "final_clip_scale": 1.0,
    "final_entropy_scale": 1.0,
}
_log = logging.getLogger(__name__)


def upgrade_metadata(about: Metadata, version: int) -> None:
    """Brings the JSON part of a checkpoint to today's form, in place."""
    if version >= NAMED:
        return
    config, step, state = about["config"], about["step"], about["state"]
    config["settings"] = _BEFORE | config["settings"]
    if version == 1:  # Its networks were trained on unscaled actions and bytes / 255.
        config["settings"]["adapt_to_spaces"] = False
    for role in config.get("own_parts", ()):
        config[role] = _without_values(config[role])
    if "best_step" not in state:  # It kept no best policy, so only its own can be that.
        state["best_step"] = step if any(row["step"] == step for row in state["history"]) else None


def config_of_result(result: Metadata) -> Metadata:
    """The configuration in a `result.json`. One of version 1 lacks the settings that came later."""
    config, before = result["config"], _BEFORE | {"adapt_to_spaces": False}
    return config | {"settings": before | config["settings"]} if result["version"] == 1 else config


def name_before_digests(part: object, name: str) -> str:
    """What `upgrade_metadata` leaves of an older run's name for code that today has `name`."""
    bound: Mapping = inspect.getclosurevars(part).nonlocals if inspect.isfunction(part) else {}
    if isinstance(part, functools.partial):
        bound = dict(enumerate(part.args)) | part.keywords
    plain = {k: x for k, x in bound.items() if isinstance(x, str | int | float)}
    shown = ", ".join(f"{k}={x!r}" if isinstance(k, str) else repr(x) for k, x in plain.items())
    return _without_values(name.partition("#")[0] + (shown and f"({shown})"))


def _without_values(text: str) -> str:
    name, _, bound = text.partition("(")  # Those values may hold a secret.
    return f"{name}##{zlib.crc32(bound.encode()) % 2**16:04x}" if bound else name


def acted_configs(config: RunConfig, kind: type[Settings], version: int) -> Iterator[RunConfig]:
    """`config` with the settings that acted. If the variables do not fit one, try the next."""
    # An override that did act is marked, since its upgrade step, by being keyword-only.
    declared = [
        name
        for parent in kind.__mro__
        for name in inspect.get_annotations(parent)
        if not parent.__module__.startswith("rlops.") and name in _IGNORED_FOR
        if not kind.__dataclass_fields__[name].kw_only
        if any(name in vars(x) for x in kind.__mro__ if x.__module__.startswith("rlops."))
    ]
    ignored = {x: _IGNORED_FOR[x] for x in declared if config.settings.get(x) != _IGNORED_FOR[x]}
    if version >= NAMED or not ignored:
        yield config
        return
    _log.warning("This run keeps %s. rlops did not act on the values that it stored.", ignored)
    yield dataclasses.replace(config, settings=config.settings | ignored)
    if "layer_norm" in ignored:  # Its variables show that the overrides acted after all.
        _log.warning("Its variables show otherwise, so it keeps the values that it stored.")
        yield config


def positional_variables(
    attributes: Mapping[str, object], arrays: Mapping[str, np.ndarray]
) -> dict[str, tf.Variable]:
    """An agent's variables by the keys of formats 1 and 2: an attribute, and a position in it.

    `RunningMoments` and `PopArt` were only modules or only layers then. A Keras model did not list
    the variables of such a module, nor a module those of such a layer. So each attribute takes the
    first layout whose shapes `arrays` have.
    """
    listers: list[Lister] = [
        functools.partial(_listed_as, role) for role in (tf.Module, keras.Layer)
    ]
    layouts = [_by_position(attributes, lister) for lister in [listed_variables, *listers]]
    found: dict[str, tf.Variable] = {}
    for name in attributes:
        saved = {k: x.shape for k, x in arrays.items() if k.partition("/")[0] == name}
        parts = [{k: v for k, v in x.items() if k.partition("/")[0] == name} for x in layouts]
        fitting = (part for part in parts if saved == {k: tuple(v.shape) for k, v in part.items()})
        found |= next(fitting, parts[0])
    return found


def _by_position(attributes: Mapping[str, object], lister: Lister) -> dict[str, tf.Variable]:
    found = {}
    for name, value in attributes.items():
        if isinstance(value, tf.Variable):
            found[name] = value
        else:
            found.update({f"{name}/{i}": unwrap(v) for i, v in enumerate(lister(value))})
    # Those that no attribute lists itself: in a container, or in a module of the other library.
    seen = set(map(id, found.values()))
    for name, value in attributes.items():
        hidden = [v for v in variables_of(value, lister=lister) if id(v) not in seen]
        found.update({f"{name}/within/{i}": v for i, v in enumerate(hidden)})
        seen.update(map(id, hidden))
    return found


def _listed_as(role: type, value: object) -> list[tf.Variable | keras.Variable]:
    """What `value` would list if every `KerasModule` were only a `role`."""
    if isinstance(value, KerasModule) and role is keras.Layer:
        return list(value.variables)
    if isinstance(value, role) or not isinstance(value, tf.Module | keras.Layer):
        return listed_variables(value)
    overlooked = set(map(id, variables_of(value, lister=_of_keras_module)))
    return [v for v in listed_variables(value) if id(unwrap(v)) not in overlooked]


def _of_keras_module(value: object) -> list[tf.Variable | keras.Variable]:
    return list(value.variables) if isinstance(value, KerasModule) else []
