"""Where an off-policy loop keeps its steps: in a `ReplayBuffer`, or in a graph's variables."""

import json
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
import tensorflow as tf

from rlops._core.types import TensorLike
from rlops.agents.environments.spaces import (
    MaskedObservation,
    Observation,
    choice_sizes,
    map_arrays,
    observation_spec,
)
from rlops.agents.environments.tensor_vector import TensorEnvironments
from rlops.agents.environments.vector import Environments
from rlops.agents.loops.actors import Actors
from rlops.agents.loops.collecting import Played
from rlops.envs.adapter import action_dtype
from rlops.replay import ReplayBuffer, TensorReplayBuffer, Transitions

if TYPE_CHECKING:
    from rlops.agents.agent import OffPolicyAgent


class GymMemory:
    """For the NumPy steps of `Environments`."""

    def __init__(self, agent: "OffPolicyAgent", envs: Environments | Actors, seed: int) -> None:
        settings, self._structure = agent.settings, envs.observation
        self.buffer = ReplayBuffer(
            settings.replay_capacity,
            num_envs=len(envs),
            priority_exponent=settings.priority_exponent,
            frame_stack=settings.frame_stack if settings.frame_stack > 1 else None,
            check_continuity=False,  # The loop resets environments itself, and flags each end.
            seed=seed,
        )

    def add(self, played: Played) -> None:
        """Stores the real steps of a round."""
        before, after = map(_numbered, (played.steps.observation, played.steps.next_observation))
        steps = played.steps._replace(observation=before, next_observation=after)
        store(self.buffer, played._replace(steps=steps))

    def sample(self, count: int, **options: TensorLike) -> Transitions:
        """As the buffer's, with observations in the structure that the agent takes."""
        batch = self.buffer.sample(count, **options)
        if isinstance(self._structure, np.ndarray):
            return batch
        before, after = (
            tf.nest.pack_sequence_as(self._structure, tf.nest.flatten(x))
            for x in (batch.observation, batch.next_observation)
        )
        return batch._replace(observation=before, next_observation=after)

    def state(self) -> dict[str, np.ndarray]:
        """For a checkpoint."""
        arrays, metadata = self.buffer.state()
        return arrays | {"metadata": np.array(json.dumps(metadata))}

    def load_state(self, state: Mapping[str, np.ndarray], episodes_continue: bool) -> None:
        """Takes `state()` back."""
        self.buffer = ReplayBuffer.from_state(state, json.loads(state["metadata"].item()))
        self.buffer.check_continuity = False
        if not episodes_continue:
            self.buffer.end_episodes()


def _numbered(observation: Observation) -> Observation:
    """A nest goes by number, since the buffer would take like arrays for one."""
    if isinstance(observation, np.ndarray):
        return observation
    return dict(enumerate(tf.nest.flatten(observation)))


def store(buffer: ReplayBuffer, played: Played, **extras: np.ndarray) -> None:
    """Adds the real steps of a round, and their `[T, B]` `extras`."""

    def at(*index: int | slice | np.ndarray) -> tuple[list[Observation], dict[str, np.ndarray]]:
        fields = [map_arrays(lambda x: x[index], field) for field in played.steps]
        return fields, {name: x[index] for name, x in extras.items()}

    if played.lanes is None:
        is_plain = not extras and isinstance(played.steps.observation, np.ndarray)
        if is_plain and played.is_real is None and buffer.num_envs == 1:
            for row in zip(*(x[:, 0] for x in played.steps), strict=True):  # A third quicker.
                buffer.add(*row)
            return
        for t in range(len(played.sums)):
            fields, more = at(t)
            mask = None if played.is_real is None else played.is_real[t]
            buffer.add_batch(*fields, extras=more, mask=mask)
        return
    for i, lane in enumerate(played.lanes):
        if played.is_new:
            buffer.end_episodes(env=lane)
        fields, more = at(slice(None) if played.is_real is None else played.is_real[:, i], i)
        buffer.extend(*fields, extras=more, env=lane)


class TensorMemory:
    """The same methods for `TensorEnvironments`. Inside a graph they are a part of that graph."""

    def __init__(self, agent: "OffPolicyAgent", envs: TensorEnvironments, seed: int) -> None:
        settings, actions = agent.settings, envs.action_space
        spec = observation_spec(envs.observation_space)
        if envs.view.has_masks:
            spec = MaskedObservation(spec, tf.TensorSpec([sum(choice_sizes(actions))], tf.bool))
        self.buffer = buffer = TensorReplayBuffer(
            spec,
            tf.TensorSpec(actions.shape, action_dtype(actions)),
            settings.replay_capacity,
            num_envs=len(envs),
            priority_exponent=settings.priority_exponent,
            check_continuity=False,
            seed=seed,
        )
        agent._allow(buffer.variables)
        self.add = agent.compiled(lambda played: buffer.extend(*played.steps), xla=False)
        self.sample, self.state = buffer.sample, buffer.state

    def load_state(self, state: Mapping[str, np.ndarray], episodes_continue: bool) -> None:
        """Takes `state()` back."""
        self.buffer.load_state(state)
