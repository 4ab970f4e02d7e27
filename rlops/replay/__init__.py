"""Replay memories, all on one ring buffer."""

from rlops._core.storage import DamagedFileError, NewerFormatError, StorageError
from rlops.replay.buffer import ReplayBuffer, Sequences, Transitions

__all__ = [
    "DamagedFileError",
    "NewerFormatError",
    "ReplayBuffer",
    "Sequences",
    "StorageError",
    "Transitions",
]
