"""The observations of a table, before and after each transition."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rlops._core.types import TensorLike
from rlops.agents.data.cells import CellReader
from rlops.agents.data.columns import Roles, key
from rlops.agents.data.logged_steps import Layout, listed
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
    cure = "; write numbers without units, and give each label a 0/1 column of its own"
    parts = [cells.numbers(column, rows, cure) for column in columns]
    is_image = len(parts) == 1 and parts[0].dtype == np.uint8 and parts[0].ndim > 2
    return Observed(parts, parts[0] if is_image else cells.as_float32(columns, rows, parts))


def by_column_name(layout: Layout, rows: TensorLike) -> TensorLike:
    """A `DataFrame` as a batch, and a dict or a `Series` as one observation, in any order.

    What has no names is returned as it is.
    """
    names, shape = layout.columns.get("observation"), layout.observation_space.shape
    labels = list(rows.keys()) if hasattr(rows, "keys") else []
    if not names or not any(isinstance(x, str) or str(x) in names for x in labels):
        return rows
    cells = []
    for name in names:
        found = [x for x in labels if str(x) == name]
        found = found or [x for x in labels if key(str(x)) == key(name) and str(x) not in names]
        if len(found) != 1:
            raise ValueError(
                f"The observations have {len(found)} columns named {name!r}. This policy was "
                f"trained on {listed(names)}; give each once, or an array in that order."
            )
        cells.append(rows[found[0]])
    batch = [len(rows)] if hasattr(rows, "columns") else []
    parts = [np.array(list(x) if batch else x, float if len(shape) == 1 else None) for x in cells]
    return np.concatenate([x.reshape(*batch, -1, *shape[1:]) for x in parts], axis=len(batch))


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
