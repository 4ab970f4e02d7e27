"""What the training loops ask of an agent."""

import abc
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf

from rlops.agents.environments import Environments
from rlops.agents.errors import RunError
from rlops.agents.optimizer import Optimizer
from rlops.agents.settings import Settings

Metrics = dict[str, Any]


class Loop(abc.ABC):
    """Alternates between acting and learning."""

    @abc.abstractmethod
    def advance(self, step: int, progress: float) -> Metrics:
        """One round: `unroll` steps in each environment, then learning.

        `step` counts the environment steps so far, and `progress` is their share of the budget.
        """

    def state(self) -> dict[str, np.ndarray]:
        """What a checkpoint must hold beside the agent's variables."""
        return {}

    def load_state(self, state: Mapping[str, np.ndarray], *, episodes_continue: bool) -> None:  # noqa: B027
        """Takes `state()` back. `episodes_continue` is false if the environments restarted."""


class Agent(abc.ABC):
    """Networks and their loss. Every network, optimiser and variable attribute is checkpointed.

    Attributes:
      policy: acts without exploring, gives values with its actions, and exports itself.
      native_ops: the native kernels in the graphs that `function` has traced.
    """

    settings_class: ClassVar[type[Settings]]
    default_steps: ClassVar[int]
    actions_needed: ClassVar[str]
    supports_workers: ClassVar[bool] = False

    policy: Any

    def __init__(
        self, observation_space: Any, action_space: Any, settings: Any, rng: np.random.Generator
    ) -> None:
        self.settings = settings
        self.native_ops: set[str] = set()

    @staticmethod
    @abc.abstractmethod
    def fits(action_space: Any) -> bool:
        """Whether the agent can act in this space; `actions_needed` says the same in words."""

    @abc.abstractmethod
    def make_loop(self, envs: Environments, rng: np.random.Generator) -> Loop:
        """The loop that trains this kind of agent."""

    def function(self, body: Callable[..., Any]) -> Callable[..., Any]:
        """`tf.function(body)`, which also notes the native kernels that its graph holds."""

        def traced(*args: Any) -> Any:
            result = body(*args)
            graph = tf.compat.v1.get_default_graph().as_graph_def()
            for nodes in graph.node, *(inner.node_def for inner in graph.library.function):
                self.native_ops.update(node.op for node in nodes if node.op.startswith("Rlops"))
            return result

        return tf.function(traced, autograph=False)

    @property
    def variables(self) -> dict[str, tf.Variable]:
        """Every variable, by attribute name and position."""
        found = {}
        for name, value in vars(self).items():
            if isinstance(value, tf.Variable):
                found[name] = value
            elif isinstance(value, tf.Module | Optimizer):
                found.update({f"{name}/{i}": v for i, v in enumerate(value.variables)})
        return found

    def load_variables(self, arrays: Mapping[str, np.ndarray]) -> None:
        """Assigns all of `variables` from arrays of the same names and shapes."""
        variables = self.variables
        if {k: a.shape for k, a in arrays.items()} != {k: v.shape for k, v in variables.items()}:
            raise RunError("The checkpoint's networks do not fit this agent and environment.")
        for name, variable in variables.items():
            variable.assign(arrays[name])


def draw_seed(rng: np.random.Generator, *shape: int) -> np.ndarray:
    """Seeds for TensorFlow's stateless random ops, so that `rng` is a run's only randomness."""
    return rng.integers(2**31, size=(*shape, 2), dtype=np.int32)


def stack(steps: list[Any]) -> Any:
    """Stacks named tuples of arrays along a new first axis."""
    return type(steps[0])(*map(np.stack, zip(*steps, strict=True)))


def require_finite(values: Mapping[str, Any]) -> None:
    """Ends the run at the first NaN or infinity, before it can reach a checkpoint."""
    for name, value in values.items():
        if not np.isfinite(value).all():
            raise RunError(
                f"Training diverged: {name} is not finite. Lower learning_rate, or scale the "
                "environment's rewards and observations down."
            )
