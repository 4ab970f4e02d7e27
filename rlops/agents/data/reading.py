"""`read_data`: from any source to checked transitions."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike, NDArray

from rlops.agents.data import files
from rlops.agents.data.actions import kind_of_run, read_actions, read_probability
from rlops.agents.data.cells import CellReader
from rlops.agents.data.columns import Names, Roles, assign_roles, check_names, role_test
from rlops.agents.data.episodes import Transitions, find_transitions
from rlops.agents.data.logged_steps import Layout, LoggedSteps, observation_space
from rlops.agents.data.minari_sets import read_minari
from rlops.agents.data.observations import check_precision, read_observations
from rlops.agents.data.table import HasRole, Table, from_arrays, from_frame
from rlops.agents.errors import RunError

if TYPE_CHECKING:
    import pandas as pd

Source: TypeAlias = "str | os.PathLike[str] | Mapping[str, ArrayLike] | pd.DataFrame"


def read_data(
    source: Source,
    columns: Names | None = None,
    *,
    discrete: bool | None = None,
    like: Layout | None = None,
) -> LoggedSteps:
    """Reads logged steps from a table with a row for each.

    Args:
        source: A CSV or Parquet file, the directory of a Minari data set, a mapping from column
            names to arrays, or a pandas data frame. Nothing is downloaded.
        columns: The columns of those roles that do not have their usual names: a name, a list of
            names, or names parted by commas. The roles are `episode`, `step`, `observation`,
            `next_observation`, `action`, `reward`, `terminated`, `truncated` and `probability`.
            An empty name turns an optional role off.
        discrete: Whether the actions must be discrete or continuous. By default one column of
            whole numbers or of labels is discrete.
        like: The layout of a trained run. Columns are then matched by name, and discrete actions
            are numbered as in that run.

    Returns:
        The transitions, with the episodes in the order of their labels.

    Raises:
        RunError: If the source cannot be read, or can be read in more than one way. Rows count as
            in a spreadsheet for a CSV file, and from 0 for the other sources.
    """
    names = {} if columns is None else columns
    check_names(names)
    trained = like.columns if like else {}
    table, declared_discrete = _open(source, role_test(names, trained))
    roles = assign_roles(table, names, trained)
    if not len(table):
        raise RunError(f"{table.source} has no rows")
    cells = CellReader(table, [x for role in roles if role != "episode" for x in roles[role]])

    steps, observation, next_observation = _read_transitions(cells, roles)
    if like:
        discrete = kind_of_run(like, discrete)
    discrete = declared_discrete if discrete is None else discrete
    action, action_values = read_actions(cells, roles["action"], steps.rows, discrete, like)
    reward = cells.scalars(roles["reward"][0], steps.rows)
    reward = cells.as_float32(roles["reward"], steps.rows, [reward])[:, 0]

    found = {role: tuple(column.name for column in roles[role]) for role in roles}
    if like:
        _check_shape(table, "observations", observation, like.observation_space)
        _check_shape(table, "actions", action, like.action_space)
        layout = Layout(like.observation_space, like.action_space, action_values, found)
    else:
        observed = observation_space(observation.shape[1:], observation.dtype.name)
        if action_values:
            layout = Layout(observed, spaces.Discrete(len(action_values)), action_values, found)
        else:
            layout = Layout(observed, spaces.Box(action.min(0), action.max(0)), None, found)
    return LoggedSteps(
        observation=observation,
        action=action,
        reward=reward,
        next_observation=next_observation,
        terminated=steps.terminated,
        truncated=steps.truncated,
        probability=read_probability(cells, roles, steps.rows, action_values is not None),
        layout=layout,
        source=table.source,
        rows=len(table),
        notes=tuple(table.notes),
    )


def _open(source: Source, has_role: HasRole) -> tuple[Table, bool | None]:
    """The table, and whether its actions are discrete if the source says so."""
    if isinstance(source, Mapping):
        return from_arrays(source, "the data", has_role), None
    if (pandas := sys.modules.get("pandas")) and isinstance(source, pandas.DataFrame):
        return from_frame(source, "the data frame", has_role), None
    if not isinstance(source, (str, os.PathLike)):
        raise RunError(
            "data must be a path, a mapping from column names to arrays, or a pandas DataFrame; "
            f"got a {type(source).__name__}"
        )
    path = Path(os.path.expanduser(source))
    try:
        if path.is_dir():
            return read_minari(path)
        if not path.exists():
            raise RunError(f"{source} does not exist; data is a file or directory on this machine")
        if path.suffix.lower() in (".parquet", ".pq"):
            return files.read_parquet(path, has_role), None
        if path.suffix.lower() in (".csv", ".tsv", ".tab", ".txt", ".dat", ".log", ""):
            return files.read_text(path, has_role), None
    except OSError as error:
        raise RunError(f"{path} cannot be read: {error.strerror}") from error
    raise RunError(
        f"{path} is not a .csv, .tsv, .txt or .parquet file, nor the directory of a Minari data "
        "set; save the table as CSV"
    )


def _read_transitions(cells: CellReader, roles: Roles) -> tuple[Transitions, NDArray, NDArray]:
    """The transitions, and the observations before and after each."""
    before, after = read_observations(cells, roles)
    steps = find_transitions(cells, roles, before.joined, after.joined if after else None)
    after, next_rows = (after, steps.rows) if after else (before, steps.next_rows)
    for column, old, new in zip(roles["observation"], before.parts, after.parts, strict=True):
        if not np.can_cast(old.dtype, np.float32):
            check_precision(cells, column, steps.rows, old[steps.rows], new[next_rows])
    return steps, before.joined[steps.rows], after.joined[next_rows]


def _check_shape(table: Table, name: str, values: NDArray, space: spaces.Space) -> None:
    if values.shape[1:] != space.shape:
        raise RunError(
            f"{table.source} has {name} of shape {list(values.shape[1:])}, and the run's have "
            f"shape {list(space.shape or ())}"
        )
