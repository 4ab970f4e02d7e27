"""A buffer's state as a file."""

from collections.abc import Callable, Mapping
from typing import TypeVar

from rlops._core import storage
from rlops.replay.restoring import SavedArray
from rlops.replay.table import COLUMNS, CUTS, FRAMES

# Format 1 has one column for each field. Format 2 adds nests and shared frames, and 3 cuts.
FORMAT_VERSION = 3

_Buffer = TypeVar("_Buffer")


def holds_rows(name: str) -> bool:
    """Whether an array of `state()` grows with the buffer, and is best given to it unread."""
    return name.startswith((COLUMNS, FRAMES)) or name in (CUTS, "shares")


def load(
    path: storage.PathLike,
    kind: str,
    from_state: Callable[[Mapping[str, SavedArray], storage.Metadata], _Buffer],
) -> _Buffer:
    """The buffer that `from_state` makes of a file. Its rows go from the disk straight into it."""
    stored = storage.load_arrays(path, kind=kind, version=FORMAT_VERSION, leave_unread=holds_rows)
    try:
        return from_state({**stored.arrays, **stored.unread}, stored.metadata)
    except storage.StorageError:
        raise
    except MemoryError as error:
        raise storage.DamagedFileError(
            f"{path} is damaged, or its capacity needs more memory than this machine has: {error}"
        ) from error
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise storage.DamagedFileError(
            f"{path} is damaged: its contents do not make a {kind}: {error!r}"
        ) from error


def check_version(metadata: storage.Metadata) -> None:
    """Refuses a later release's `state()`, which may have come in a file of the user's own."""
    if (version := metadata.get("version", 1)) > FORMAT_VERSION:
        raise storage.NewerFormatError(
            f"This buffer's state is in format {version}, newer than format {FORMAT_VERSION}, the "
            "latest that this rlops reads. Upgrade rlops."
        )
