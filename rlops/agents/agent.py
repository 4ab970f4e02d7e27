"""What an agent is: the methods that the training loops call."""

import abc
from collections.abc import Callable, Iterable
from typing import ClassVar, TypeAlias, TypeVar

import gymnasium as gym
import numpy as np
import tensorflow as tf
from gymnasium import spaces

from rlops._core.checking.strictness import is_strict
from rlops.agents._xla.compiling import Trace, compile_function
from rlops.agents._xla.graphs import native_op_types
from rlops.agents.environments.spaces import ActionSpace, Observation, choice_sizes
from rlops.agents.environments.vector import Environments
from rlops.agents.errors import RunError
from rlops.agents.loops.base import Loop, Metrics
from rlops.agents.loops.off_policy import Batch, OffPolicyLoop
from rlops.agents.loops.on_policy import OnPolicyLoop, Rollout
from rlops.agents.loops.seeds import Rng
from rlops.agents.networks.actor_critic import Actor
from rlops.agents.networks.network import Network
from rlops.agents.networks.normalization import Normalization
from rlops.agents.networks.optimizer import Optimizer
from rlops.agents.networks.scaling import float32_bounds
from rlops.agents.policies.actor_critic import ContinuousQPolicy, ValuePolicy
from rlops.agents.policies.discrete import QPolicy
from rlops.agents.policies.stochastic import RecurrentStochasticPolicy, StochasticPolicy
from rlops.agents.settings import OffPolicySettings, Settings
from rlops.agents.state import check_graph, named_variables

AgentPolicy: TypeAlias = QPolicy | ContinuousQPolicy | ValuePolicy | RecurrentStochasticPolicy
_Result = TypeVar("_Result")


class Agent(abc.ABC):
    """Networks and their loss. Most agents start from `OffPolicyAgent` or `OnPolicyAgent`.

    Checkpoints hold the variables of every attribute: Keras models and optimisers, Sonnet modules,
    and lists, dicts and plain objects of them. Any other attribute must stay as `__init__` left it.

    A Gymnasium environment may assign a variable of the agent. If the variable is an attribute of
    the agent, the change acts from the next step. If it is inside a network, the change may wait
    until the next round.

    Attributes:
      settings_class: the dataclass of its hyperparameters.
      default_steps: how long a run is unless `steps` says otherwise.
      actions_needed: what `fits` checks, in words.
      supports_masks: whether it takes an observation paired with its mask; see `split_mask`.
      supports_actors: whether it learns rightly from steps that an older policy played.
      supports_workers: whether it learns under `strategy`, on several machines.
      unsaved: attributes that may change although no checkpoint holds them, such as a log.
      policy: set by `__init__`. It acts without exploring, and exports itself.
      settings: an instance of `settings_class`.
      normalization: the statistics with which the loop scales what the agent sees.
      native_ops: the native kernels in the graphs that `compiled` has traced.
      strategy: joins the workers.
    """

    settings_class: ClassVar[type[Settings]] = Settings
    default_steps: ClassVar[int] = 100_000
    actions_needed: ClassVar[str] = "other"
    supports_masks: ClassVar[bool] = False
    supports_actors: ClassVar[bool] = False
    supports_workers: ClassVar[bool] = False
    unsaved: ClassVar[tuple[str, ...]] = ()

    policy: AgentPolicy

    def __init__(
        self,
        observation_space: gym.Space,
        action_space: ActionSpace,
        settings: Settings,
        rng: np.random.Generator,
    ) -> None:
        self.settings = settings
        self.normalization = Normalization(observation_space, settings)
        self.native_ops: set[str] = set()
        self._allowed: set[int] = set()
        self._traced: set[int] = set()
        self.strategy: tf.distribute.Strategy = tf.distribute.get_strategy()

    @staticmethod
    def fits(action_space: spaces.Space) -> bool:
        """Whether the agent can act in this space; `actions_needed` says the same in words."""
        return isinstance(action_space, ActionSpace)

    @abc.abstractmethod
    def make_loop(self, envs: Environments, rng: np.random.Generator) -> Loop:
        """The loop that trains this kind of agent."""

    @property
    def variables(self) -> dict[str, tf.Variable]:
        """Every variable, by the name that it has in a checkpoint."""
        return named_variables(vars(self))

    def compiled(self, body: Callable[..., _Result], *, xla: bool = True) -> Callable[..., _Result]:
        """Like `tf.function(body)`, but from nests of NumPy arrays to the same, and quicker.

        XLA compiles it unless `xla` or the setting of that name is false, strict mode is on, or
        there are several workers. It is an error if it uses a variable that no checkpoint holds.
        Inside a graph, as on a `TensorEnv`, it is a part of that graph and gives tensors.
        """

        def inspect(trace: Trace) -> None:
            self._traced.update(map(id, trace.graph.variables))
            self._inspect(trace)

        return compile_function(body, lambda: xla and self._may_use_xla(), inspect)

    def _may_use_xla(self) -> bool:
        return self.settings.xla and self.strategy.num_replicas_in_sync == 1 and not is_strict()

    def _allow(self, variables: Iterable[tf.Variable]) -> None:
        """Lets its graphs use variables of a loop or an environment, which are not its to save."""
        self._allowed.update(map(id, variables))

    def _inspect(self, trace: Trace) -> None:
        self.native_ops |= native_op_types(trace.graph)
        check_graph(
            type(self).__name__, trace.graph, {*map(id, self.variables.values()), *self._allowed}
        )


class OffPolicyAgent(Agent):
    """Learns from batches of past transitions. A subclass adds `policy`, `explore` and `update`.

    The loop traces both methods, and runs their graphs as it sees fit. So they are TensorFlow
    alone, draw at random from their `[2]` `seed`, and keep their state in variables. `progress`
    runs from 0 at the start of training to 1 at its end.
    """

    settings_class: ClassVar[type[Settings]] = OffPolicySettings
    settings: OffPolicySettings
    actions_needed = "Discrete or Box"
    supports_actors = True

    def __init__(
        self,
        observation_space: gym.Space,
        action_space: ActionSpace,
        settings: OffPolicySettings,
        rng: np.random.Generator,
    ) -> None:
        super().__init__(observation_space, action_space, settings, rng)
        self._warmup_space = action_space

    @staticmethod
    def fits(action_space: spaces.Space) -> bool:
        return isinstance(action_space, spaces.Discrete | spaces.Box)

    def random_actions(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Uniform actions for the warm-up, of the type that `explore` gives."""
        space = self._warmup_space
        if isinstance(space, spaces.Discrete):
            return rng.integers(int(space.n), size=count, dtype=np.int32)
        if not (isinstance(space, spaces.Box) and space.is_bounded()):
            raise RunError(f"{type(self).__name__} must define random_actions for {space}.")
        return rng.uniform(*float32_bounds(space), (count, *space.shape)).astype(np.float32)

    @abc.abstractmethod
    def explore(self, observation: Observation, progress: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        """The `[B, ...]` actions to take while training."""

    @abc.abstractmethod
    def update(
        self, batch: Batch, progress: tf.Tensor, seed: tf.Tensor
    ) -> tuple[tf.Tensor, Metrics]:
        """Learns from one batch. Returns its `[B]` new priorities, and scalar metrics."""

    def make_loop(self, envs: Environments, rng: np.random.Generator) -> Loop:
        return OffPolicyLoop(self, envs, rng)


class OnPolicyAgent(Agent):
    """Learns from each rollout, then drops it. A subclass adds `rollout_loss`, or its own `learn`.

    Attributes:
      actor: an `Actor`.
      critic: a `Network` that gives `[B]` values.
      optimizer: an `Optimizer` of both.
      recurrent_state_size: if above 0, `explore` and the rollout's `steps.observation` have each
        observation paired with a state of this size, which is 0 as an episode starts. `explore`
        then returns the next state too.
    """

    actions_needed = "Discrete, MultiDiscrete, MultiBinary or Box (or a Dict or Tuple of those)"
    supports_masks = True
    recurrent_state_size = 0

    def __init__(
        self,
        observation_space: gym.Space,
        action_space: ActionSpace,
        settings: Settings,
        rng: np.random.Generator,
    ) -> None:
        super().__init__(observation_space, action_space, settings, rng)
        networks = self.make_networks(observation_space, action_space, rng)
        self.optimizer = Optimizer(networks, settings)
        self._descend = self.compiled(self.descend)

    @staticmethod
    def fits(action_space: spaces.Space) -> bool:
        if isinstance(action_space, spaces.Box):
            return bool(np.issubdtype(action_space.dtype, np.floating))
        return bool(choice_sizes(action_space))

    def make_networks(
        self, observation_space: gym.Space, action_space: ActionSpace, rng: np.random.Generator
    ) -> list[tf.Module]:
        """Sets the networks and `policy` as attributes. Returns those that `optimizer` trains."""
        self.actor = Actor(observation_space, action_space, self.settings, rng)
        self.critic = Network(observation_space, [], self.settings, rng)
        parts = self.actor.network, self.critic, self.actor.distribution
        self.policy = StochasticPolicy(*parts, observation_spec=self.critic.observation_spec)
        return [self.actor, self.critic]

    def explore(self, observation: Observation, seed: tf.Tensor) -> tuple[tf.Tensor, ...]:
        """The actions to take while training, and their log-probabilities."""
        return self.actor.sample(observation, seed)

    def learn(self, rollout: Rollout, progress: tf.Tensor, rng: Rng) -> Metrics:
        """Learns from one rollout of NumPy arrays; by default, by one compiled `descend`.

        On a `TensorEnv` it is traced if it can be. The rollout is then tensors, and `rng` has only
        `integers` and `permutation`, which give tensors too.
        """
        return self._descend(rollout, progress)

    def descend(self, rollout: Rollout, progress: tf.Tensor) -> Metrics:
        """One gradient step down `rollout_loss`."""
        with tf.GradientTape() as tape:
            loss, metrics = self.rollout_loss(rollout)
        self.optimizer.minimize(loss, tape, progress)
        return {"loss": loss, **metrics}

    def rollout_loss(self, rollout: Rollout) -> tuple[tf.Tensor, Metrics]:
        """A scalar loss of one rollout, and scalar metrics by name."""
        raise RunError(f"{type(self).__name__} needs a rollout_loss, or its own learn.")

    def make_loop(self, envs: Environments, rng: np.random.Generator) -> Loop:
        return OnPolicyLoop(self, envs, rng)
