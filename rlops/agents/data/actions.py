"""The actions of a table, discrete or continuous, and their logged probabilities."""

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from rlops.agents.data.cells import CellReader, Labels, plain_spelling
from rlops.agents.data.columns import Roles
from rlops.agents.data.logged_steps import Layout, listed
from rlops.agents.data.table import Column, Rows
from rlops.agents.errors import RunError


def kind_of_run(like: Layout, discrete: bool | None) -> bool:
    """Whether a trained run's actions are discrete. The caller may not demand the other kind."""
    is_discrete = isinstance(like.action_space, spaces.Discrete)
    if discrete is not None and discrete != is_discrete:
        kinds = ["continuous", "discrete"]
        raise RunError(f"the run's actions are {kinds[is_discrete]}, not {kinds[discrete]}")
    return is_discrete


def read_actions(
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
    return cells.as_float32(columns, rows, parts), None


def _numbered(
    cells: CellReader, column: Column, rows: Rows, labels: Labels, like: Layout | None
) -> tuple[NDArray[np.int32], tuple]:
    """Discrete actions as indices of their own values, or of those of a trained run."""
    if like is None:
        return labels.codes.astype(np.int32), tuple(labels.values)
    known = like.choices()
    index = {plain_spelling(value): position for position, value in enumerate(known)}
    codes = np.array([index.get(plain_spelling(x), -1) for x in labels.values], np.int32)
    action = codes[labels.codes]
    cells.require(action >= 0, column, rows, f"is not among the run's actions: {listed(known)}")
    return action, known


def read_probability(
    cells: CellReader, roles: Roles, rows: Rows, discrete: bool
) -> NDArray[np.float64] | None:
    """The logged policy's probability of each action, or its density; or None."""
    if not roles.get("probability"):
        return None
    column = roles["probability"][0]
    values = cells.scalars(column, rows).astype(np.float64)
    problem = "is not above 0, as the probability of an action that was taken must be"
    cells.require(values > 0, column, rows, problem)
    if discrete:
        cells.require(values <= 1 + 1e-6, column, rows, "is above 1, so it is no probability")
    return values
