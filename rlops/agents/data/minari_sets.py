"""A Minari data set on this machine, as a table."""

import json
from pathlib import Path

import numpy as np
import tensorflow as tf
from gymnasium import Space, spaces
from gymnasium.vector.utils import batch_space, iterate
from numpy.typing import NDArray

from rlops.agents.data.table import Table, from_arrays, import_extra
from rlops.agents.errors import RunError
from rlops.envs.base import array_spaces


def read_minari(directory: Path) -> tuple[Table, bool]:
    """The data set's steps, and whether its action space is discrete."""
    found = [x for x in (directory / "data", directory) if (x / "metadata.json").is_file()]
    if not found:
        raise RunError(
            f"{directory} is a directory, but not that of a Minari data set, which holds "
            "data/metadata.json; for a table, name its file"
        )
    minari = import_extra("minari")
    try:
        metadata = json.loads((found[0] / "metadata.json").read_bytes())
        # Without the spaces, Minari imports and runs whatever environment the file names.
        if not {"observation_space", "action_space"} <= set(metadata):
            raise ValueError("its metadata.json does not give the observation and action spaces")
        dataset = minari.MinariDataset(found[0].resolve())
        episodes = list(dataset.iterate_episodes())
    except ImportError as error:
        raise RunError(f"{directory} needs another package to be read: {error}") from error
    except (OSError, ValueError, KeyError, TypeError, AssertionError) as error:
        raise RunError(f"{directory} cannot be read as a Minari data set: {error!r}") from error
    if not episodes:
        raise RunError(f"{directory} has no episodes")
    if not isinstance(dataset.action_space, (spaces.Discrete, spaces.Box)):
        raise RunError(f"{directory} has actions in {dataset.action_space}; use Discrete or Box")

    space = dataset.observation_space
    observations = [_as_array(x.observations, space, len(x) + 1, directory) for x in episodes]
    arrays = dict(
        episode=np.repeat(np.arange(len(episodes)), [len(x) for x in episodes]),
        observation=np.concatenate([x[:-1] for x in observations]),
        next_observation=np.concatenate([x[1:] for x in observations]),
        action=np.concatenate([x.actions for x in episodes]),
        reward=np.concatenate([x.rewards for x in episodes]),
        terminated=np.concatenate([x.terminations for x in episodes]),
        truncated=np.concatenate([x.truncations for x in episodes]),
    )
    table = from_arrays(arrays, str(directory), has_role=lambda _: True)
    if not isinstance(space, spaces.Box):
        table.notes.append(f"observations in {space} are flattened as by gymnasium.spaces.flatten")
    if infos := sorted({name for x in episodes for name in x.infos or ()}):
        table.notes.append(f"infos not used: {', '.join(infos)}")
    return table, isinstance(dataset.action_space, spaces.Discrete)


def _as_array(observations: object, space: Space, count: int, directory: Path) -> NDArray:
    if isinstance(space, spaces.Box):
        return np.asarray(observations)
    has_text = any(isinstance(x, spaces.Text) for x in tf.nest.flatten(array_spaces(space)))
    if has_text or not space.is_np_flattenable:
        raise RunError(f"{directory} has observations in {space}, which are not numbers")
    each = iterate(batch_space(space, count), observations)
    return np.array([spaces.flatten(space, observation) for observation in each])
