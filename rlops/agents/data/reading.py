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
from rlops.agents.data.cells import CellReader, Labels
from rlops.agents.data.columns import Names, Roles, assign_roles, check_names, has_role
from rlops.agents.data.episodes import Transitions, find_transitions
from rlops.agents.data.logged_steps import Layout, LoggedSteps, listed, observation_space
from rlops.agents.data.minari_sets import read_minari
from rlops.agents.data.table import Column, Rows, Table, from_arrays, from_frame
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
    table, declared_discrete = _open(source, names, trained)
    roles = assign_roles(table, names, trained)
    if not len(table):
        raise RunError(f"{table.source} has no rows")
    cells = CellReader(table, [x for role in roles if role != "episode" for x in roles[role]])

    observation, next_observation, steps = _read_observations(cells, roles)
    if like:
        discrete = _kind_of_run(like, discrete)
    discrete = declared_discrete if discrete is None else discrete
    action, action_values = _read_actions(cells, roles["action"], steps.rows, discrete, like)
    reward = cells.scalars(roles["reward"][0], steps.rows)
    _check_range(cells, roles["reward"][0], steps.rows, reward)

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
        reward=reward.astype(np.float32),
        next_observation=next_observation,
        terminated=steps.terminated,
        truncated=steps.truncated,
        probability=_read_probability(cells, roles, steps.rows, action_values is not None),
        layout=layout,
        source=table.source,
        rows=len(table),
        notes=tuple(table.notes),
    )


def _open(source: Source, names: Names, trained: Names) -> tuple[Table, bool | None]:
    """The table, and whether its actions are discrete if the source says so."""
    if isinstance(source, Mapping):
        return from_arrays(source, "the data"), None
    if "pandas" in sys.modules and isinstance(source, sys.modules["pandas"].DataFrame):
        return from_frame(source, "the data frame"), None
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
            return files.read_parquet(path), None
        if path.suffix.lower() in (".csv", ".tsv", ".tab", ".txt", ".dat", ".log", ""):
            return files.read_text(path, lambda name: has_role(name, names, trained)), None
    except OSError as error:
        raise RunError(f"{path} cannot be read: {error.strerror}") from error
    raise RunError(
        f"{path} is not a .csv, .tsv, .txt or .parquet file, nor the directory of a Minari data "
        "set; save the table as CSV"
    )


def _read_observations(cells: CellReader, roles: Roles) -> tuple[NDArray, NDArray, Transitions]:
    """The observations before and after each transition, and the transitions."""
    table = cells.table
    rows = np.arange(len(table))
    exact = [cells.numbers(column, rows) for column in roles["observation"]]
    observation = _joined(cells, roles["observation"], rows, exact)
    exact_next, logged_next = None, None
    if columns := roles.get("next_observation"):
        exact_next = [cells.numbers(column, rows) for column in columns]
        logged_next = _joined(cells, columns, rows, exact_next, observation.dtype == np.uint8)
        if [x.size for x in exact_next] != [x.size for x in exact]:
            raise RunError(
                f"{table.source}: observations have shape {list(observation.shape[1:])} and next "
                f"observations have shape {list(logged_next.shape[1:])}; make their columns alike"
            )
    steps = find_transitions(cells, roles, observation, logged_next)
    for index, (column, values) in enumerate(zip(roles["observation"], exact, strict=True)):
        after = exact_next[index][steps.rows] if exact_next else values[steps.next_rows]
        _check_precision(cells, column, steps.rows, values[steps.rows], after)
    after = observation[steps.next_rows] if logged_next is None else logged_next[steps.rows]
    return observation[steps.rows], after, steps


def _joined(
    cells: CellReader, columns: list[Column], rows: Rows, parts: list[NDArray], images: bool = True
) -> NDArray:
    """The columns side by side in float32; or, with `images`, a lone column of images as it is."""
    if images and len(parts) == 1 and parts[0].dtype == np.uint8 and parts[0].ndim > 2:
        return parts[0]
    for column, values in zip(columns, parts, strict=True):
        _check_range(cells, column, rows, values)
    return np.concatenate([x.reshape(len(rows), -1) for x in parts], axis=1, dtype=np.float32)


def _check_range(cells: CellReader, column: Column, rows: Rows, values: NDArray) -> None:
    fits = np.abs(values) <= np.finfo(np.float32).max
    cells.require(fits, column, rows, "is too large for float32; rescale the column")


def _check_precision(
    cells: CellReader, column: Column, rows: Rows, before: NDArray, after: NDArray
) -> None:
    """Refuses values so large, as timestamps are, that float32 would lose how they change."""
    if np.can_cast(before.dtype, np.float32):
        return
    before = before.astype(np.float64, copy=False)
    change = np.abs(after.reshape(before.shape) - before).mean(axis=0)
    change = np.where(change > 0, change, (before - before[0]).std(axis=0))
    lost = np.abs(before.astype(np.float32) - before)
    cells.require(
        (lost <= np.maximum(0.1 * change, 1e-3)) | (change == 0),
        column,
        rows,
        "is too large for float32 to keep its changes; subtract an offset from the column, or "
        "leave it out with --column observation=NAMES",
    )


def _kind_of_run(like: Layout, discrete: bool | None) -> bool:
    is_discrete = isinstance(like.action_space, spaces.Discrete)
    if discrete is not None and discrete != is_discrete:
        kinds = ["continuous", "discrete"]
        raise RunError(f"the run's actions are {kinds[is_discrete]}, not {kinds[discrete]}")
    return is_discrete


def _read_actions(
    cells: CellReader, columns: list[Column], rows: Rows, discrete: bool | None, like: Layout | None
) -> tuple[NDArray, tuple | None]:
    """The actions, and the logged value of each index if they are discrete."""
    first = columns[0]
    is_single = len(columns) == 1 and np.prod(first.cells.shape[1:]) == 1
    if discrete and not is_single:
        raise RunError(
            f"{cells.table.source}: a discrete action is one value, but each row has several in "
            f"{listed(tuple(x.name for x in columns))}; choose one column with --column action=NAME"
        )
    if is_single and cells.holds_labels(first, rows):
        if discrete is False:
            problem = "is a label, and continuous actions are numbers; use a discrete agent"
            cells.require(np.zeros(len(rows), bool), first, rows, problem)
        return _numbered(cells, first, rows, cells.labels(first, rows), like)

    parts = [cells.numbers(column, rows) for column in columns]
    if is_single and discrete is not False:
        whole = parts[0] % 1 == 0
        if discrete:
            cells.require(whole, first, rows, "is not a whole number, as a discrete action must be")
        if whole.all():
            values, codes = np.unique(parts[0].ravel(), return_inverse=True)
            return _numbered(cells, first, rows, Labels(list(map(int, values)), codes), like)
    return _joined(cells, columns, rows, parts, images=False), None


def _numbered(
    cells: CellReader, column: Column, rows: Rows, labels: Labels, like: Layout | None
) -> tuple[NDArray[np.int32], tuple]:
    """Discrete actions as indices of their own values, or of those of a trained run."""
    if like is None:
        return labels.codes.astype(np.int32), tuple(labels.values)
    assert isinstance(like.action_space, spaces.Discrete)
    start, count = int(like.action_space.start), int(like.action_space.n)
    known = like.action_values or tuple(range(start, start + count))
    index = {str(value).casefold(): position for position, value in enumerate(known)}
    codes = np.array([index.get(str(x).casefold(), -1) for x in labels.values], np.int32)
    action = codes[labels.codes]
    cells.require(action >= 0, column, rows, f"is not among the run's actions: {listed(known)}")
    return action, known


def _read_probability(
    cells: CellReader, roles: Roles, rows: Rows, discrete: bool
) -> NDArray[np.float64] | None:
    if not roles.get("probability"):
        return None
    column = roles["probability"][0]
    values = cells.scalars(column, rows).astype(np.float64)
    problem = "is not above 0, as the probability of an action that was taken must be"
    cells.require(values > 0, column, rows, problem)
    if discrete:
        cells.require(values <= 1 + 1e-6, column, rows, "is above 1, so it is no probability")
    return values


def _check_shape(table: Table, name: str, values: NDArray, space: spaces.Space) -> None:
    if values.shape[1:] != space.shape:
        raise RunError(
            f"{table.source} has {name} of shape {list(values.shape[1:])}, and the run's have "
            f"shape {list(space.shape or ())}"
        )
