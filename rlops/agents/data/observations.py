"""The observations of a table, before and after each transition."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rlops.agents.data.cells import CellReader
from rlops.agents.data.columns import Roles
from rlops.agents.data.table import Column, Rows
from rlops.agents.errors import RunError


class Observed(NamedTuple):
    """Every row's observation: each column's numbers as given, and all in the type of a run."""

    parts: list[NDArray]
    joined: NDArray


def read_observations(cells: CellReader, roles: Roles) -> tuple[Observed, Observed | None]:
    """The observations of the table's rows, and their next observations if it has those."""
    observed = _read(cells, roles["observation"])
    if not roles.get("next_observation"):
        return observed, None
    following = _read(cells, roles["next_observation"])
    forms = [
        f"{x.joined.dtype} {' + '.join(str(list(part.shape[1:]) or [1]) for part in x.parts)}"
        for x in (observed, following)
    ]
    if forms[0] != forms[1]:
        raise RunError(
            f"{cells.table.source}: observations are {forms[0]} and next observations are "
            f"{forms[1]}; give both the same columns"
        )
    return observed, following


def _read(cells: CellReader, columns: list[Column]) -> Observed:
    rows = np.arange(len(cells.table))
    parts = [cells.numbers(column, rows) for column in columns]
    is_image = len(parts) == 1 and parts[0].dtype == np.uint8 and parts[0].ndim > 2
    return Observed(parts, parts[0] if is_image else cells.as_float32(columns, rows, parts))


def check_precision(
    cells: CellReader, column: Column, rows: Rows, before: NDArray, after: NDArray
) -> None:
    """Refuses values so large, as timestamps are, that float32 would lose how they change."""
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
