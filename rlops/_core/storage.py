"""Versioned, atomic, pickle-free files of named arrays.

A file is an uncompressed zip archive that `numpy.load` can open: one `.npy` member an array, and
`header.json` with the kind of file, its format version and the caller's metadata. The archive's
checksums cover every member.
"""

import contextlib
import json
import os
import secrets
import shutil
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

PathLike = str | os.PathLike[str]

_HEADER = "header.json"
_PARTIAL = ".partial"
# What zipfile, json and NumPy raise on bytes that they cannot read. A bad offset gives OSError, a
# flipped "encrypted" or "compression" bit RuntimeError.
_UNREADABLE = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    KeyError,
    OSError,
    RuntimeError,
    TypeError,
    ValueError,
)


class StorageError(ValueError):
    """A stored file cannot be used. The message names the file and the cause."""


class DamagedFileError(StorageError):
    """The file is cut short, corrupted, or was not written by rlops."""


class NewerFormatError(StorageError):
    """The file was written in a format newer than this rlops reads."""


class Stored(NamedTuple):
    """What `load_arrays` read."""

    arrays: dict[str, np.ndarray]
    metadata: dict[str, Any]
    version: int


def save_arrays(
    path: PathLike,
    arrays: Mapping[str, Any],
    *,
    kind: str,
    version: int,
    metadata: Mapping[str, Any] | None = None,
) -> None:
    """Writes `arrays` and JSON `metadata` to `path`, whole or not at all.

    Args:
      path: the file to write or replace. Missing parent directories are made.
      arrays: numeric, bool or string arrays by name. A name may hold slashes.
      kind: what the file is, in the words that messages should use, such as "replay buffer".
      version: the version of that kind's format.
      metadata: anything that `json` can write.

    Raises:
      OSError: the disk is full or cannot be written. What was at `path` is untouched.
    """
    values = {name: np.asarray(array) for name, array in arrays.items()}
    for name, value in values.items():
        # Objects need pickle, and extension types such as bfloat16 would come back as raw bytes.
        if value.dtype.kind not in "biufcSU":
            raise TypeError(f"cannot store {name!r} of type {value.dtype}; use a NumPy number type")
    header = json.dumps(
        {"kind": kind, "version": version, "arrays": list(values), "metadata": dict(metadata or {})}
    )
    with atomic_file(path) as file, zipfile.ZipFile(file, "w") as archive:
        # ZipInfo's fixed date makes equal contents give equal bytes.
        archive.writestr(zipfile.ZipInfo(_HEADER), header)
        for name, value in values.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, value, allow_pickle=False)


def load_arrays(path: PathLike, *, kind: str, version: int) -> Stored:
    """Reads a file that `save_arrays` wrote with this `kind` and at most this `version`.

    Raises:
      FileNotFoundError: there is no such file.
      DamagedFileError, NewerFormatError: as named.
      StorageError: the file is of another kind.
    """
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                header = json.loads(archive.read(_HEADER))
                _check_header(header, path, kind, version)
                # Checksums first: a corrupted shape must not reach the allocator.
                if (corrupt := archive.testzip()) is not None:
                    raise zipfile.BadZipFile(f"the checksum of {corrupt} is wrong")
                arrays = {name: _read_member(archive, name) for name in header["arrays"]}
                return Stored(arrays, header["metadata"], header["version"])
        except StorageError:
            raise
        except _UNREADABLE as error:
            raise DamagedFileError(
                f"{path} is damaged, cut short, or not an rlops {kind} file: {error}"
            ) from error


def _check_header(header: dict[str, Any], path: PathLike, kind: str, version: int) -> None:
    if header["kind"] != kind:
        raise StorageError(f"{path} is an rlops {header['kind']} file, not an rlops {kind} file.")
    if header["version"] > version:
        raise NewerFormatError(
            f"{path} is in {kind} format {header['version']}, newer than format {version}, the "
            "latest that this rlops reads. Upgrade rlops."
        )


def _read_member(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    with archive.open(f"{name}.npy") as member:
        return np.lib.format.read_array(member, allow_pickle=False)


@contextlib.contextmanager
def atomic_file(path: PathLike) -> Iterator[IO[bytes]]:
    """Yields a binary file that replaces `path` once the block ends without an error."""
    path = Path(path)
    with _partial_beside(path) as partial:
        with open(partial, "xb") as file:
            yield file
        _sync(partial)
        os.replace(partial, path)
    _sync(path.parent)


@contextlib.contextmanager
def atomic_directory(path: PathLike) -> Iterator[Path]:
    """Yields an empty directory that replaces `path` once the block ends without an error.

    `path` never holds a mixture. A directory that was there is moved aside first, so a kill
    between the two renames leaves it under a hidden name ending in `.old`.
    """
    path = Path(path).resolve()
    with _partial_beside(path) as partial:
        partial.mkdir()
        yield partial
        for written in [*partial.rglob("*"), partial]:
            _sync(written)
        old = partial.with_suffix(".old")
        if path.exists():
            os.rename(path, old)
        try:
            os.rename(partial, path)
        finally:
            if old.exists() and not path.exists():
                os.rename(old, path)
        _remove(old)
    _sync(path.parent)


def remove_partial_files(directory: PathLike) -> None:
    """Deletes what killed writers left in `directory`. No writer may be at work there."""
    for leftover in Path(directory).glob(f".*{_PARTIAL}"):
        _remove(leftover)


@contextlib.contextmanager
def _partial_beside(path: Path) -> Iterator[Path]:
    """Yields an unused hidden name on `path`'s file system, and frees it afterwards."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}{_PARTIAL}")
    try:
        yield partial
    finally:
        _remove(partial)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _sync(path: Path) -> None:
    """Forces a file's bytes, or a directory's entries, to the disk."""
    if os.name == "nt" and path.is_dir():  # Windows cannot open a directory.
        return
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
