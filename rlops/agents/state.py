"""What a checkpoint holds of an agent: its variables, by name. Any other state must not change."""

import pickle
import random
import warnings
import zlib
from collections.abc import Mapping

import keras
import numpy as np
import tensorflow as tf

from rlops._core.interop.graphs import draws_without_state
from rlops._core.interop.keras_module import KerasModule
from rlops._core.interop.variables import unwrap
from rlops.agents.errors import RunError
from rlops.agents.networks.optimizer import Optimizer
from rlops.agents.networks.variables import KERAS_OWNERS, LIBRARIES, listed_variables, walk
from rlops.agents.policies.base import Policy

_MUTABLE_TABLES = (tf.lookup.experimental.MutableHashTable, tf.lookup.experimental.DenseHashTable)
# These refer to variables that belong to a network, which has the better name for them.
_BORROWERS = (Optimizer, keras.Optimizer, Policy)


def named_variables(attributes: Mapping[str, object]) -> dict[str, tf.Variable]:
    """Every variable, by the first expression that leads to it, such as `network.hidden[0].w`.

    Keras numbers the names of its layers anew in each process, so its variables go by position.
    """
    found: dict[int, tuple[str, tf.Variable]] = {}

    def add(path: str, variable: tf.Variable | keras.Variable) -> None:
        inner = unwrap(variable)
        found.setdefault(id(inner), (path, inner))

    def enters(owner: object, attribute: str) -> bool:
        is_tracking = attribute.startswith("_self_")  # TensorFlow's second list of the attributes.
        return not is_tracking and (borrowed or not isinstance(owner, _BORROWERS))

    for borrowed in False, True:
        seen: set[int] = set()
        for name, attribute in attributes.items():
            for path, value in walk(attribute, name, seen, enters):
                if isinstance(value, Optimizer) and borrowed:
                    for i, parameter in enumerate(value.parameters):
                        add(f"{path}.parameters[{i}]", parameter)
                        add(f"{path}.m[{found[id(parameter)][0]}]", value.m[i])
                        add(f"{path}.v[{found[id(parameter)][0]}]", value.v[i])
                elif isinstance(value, KerasModule):
                    for variable in value.variables:
                        add(f"{path}.{variable.name}", variable)
                elif isinstance(value, KERAS_OWNERS):
                    for i, variable in enumerate(value.variables):
                        add(f"{path}.variables[{i}]", variable)
                elif not isinstance(value, tf.Module):
                    for variable in listed_variables(value):
                        add(path, variable)
    return dict(found.values())


def check_graph(agent_name: str, graph: tf.Graph, known: set[int]) -> None:
    """Raises if a traced graph uses a variable whose id is not `known`."""
    for variable in graph.variables:
        if id(variable) not in known:
            raise RunError(
                f"{agent_name} uses the variable {variable.name} of shape {variable.shape}, which "
                "no checkpoint would hold. Make its model or optimiser an attribute of the agent."
            )
    if draws_without_state(graph):
        warnings.warn(
            f"{agent_name} draws from TensorFlow's global generator, as snt.Dropout does, so a "
            "resumed run will not repeat an unbroken one bit for bit. Use the seed argument, a "
            "Keras layer or a tf.random.Generator attribute.",
            stacklevel=2,
        )


def unsaved_state(agent: object) -> dict[str, object]:
    """By path, a value that changes with each piece of the agent's state that is no variable."""
    exempt = {"native_ops", "_allowed", "_traced", *getattr(agent, "unsaved", ())}
    return {
        path: mark
        for name in vars(agent).keys() - exempt
        for path, value in walk(vars(agent)[name], name, set(), _is_watched)
        if (mark := _mark(value)) is not None
    }


def require_unchanged(agent: object, before: Mapping[str, object]) -> None:
    """Raises if `unsaved_state(agent)` is no longer what it was `before`."""
    now = unsaved_state(agent)
    for path in sorted({**before, **now}):
        if before.get(path) != now.get(path):
            raise RunError(
                f"{type(agent).__name__}.{path} changes during training, and a checkpoint holds "
                "only variables. Keep it in a tf.Variable or a tf.random.Generator, or, if a "
                "resumed run can do without it, name the attribute in the class's `unsaved`."
            )


def _is_watched(owner: object, attribute: str) -> bool:
    """Of a network: the public attributes of a user's class, less flags such as `built`."""
    if not isinstance(owner, (tf.Module, Policy, *KERAS_OWNERS)):
        return True
    is_users = type(owner).__module__.partition(".")[0] not in (*LIBRARIES, "sonnet", "rlops")
    return is_users and not (attribute.startswith("_") or isinstance(vars(owner)[attribute], bool))


def _mark(value: object) -> object:
    if isinstance(value, bool | int | float | str | np.generic):
        return repr(value)
    if isinstance(value, set):
        return frozenset(value)
    if isinstance(value, np.random.Generator | np.random.RandomState | random.Random):
        return pickle.dumps(value)
    if isinstance(value, _MUTABLE_TABLES):
        return [_mark(part) for part in value.export()]
    if tf.is_symbolic_tensor(value):
        return "a traced tensor"
    if isinstance(value, np.ndarray | tf.Tensor):
        array = np.asarray(value)
        return repr(array.tolist()) if array.dtype.hasobject else zlib.crc32(array.tobytes())
    return None
