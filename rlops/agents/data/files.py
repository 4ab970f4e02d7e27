"""Tables in files: delimited text and Parquet, both read by pandas."""

import contextlib
import csv
import io
import itertools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rlops.agents.data.table import (
    TEXT,
    Column,
    HasRole,
    Table,
    from_frame,
    import_extra,
    import_pandas,
)
from rlops.agents.errors import RunError

if TYPE_CHECKING:
    import pandas as pd

# A name is more likely to hold one of the later ones.
_SEPARATORS = ["\t", ";", "|", ",", " "]
_HEADER_WITHIN, _SNIFFED = 200, 1000  # Lines, and characters of each.


class _Header(NamedTuple):
    line: int
    separator: str
    names: list[str]


def read_parquet(path: Path, has_role: HasRole) -> Table:
    """The table of a Parquet file. Its rows count from 0."""
    pandas = import_pandas()
    try:
        with path.open("rb") as file:  # pandas would take some names for URLs.
            frame = pandas.read_parquet(file, engine="pyarrow")
    except (ValueError, OSError, import_extra("pyarrow").ArrowException) as error:
        raise RunError(f"{path} cannot be read as Parquet: {_one_line(error)}") from error
    return from_frame(frame, str(path), has_role)


def read_text(path: Path, has_role: HasRole) -> Table:
    """The table of a CSV file, with every cell as text. Its rows count as in a spreadsheet.

    The header is the line that names the most columns with a role.
    """
    data = _as_utf8(path)
    lines = list(itertools.islice(_from_line(data, 0), _HEADER_WITHIN))
    header = _find_header(lines, has_role)
    _check_title(path, lines[: header.line], header, has_role)
    texts = _read_columns(path, data, header)
    filled = np.stack([(text != "").to_numpy(bool) for text in texts])
    row_numbers = np.arange(filled.shape[1]) + header.line + 2
    if filled[-1].any():
        raise _too_wide(path, row_numbers[filled[-1].argmax()], header)
    kept = np.logical_or.reduce(filled)
    if not filled[-2, kept].all():
        complete = np.logical_and.reduce(filled[:-1][list(map(has_role, header.names))])
        _check_lengths(path, _from_line(data, header.line), header, kept, complete)

    columns = [
        Column(name or f"unnamed column {index + 1}", text if kept.all() else text[kept])
        for index, (name, text) in enumerate(zip(header.names, texts, strict=False))
        if name or filled[index].any()
    ]
    table = Table(str(path), columns, row_numbers[kept], header.separator)
    if header.line:
        table.notes.append(f"lines skipped above the header: {header.line}")
    if not kept.all():
        table.notes.append(f"empty rows skipped: {np.sum(~kept):,}")
    return table


def _read_columns(path: Path, data: bytes, header: _Header) -> list["pd.Series"]:
    """The text below the header, with one more column for writers that end rows in a separator."""
    pandas, positions = import_pandas(), range(len(header.names) + 1)
    try:
        frame = pandas.read_csv(
            _from_line(data, header.line),
            sep=r"\s+" if header.separator == " " else header.separator,
            names=positions,
            dtype=TEXT,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    except pandas.errors.ParserError as error:
        raise _parser_error(path, error, header) from error
    if not isinstance(frame.index, pandas.RangeIndex):  # pandas makes an index of extra cells.
        raise _too_wide(path, header.line + 1, header)
    return [frame.pop(position).iloc[1:].fillna("").str.strip() for position in positions]


def _from_line(data: bytes, line: int) -> io.TextIOWrapper:
    file = io.TextIOWrapper(io.BytesIO(data), "utf-8")
    for _ in range(line):
        file.readline()
    return file


def _as_utf8(path: Path) -> bytes:
    data = path.read_bytes()
    if not data.strip(b"\xef\xbb\xbf\xff\xfe \t\r\n"):  # Byte-order marks and white space.
        raise RunError(f"{path} is empty")
    # A byte-order mark decides. Without one it is UTF-8, or else what Excel writes on Windows.
    decoded = import_extra("bs4").UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"])
    if decoded.contains_replacement_characters or "\0" in decoded.unicode_markup:
        raise RunError(
            f"{path} is not plain text: it holds NUL bytes, or has an unknown encoding; "
            "save it as CSV in UTF-8"
        )
    return decoded.unicode_markup.encode()


def _find_header(lines: list[str], has_role: HasRole) -> _Header:
    sniffer = csv.Sniffer()
    sniffer.preferred = _SEPARATORS
    candidates = []
    for index, line in enumerate(lines):
        line = line.removeprefix("#").lstrip(" ")  # NumPy writes its header as a comment.
        try:
            separator = sniffer.sniff(line[:_SNIFFED].rstrip(" \n"), "".join(_SEPARATORS)).delimiter
        except csv.Error:
            separator = ","
        names = next(_records([line, *lines[index + 1 :]], separator), [])
        candidates.append(_Header(index, separator, [" ".join(name.split()) for name in names]))

    def score(header: _Header) -> tuple[int, int]:
        words = {name for name in header.names if re.search(r"[^\W\d]", name)}
        return sum(map(has_role, words)), len(words)

    return max(candidates, key=score)


def _records(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    """The cells of each row, up to the first that is too long for the csv module."""
    with contextlib.suppress(csv.Error):
        yield from csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _check_lengths(
    path: Path, lines: Iterable[str], header: _Header, kept: NDArray, complete: NDArray
) -> None:
    """Refuses a row with a cell more or fewer than the rest, whose values may have shifted.

    pandas pads such a row, which goes unnoticed where the last columns are not read.
    """
    records = itertools.islice(_records(lines, header.separator), 1, len(kept) + 1)
    lengths = np.fromiter(map(len, records), np.intp)
    kept, complete = kept[: len(lengths)], complete[: len(lengths)]
    if not kept.any():
        return
    usual = int(np.median(lengths[kept]))
    least, most = sorted([usual, len(header.names)])
    if (odd := kept & ((lengths > most) | ((lengths < least) & complete))).any():
        raise RunError(
            f"{path}, row {header.line + 2 + odd.argmax()}: it has {lengths[odd.argmax()]} cells "
            f"and most rows have {usual}, so its values may stand in the wrong columns"
        )


def _check_title(path: Path, lines: list[str], header: _Header, has_role: HasRole) -> None:
    """Refuses to skip a row of steps, as where a sheet was sorted along with its header."""
    read = [index for index, name in enumerate(header.names) if has_role(name)]
    for number, line in enumerate(lines, 1):
        cells = next(_records([line], header.separator), [])
        numbers = sum(bool(re.fullmatch(r"[-+.,\deE]+", cells[i])) for i in read if i < len(cells))
        if numbers > max(len(read) / 2, 1):
            raise RunError(
                f"{path}, row {number}: a row of numbers stands above the header, which is row "
                f"{header.line + 1}; move the header above every step"
            )


def _parser_error(path: Path, error: Exception, header: _Header) -> RunError:
    """pandas counts from the header, so its numbers are not the user's."""
    if found := re.search(r"fields in line (\d+)", str(error)):
        return _too_wide(path, header.line + int(found[1]), header)
    if found := re.search(r"inside string starting at row (\d+)", str(error)):
        return RunError(f"{path}, row {header.line + int(found[1]) + 1}: a quote is never closed")
    return RunError(f"{path} cannot be read as a table: {_one_line(error)}")


def _too_wide(path: Path, row: int, header: _Header) -> RunError:
    return RunError(
        f"{path}, row {row}: it has more cells than the {len(header.names)} that the header in row "
        f"{header.line + 1} names; name each column, and quote cells with {header.separator!r}"
    )


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split())
