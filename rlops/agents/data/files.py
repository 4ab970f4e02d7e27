"""Tables in files: delimited text and Parquet, both read by pandas."""

import csv
import io
import itertools
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rlops.agents.data.table import TEXT, Column, Table, from_frame, import_extra, import_pandas
from rlops.agents.errors import RunError

_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
# A name is more likely to hold one of the later ones.
_SEPARATORS = ["\t", ";", "|", ",", " "]
_HEADER_WITHIN = 1000


class _Header(NamedTuple):
    line: int
    separator: str
    names: list[str]


def read_parquet(path: Path) -> Table:
    """The table of a Parquet file. Its rows count from 0."""
    pandas = import_pandas()
    try:
        with path.open("rb") as file:  # pandas would take some names for URLs.
            frame = pandas.read_parquet(file, engine="pyarrow")
    except (ValueError, OSError, import_extra("pyarrow").ArrowException) as error:
        raise RunError(f"{path} cannot be read as Parquet: {_one_line(error)}") from error
    return from_frame(frame, str(path))


def read_text(path: Path, has_role: Callable[[str], bool]) -> Table:
    """The table of a CSV file, with every cell as text. Its rows count as in a spreadsheet.

    Args:
        path: The file.
        has_role: Whether a name is that of a column which will be read. The header is the line
            with the most such names.
    """
    pandas = import_pandas()
    file = io.TextIOWrapper(io.BytesIO(_as_utf8(path)), "utf-8")
    lines = list(itertools.islice(file, _HEADER_WITHIN))
    header = _find_header(lines, has_role)
    _check_title(path, lines[: header.line], header, has_role)
    width = len(header.names)
    file.seek(0)
    for _ in range(header.line):
        file.readline()
    try:
        frame = pandas.read_csv(
            file,
            sep=r"\s+" if header.separator == " " else header.separator,
            names=range(width + 1),  # Some writers end each row with a separator.
            dtype=TEXT,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    except pandas.errors.ParserError as error:
        raise _parser_error(path, error, header) from error

    texts = [frame.pop(index).iloc[1:].fillna("").str.strip() for index in range(width + 1)]
    filled = [(text != "").to_numpy(bool) for text in texts]
    row_numbers = np.arange(len(texts[0])) + header.line + 2
    if filled[width].any():
        raise _too_wide(path, row_numbers[filled[width].argmax()], header)
    kept = np.any(filled, axis=0)
    columns = [
        Column(name or f"unnamed column {index + 1}", texts[index][kept])
        for index, name in enumerate(header.names)
        if name or filled[index].any()
    ]
    table = Table(str(path), columns, row_numbers[kept], header.separator)
    if header.line:
        table.notes.append(f"lines skipped above the header: {header.line}")
    if not kept.all():
        table.notes.append(f"empty rows skipped: {np.sum(~kept):,}")
    return table


def _as_utf8(path: Path) -> bytes:
    # No threshold: a table of numbers does not look like any language.
    match = (
        import_extra("charset_normalizer")
        .from_bytes(path.read_bytes(), cp_isolation=_ENCODINGS, threshold=np.inf)
        .best()
    )
    if match is None or "\0" in (text := str(match).lstrip("\ufeff")):
        raise RunError(f"{path} is not text in a known encoding; save it as CSV in UTF-8")
    if not text.strip():
        raise RunError(f"{path} is empty")
    return text.encode()


def _find_header(lines: list[str], has_role: Callable[[str], bool]) -> _Header:
    sniffer = csv.Sniffer()
    sniffer.preferred = _SEPARATORS
    candidates = []
    for index, line in enumerate(lines):
        # Sniffing is slow, and a row of numbers is no header.
        if re.search(r"[^\W\d_]{2}", line) or not candidates:
            line = line.removeprefix("#").strip(" \n")  # NumPy writes its header as a comment.
            try:
                separator = sniffer.sniff(line, "".join(_SEPARATORS)).delimiter
            except csv.Error:
                separator = ","
            candidates.append(_Header(index, separator, _split(line, separator)))
    return max(candidates, key=lambda x: (len(set(filter(has_role, x.names))), len(x.names)))


def _split(line: str, separator: str) -> list[str]:
    line = line[: csv.field_size_limit()]
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]


def _check_title(
    path: Path, lines: list[str], header: _Header, has_role: Callable[[str], bool]
) -> None:
    """Refuses to skip a row of steps, as where a sheet was sorted along with its header."""
    read = [index for index, name in enumerate(header.names) if has_role(name)]
    for number, line in enumerate(lines, 1):
        cells = _split(line, header.separator)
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
