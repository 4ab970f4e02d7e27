"""Cells as numbers, flags and labels. A cell that is none of these is an error that names it."""

import contextlib
import re
import unicodedata
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rlops.agents.data.table import Column, Rows, Table, import_extra, import_pandas
from rlops.agents.errors import RunError

if TYPE_CHECKING:
    import pandas as pd

_NUMBER = r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?"
#: A number whose one mark may be a decimal mark or may group thousands.
_EITHER = r"[-+−]?[1-9][0-9]{0,2}[.,][0-9]{3}"
_SPACES = "[ '’\u00a0\u202f]"
_TRUE = ("true", "t", "yes", "y", "wahr", "vrai", "verdadero", "verdadeiro", "vero", "waar")
_FALSE = ("false", "f", "no", "n", "falsch", "faux", "falso", "onwaar")
#: What programs and people write for "no value".
_MISSING = r"|nan|na|n/a|<na>|null|\\n|\?|-|–|—|#n/a|#[a-z/0]+[!?]"
#: A number, or one with a unit, a currency or brackets, which must not pass for a label.
_LIKE_A_NUMBER = re.compile(rf"{_NUMBER}|true|false|\W*\d[\W\d]*|\W*\d+[.,]\d.*", re.IGNORECASE)


class Labels(NamedTuple):
    """The distinct values of some cells, and the index among them of each cell's."""

    values: list
    codes: NDArray[np.intp]


class CellReader:
    """Reads the given rows of a table's columns.

    Args:
        table: The table.
        numeric: The columns that may hold numbers. Together they show the decimal mark.
    """

    def __init__(self, table: Table, numeric: list[Column]) -> None:
        self.table = table
        self._decimal_mark = _decimal_mark(table, [x for x in numeric if x.is_text])

    def empty(self, column: Column, rows: Rows) -> NDArray[np.bool_]:
        """Whether each cell has no value."""
        if not column.is_text:
            axes = tuple(range(1, column.cells.ndim))
            return np.logical_and.reduce(np.isnan(column.cells[rows]), axes)
        return _matches(column.text.iloc[rows], f"(?i:{_MISSING})")

    def numbers(self, column: Column, rows: Rows, cure: str = "") -> NDArray:
        """`[rows, ...]` finite numbers. `cure` ends the error for a cell that is none."""
        values = self._parsed(column, rows)
        self.require(np.isfinite(values), column, rows, f"is not a finite number{cure}")
        return values

    def scalars(self, column: Column, rows: Rows) -> NDArray:
        """`[rows]` finite numbers."""
        return self._one_each(self.numbers(column, rows), column)

    def flags(self, column: Column, rows: Rows) -> NDArray[np.bool_]:
        """`[rows]` flags, from 0 and 1 or from words such as TRUE and FALSE."""
        values = self._one_each(self._parsed(column, rows), column)
        self.require((values == 0) | (values == 1), column, rows, "is not 0, 1, true or false")
        return values == 1

    def times(self, column: Column, rows: Rows) -> NDArray[np.float64]:
        """`[rows]` numbers, or ISO dates and times as seconds."""
        if not (column.is_text and re.match(r"\d{4}-\d\d-\d\d", column.text.iloc[rows[0]])):
            values = self.numbers(column, rows, ", or an ISO time such as 2026-03-08 14:30")
            return self._one_each(values, column).astype(np.float64)
        text = column.text.iloc[rows]
        times = import_pandas().to_datetime(text, format="ISO8601", utc=True, errors="coerce")
        self.require(times.notna().to_numpy(), column, rows, "is not a date and time in ISO form")
        return (times - times.iloc[0]).dt.total_seconds().to_numpy(np.float64)

    def holds_labels(self, column: Column, rows: Rows) -> bool:
        """Whether the column is text in which no cell is a number."""
        if not column.is_text:
            return False
        distinct = column.text.iloc[rows].drop_duplicates()
        return not any(map(_LIKE_A_NUMBER.fullmatch, distinct))

    def labels(self, column: Column, rows: Rows) -> Labels:
        """The cells as they are written. Two spellings of what may be one label are an error."""
        if not column.is_text:
            values, codes = np.unique(self.scalars(column, rows), return_inverse=True)
            return Labels(values.tolist(), codes)
        self.require(~self.empty(column, rows), column, rows, "stands for a missing value")
        codes, written = column.text.iloc[rows].factorize()
        # Labels that look the same are the same, however their accents and spaces are encoded.
        shown = [" ".join(unicodedata.normalize("NFC", x).split()) for x in written.tolist()]
        labels, merged = np.unique(np.array(shown, object), return_inverse=True)
        codes = merged[codes]
        spellings: dict[str, int] = {}
        for code, label in enumerate(labels):
            if (first := spellings.setdefault(plain_spelling(label), code)) != code:
                other = self.table.row_numbers[rows[np.argmax(codes == first)]]
                problem = (
                    f"may or may not be the {labels[first]!r} of row {other}; spell it one way"
                )
                self.require(codes != code, column, rows, problem)
        return Labels(labels.tolist(), codes)

    def as_float32(self, columns: list[Column], rows: Rows, parts: list[NDArray]) -> NDArray:
        """`[rows, F]`: the `numbers` of these columns, flattened and side by side."""
        for column, values in zip(columns, parts, strict=True):
            fits = np.abs(values) <= np.finfo(np.float32).max
            self.require(fits, column, rows, "is too large for float32; rescale the column")
        return np.concatenate([x.reshape(len(rows), -1) for x in parts], axis=1, dtype=np.float32)

    def require(self, good: NDArray[np.bool_], column: Column, rows: Rows, problem: str) -> None:
        """Raises for the first cell in the table of those that are not `good`."""
        if good.all():
            return
        bad = np.flatnonzero(~good.reshape(len(rows), -1).all(axis=1))
        first = bad[rows[bad].argmin()]
        if column.is_text:
            value = column.text.iloc[rows[first]]
            shown = repr(value if len(value) <= 40 else value[:40] + "…")
        else:
            value = shown = np.ravel(column.cells[rows[first]])[np.argmin(good[first])].item()
        problem = "the cell is empty" if value == "" else f"{shown} {problem}"
        if value == column.name:
            problem = "the header is repeated; delete it, and give each episode a label of its own"
        others = f" ({len(bad):,} rows are at fault)" if len(bad) > 1 else ""
        raise self.table.error(rows[first], column, problem + others)

    def _one_each(self, values: NDArray, column: Column) -> NDArray:
        if np.prod(values.shape[1:]) != 1:
            raise RunError(
                f"{self.table.source}: {column.name!r} must have one value in each row; "
                f"it has shape {list(column.cells.shape)}"
            )
        return values.reshape(-1)

    def _parsed(self, column: Column, rows: Rows) -> NDArray:
        """The cells as numbers, with NaN for those that are none."""
        if not column.is_text:
            return column.cells[rows]
        text = column.text.iloc[rows]
        if self._decimal_mark == ".":
            with contextlib.suppress(ValueError):  # Plain numbers need none of the work below.
                return _floats(text)
        text = self._ungrouped(text.str.replace("−", "-", regex=False), column, rows)
        percent = text.str.endswith("%").to_numpy(bool)
        text = (
            text.str.removesuffix("%").str.strip().str.replace(self._decimal_mark, ".", regex=False)
        )
        values = _floats(text.where(_matches(text, _NUMBER), "nan")) / np.where(percent, 100, 1)
        if np.isnan(values).any():
            words = text.str.lower()
            true, false = (words.isin(x).to_numpy(bool) for x in (_TRUE, _FALSE))
            # Among other numbers, a word is a mistake and not a flag.
            if np.isin(values[~np.isnan(values)], [0, 1]).all():
                values[true], values[false] = 1, 0
        return values

    def _ungrouped(self, text: "pd.Series", column: Column, rows: Rows) -> "pd.Series":
        """The text without the marks that group thousands."""
        decimal, group = ("[.]", ",") if self._decimal_mark == "." else (",", "[.]")
        mark = f"(?:{group}|{_SPACES})"
        grouped = _matches(text, f"[-+]?[1-9][0-9]{{0,2}}({mark}[0-9]{{3}})+({decimal}[0-9]*)?")
        stray = _matches(text, f"[-+0-9.,]*{group}[0-9.,]*") & ~grouped
        unsure = grouped & _matches(text, _EITHER)
        if (grouped == unsure).all() and text.str.contains(decimal).any():
            stray |= unsure  # The column's other fractions show no sign of grouping.
        problem = f"is not a number with this table's decimal mark, {self._decimal_mark!r}"
        self.require(~stray, column, rows, problem)
        return text.mask(grouped, text.str.replace(mark, "", regex=True)) if grouped.any() else text


def plain_spelling(label: object) -> str:
    """A label without its letter case, a final full stop, or the zeros around a whole number."""
    plain = unicodedata.normalize("NFKC", str(label)).casefold().removesuffix(".")
    return whole[1] if (whole := re.fullmatch(r"0*(\d+)([.,]0+)?", plain)) else plain


def _matches(text: "pd.Series", pattern: str) -> NDArray[np.bool_]:
    return text.str.fullmatch(f"(?:{pattern})").to_numpy(bool)


def _floats(text: "pd.Series") -> NDArray[np.float64]:
    # Arrow rounds correctly, and pandas's own parser does not.
    return np.array(import_extra("pyarrow").array(text).cast("float64"))


def _decimal_mark(table: Table, columns: list[Column]) -> str:
    """The mark that some number shows to be the decimal one; 1,234 alone shows nothing."""
    has_commas = any(column.text.str.contains(",", regex=False).any() for column in columns)
    if not has_commas and table.separator != ";":
        return "."
    shown: dict[str, tuple[Column, int]] = {}
    unsure = None
    for column in columns:
        either = _matches(column.text, _EITHER)
        if either.any() and unsure is None:
            unsure = column, int(either.argmax())
        for mark, other in (".,", ",."):
            if mark not in shown:
                pattern = f"[-+−]?(?:[0-9{other}]|{_SPACES})*[{mark}][0-9]+([eE][-+]?[0-9]+)? ?%?"
                if (sure := _matches(column.text, pattern) & ~either).any():
                    shown[mark] = column, int(sure.argmax())
    if len(shown) == 2:
        (first, first_row), (column, row) = sorted(shown.values(), key=lambda cell: cell[1])
        raise table.error(
            row,
            column,
            f"{column.text.iloc[row]!r} has another decimal mark than the "
            f"{first.text.iloc[first_row]!r} in row {table.row_numbers[first_row]} of "
            f"{first.name!r}; use one mark throughout",
        )
    if unsure and not shown:
        column, row = unsure
        raise table.error(
            row,
            column,
            f"the mark in {column.text.iloc[row]!r} may be decimal or may group thousands; save "
            "the numbers without grouping, or with other than three decimals",
        )
    return next(iter(shown), ".")
