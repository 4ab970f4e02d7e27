"""Replay memories, all on one ring buffer."""

from rlops._core.storage import DamagedFileError, NewerFormatError, StorageError
from rlops.replay.batches import Sequences, Transitions
from rlops.replay.buffer import ReplayBuffer
from rlops.replay.experience import ExperienceReplay
from rlops.replay.hindsight import HindsightReplayBuffer
from rlops.replay.q_value_buffer import QValueBuffer
from rlops.replay.rate_limit import BufferClosedError, RateLimit
from rlops.replay.remote import RemoteReplayBuffer
from rlops.replay.tensor_buffer import TensorReplayBuffer

__all__ = [
    "BufferClosedError",
    "DamagedFileError",
    "ExperienceReplay",
    "HindsightReplayBuffer",
    "NewerFormatError",
    "QValueBuffer",
    "RateLimit",
    "RemoteReplayBuffer",
    "ReplayBuffer",
    "Sequences",
    "StorageError",
    "TensorReplayBuffer",
    "Transitions",
]
