"""Copies of a `TensorEnv` as a training loop sees them. All that changes is in variables."""

from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from rlops import envs
from rlops.agents.environments.tensor_view import TensorView
from rlops.agents.environments.vector import Episode
from rlops.agents.errors import RunError
from rlops.agents.settings import Settings
from rlops.envs.base import Nest
from rlops.envs.rollouts import Actor, Carry, Transition

# Steps whose episodes can wait to be taken. So many make the cost of a call from Python vanish.
_LOGGED_STEPS = 2**16


class TensorEnvironments:
    """The counterpart of `Environments`, for a loop inside a graph.

    Attributes:
      most_rounds: how often `play` may run between two calls of `take_finished`.
      variables: those that `play` uses.
    """

    def __init__(self, view: TensorView, settings: Settings, rng: np.random.Generator) -> None:
        self.view, self._settings = view, settings
        self.observation_space, self.action_space = view.observation_space, view.action_space
        first = envs.start(view, settings.num_envs, rng.integers(2**31, size=2))
        # For each copy: its episode's return, and the discounted sum of the rewards as learned.
        self._structure = first, tf.zeros([len(self), 2], tf.float64)
        self._carried = [_variable(x) for x in tf.nest.flatten(self._structure)]
        self.most_rounds = max(_LOGGED_STEPS // (settings.unroll * len(self)), 1)
        # The return and the length of the episode that each step ended; 0 where it ended none.
        self._log = _variable(
            tf.zeros([self.most_rounds, settings.unroll, len(self), 2], tf.float64)
        )
        self._rounds = _variable(tf.zeros([], tf.int64))
        self.variables = [*view.variables, *self._carried, self._log, self._rounds]

    def __len__(self) -> int:
        return self._settings.num_envs

    def play(
        self, act: Actor, memory: Nest, seed: tf.Tensor
    ) -> tuple[Transition, Nest, Nest, tf.Tensor]:
        """In a graph: one round's steps, the records, the last memory and the discounted sums."""
        pairs = zip(self._carried, tf.nest.flatten(self._structure), strict=True)
        carry, sums = tf.nest.pack_sequence_as(
            self._structure, [tf.cast(v.value(), x.dtype) for v, x in pairs]
        )

        def act_and_time(carry: Carry, memory: Nest, seed: tf.Tensor) -> tuple[Nest, Nest, Nest]:
            action, memory, record = act(carry, memory, seed)
            return action, memory, (record, carry.time)

        unrolled = self.view.unroll(act_and_time, carry, memory, self._settings.unroll, seed)
        (carry, memory), (steps, (records, times)) = unrolled
        learned = (
            tf.clip_by_value(steps.reward, -1, 1) if self._settings.clip_rewards else steps.reward
        )
        rewards = tf.cast(tf.stack([steps.reward, learned], 2), tf.float64)
        decays = tf.cast(times > 0, tf.float64)[..., None] * [1, self._settings.discount]
        sums = tf.scan(lambda before, x: x[0] + x[1] * before, (rewards, decays), sums)

        lengths = tf.where(steps.terminated | steps.truncated, tf.cast(times + 1, tf.float64), 0)
        self._log.scatter_nd_update([[self._rounds]], [tf.stack([sums[..., 0], lengths], 2)])
        self._rounds.assign_add(1)
        for variable, x in zip(self._carried, tf.nest.flatten((carry, sums[-1])), strict=True):
            variable.assign(tf.cast(x, variable.dtype))
        return steps._replace(reward=learned), records, memory, sums[..., 1]

    def take_finished(self) -> list[Episode]:
        """The episodes that have ended since the last call."""
        rounds = int(self._rounds)
        self._rounds.assign(0)
        log = self._log.numpy()[:rounds]
        ends = np.nonzero(log[..., 1])
        rows = zip(log[ends].tolist(), (rounds - 1 - ends[0]).tolist(), strict=True)
        return [Episode(total, int(length), {}, ago) for (total, length), ago in rows]

    def state(self) -> dict[str, np.ndarray]:
        """The states of the copies."""
        return {f"carry{i}": variable.numpy() for i, variable in enumerate(self._carried)}

    def load_state(self, state: Mapping[str, np.ndarray]) -> bool:
        """Takes `state()` back. The episodes always go on."""
        if {k: x.shape for k, x in state.items()} != {k: x.shape for k, x in self.state().items()}:
            raise RunError("The checkpoint holds the state of another kind of environment.")
        for i, variable in enumerate(self._carried):
            variable.assign(state[f"carry{i}"])
        return True


def _variable(x: tf.Tensor) -> tf.Variable:
    """A GPU keeps no int32 variable, and NumPy's files hold no bfloat16."""
    dtype = {tf.int32: tf.int64, tf.bfloat16: tf.float32}.get(x.dtype, x.dtype)
    return tf.Variable(tf.cast(x, dtype), trainable=False)
