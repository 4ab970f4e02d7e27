"""Finds the variables of Keras models, Sonnet modules and containers of them."""

import collections
import logging
import types
from collections.abc import Callable, Iterator, Mapping
from typing import TypeAlias

import gymnasium as gym
import keras
import sonnet as snt
import tensorflow as tf

from rlops._core.interop.keras_module import KerasModule
from rlops._core.interop.variables import suit_keras_optimizers, unwrap

Lister: TypeAlias = Callable[[object], list[tf.Variable | keras.Variable]]

KERAS_OWNERS = (keras.Layer, keras.Optimizer, keras.Metric)
_VARIABLES = (tf.Variable, keras.Variable)
# The attributes of these, and of the libraries' objects that are no networks, are code or caches.
_OPAQUE = (type, types.ModuleType, types.FunctionType, types.MethodType, logging.Logger, gym.Space)
LIBRARIES = ("keras", "tf_keras", "tensorflow")


def walk(
    value: object,
    path: str,
    seen: set[int],
    enters: Callable[[object, str], bool] = lambda owner, attribute: True,
) -> Iterator[tuple[str, object]]:
    """`value` and all that it holds, each with the expression that leads to it from `path`."""
    yield path, value
    if id(value) in seen or isinstance(value, _OPAQUE):
        return
    is_foreign = type(value).__module__.partition(".")[0] in LIBRARIES
    if isinstance(value, Mapping):
        # Any other key, such as a variable's name or reference, differs from process to process.
        keys = (k if str(k).isidentifier() else i for i, k in enumerate(value))
        parts = {f"{path}[{key!r}]": part for key, part in zip(keys, value.values(), strict=True)}
    elif isinstance(value, list | tuple | collections.deque):
        parts = {f"{path}[{i}]": part for i, part in enumerate(value)}
    elif isinstance(value, (tf.Module, *KERAS_OWNERS)) or not is_foreign:
        attributes = sorted(getattr(value, "__dict__", {}).items())
        parts = {f"{path}.{key}": part for key, part in attributes if enters(value, key)}
    else:
        return
    if parts:
        seen.add(id(value))
    for part_path, part in parts.items():
        yield from walk(part, part_path, seen, enters)


def listed_variables(value: object) -> list[tf.Variable | keras.Variable]:
    """The variables that `value` itself says it has."""
    if isinstance(value, _VARIABLES):
        return [value]
    if isinstance(value, tf.random.Generator):
        return [value.state]
    if isinstance(value, KerasModule):  # In a module's order, which is alphabetical.
        return sorted(value.variables, key=lambda variable: variable.name)
    if isinstance(value, tf.Module):
        try:
            return list(value.variables)
        except ValueError:  # Sonnet refuses to list the variables of a module that has none yet.
            return []
    return list(value.variables) if isinstance(value, KERAS_OWNERS) else []


def variables_of(
    *owners: object, only_trainable: bool = False, lister: Lister = listed_variables
) -> list[tf.Variable]:
    """The variables of models, modules, optimisers and containers of them, each once, in order.

    Keras and `tf.Module` each overlook the other's variables; this looks inside both.
    """
    found: dict[int, tf.Variable] = {}
    frozen = set()
    for _, value in walk(list(owners), "", set()):
        for variable in lister(value):
            inner = unwrap(variable)
            found.setdefault(id(inner), inner)
            if not variable.trainable:  # Freezing a Keras layer does not mark the inner variable.
                frozen.add(id(inner))
    return [v for key, v in found.items() if not (only_trainable and key in frozen)]


def settle(owner: object) -> None:
    """Makes the layers in `owner` fit for use, after their variables were made or assigned."""
    for _, layer in walk(owner, "", set()):
        if isinstance(layer, keras.Variable) and layer.trainable:
            suit_keras_optimizers(layer)
        if isinstance(layer, keras.layers.Normalization):  # It computes with constant copies.
            layer.finalize_state()
        if isinstance(layer, snt.BaseBatchNorm):
            # Sonnet's starts at 0, which makes outputs 300 times too large until a training step.
            variance = getattr(layer.moving_variance, "average", None)
            if variance is not None and not variance.numpy().any():
                variance.assign(tf.ones_like(variance))


def target_pairs(
    targets: tf.Module | list[tf.Module], sources: tf.Module | list[tf.Module]
) -> tuple[list[tf.Variable], list[tf.Variable]]:
    """The arguments of `rlops.update_target_variables`, less the frozen variables of both."""
    lists = ([v for n in tf.nest.flatten(x) for v in variables_of(n)] for x in (targets, sources))
    pairs = [pair for pair in zip(*lists, strict=True) if pair[0] is not pair[1]]
    return [target for target, _ in pairs], [source for _, source in pairs]
