"""A table of named columns, in the one form that every source is brought to."""

import contextlib
import dataclasses
import importlib
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rlops.agents.errors import RunError

if TYPE_CHECKING:
    import pandas as pd

#: Numbers or flags as a `[rows, ...]` array, with NaN where empty; or text, with "" where empty.
Cells: TypeAlias = "NDArray | pd.Series"
#: Positions of rows in a table.
Rows: TypeAlias = NDArray[np.intp]
#: Whether a column of this name may be read.
HasRole: TypeAlias = Callable[[str], bool]

#: Arrow keeps a million strings in one block, and works on them without Python.
TEXT = "string[pyarrow]"


class Column(NamedTuple):
    """A column, under the name that the user gave it. One that is not read may have no cells."""

    name: str
    cells: Cells = np.zeros(0)

    @property
    def is_text(self) -> bool:
        return not isinstance(self.cells, np.ndarray)

    @property
    def text(self) -> "pd.Series":
        assert self.is_text
        return self.cells


@dataclasses.dataclass
class Table:
    """Columns of one length.

    Attributes:
        source: What messages call the table.
        row_numbers: What messages call each row: its number in a spreadsheet, or its index.
        separator: That of a text file.
        notes: What reading has left out or interpreted so far, for the user.
    """

    source: str
    columns: list[Column]
    row_numbers: NDArray[np.intp]
    separator: str | None = None
    notes: list[str] = dataclasses.field(default_factory=list)

    def __len__(self) -> int:
        return len(self.row_numbers)

    def error(self, row: int | np.integer, column: Column, problem: str) -> RunError:
        """The error for the cell at position `row`."""
        return RunError(
            f"{self.source}, row {self.row_numbers[row]}, column {column.name!r}: {problem}"
        )


def import_extra(module: str) -> ModuleType:
    """A module of the `data` extra."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise RunError(
            f"reading this data needs {module} ({error}); run pip install 'rlops[data]'"
        ) from error


def import_pandas() -> ModuleType:
    """pandas, with the library that holds its text and reads its Parquet."""
    import_extra("pyarrow")
    return import_extra("pandas")


def from_arrays(arrays: Mapping[str, ArrayLike], source: str, has_role: HasRole) -> Table:
    """A table whose rows are the first axis of each array."""
    columns = [
        Column(name, _cells(values, name, source)) if has_role(name) else Column(name)
        for name, values in zip(map(str, arrays), arrays.values(), strict=True)
    ]
    read = [column for column in columns if has_role(column.name)]
    for column in read:
        if len(column.cells) != len(read[0].cells):
            raise RunError(
                f"{source}: {column.name!r} has {len(column.cells):,} rows and {read[0].name!r} "
                f"has {len(read[0].cells):,}; give each one entry for every step"
            )
    return Table(source, columns, np.arange(len(read[0].cells) if read else 0))


def from_frame(frame: "pd.DataFrame", source: str, has_role: HasRole) -> Table:
    """A table of a data frame's columns and of its index, where that has names."""
    named = [name for name in frame.index.names if name is not None and name not in frame.columns]
    if named:
        frame = frame.reset_index(named)
    filled = frame.notna().any(axis=1).to_numpy(bool)
    columns = [
        Column(str(name), _frame_cells(cells[filled])) if has_role(str(name)) else Column(str(name))
        for name, cells in frame.items()
    ]
    table = Table(source, columns, np.flatnonzero(filled))
    if not filled.all():
        table.notes.append(f"empty rows skipped: {np.sum(~filled):,}")
    return table


def _cells(values: ArrayLike, name: str, source: str) -> Cells:
    try:
        array = np.asarray(values)
    except ValueError:
        raise RunError(f"{source}: the rows of {name!r} differ in shape") from None
    if array.ndim == 0:
        raise RunError(
            f"{source}: {name!r} is a {type(values).__name__}, not an array with a row a step"
        )
    if array.dtype.kind not in "biuf":
        return _frame_cells(import_pandas().Series(list(array) if array.ndim > 1 else array))
    if isinstance(values, np.ma.MaskedArray) and values.mask.any():
        return np.where(values.mask, np.nan, array)
    return array


def _frame_cells(series: "pd.Series") -> Cells:
    if series.dtype.kind in "biuf":
        if series.hasnans:
            return series.to_numpy(np.float64, na_value=np.nan)
        return series.to_numpy(getattr(series.dtype, "numpy_dtype", None))
    given = series.dropna()
    if len(given) and isinstance(given.iloc[0], (np.ndarray, list, tuple)):
        # A vector in each cell. If they are not alike, their text is refused as a number.
        with contextlib.suppress(ValueError, TypeError):
            vectors = np.array(given.tolist())
            if len(given) == len(series) and vectors.dtype.kind in "biuf":
                return vectors
            padded = np.full([len(series), *vectors.shape[1:]], np.nan)
            padded[series.notna().to_numpy(bool)] = vectors
            return padded
    if series.dtype == object or series.dtype.kind == "S":
        series = series.astype(object).map(_text_of, na_action="ignore")
    return series.astype(TEXT).fillna("").str.strip()


def _text_of(cell: object) -> str:
    return cell.decode(errors="backslashreplace") if isinstance(cell, bytes) else str(cell)
