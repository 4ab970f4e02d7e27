"""Replay memories, all on one ring buffer."""

from rlops._core.storage import DamagedFileError, NewerFormatError, StorageError
from rlops.replay.batches import Sequences, Transitions
from rlops.replay.buffer import ReplayBuffer
from rlops.replay.experience import ExperienceReplay
from rlops.replay.q_value_buffer import QValueBuffer

__all__ = [
    "DamagedFileError",
    "ExperienceReplay",
    "NewerFormatError",
    "QValueBuffer",
    "ReplayBuffer",
    "Sequences",
    "StorageError",
    "Transitions",
]
