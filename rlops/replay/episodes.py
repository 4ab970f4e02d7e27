"""A table that knows where each row's episode begins and ends."""

from collections.abc import Callable, Mapping

import numpy as np

from rlops._core.storage import Metadata
from rlops.replay.frames import FrameStack
from rlops.replay.restoring import SavedArray
from rlops.replay.ring import Ring
from rlops.replay.table import Table


class EpisodeTable(Table):
    """Notes an episode's bounds in all its rows when it ends, at a flag or at a cut."""

    def __init__(self, ring: Ring, reward_dtype: np.dtype, frame_stack: FrameStack | None) -> None:
        super().__init__(ring, reward_dtype, frame_stack)
        # Steps since the episode's first row, and until its last.
        self._distances = np.zeros((ring.capacity, 2), np.min_scalar_type(ring.rows_per_env))
        self._open_since = np.arange(ring.num_envs)

    @property
    def nbytes(self) -> int:
        return super().nbytes + self._distances.nbytes

    def write(self, key: int, row: Mapping[str, np.ndarray], may_cut: bool) -> None:
        super().write(key, row, may_cut)
        if row["terminated"] or row["truncated"]:
            self._close(key)

    def write_many(self, keys: np.ndarray, rows: Mapping[str, np.ndarray], may_cut: bool) -> None:
        super().write_many(keys, rows, may_cut)
        self._close_ended(keys)

    def plan_run(
        self, keys: np.ndarray, rows: Mapping[str, np.ndarray], may_cut: bool
    ) -> Callable[[], None]:
        write_rows = super().plan_run(keys, rows, may_cut)

        def write() -> None:
            write_rows()
            self._close_all(keys.item(0) % self.ring.num_envs)

        return write

    def end_episodes(self, env: int | None = None) -> None:
        super().end_episodes(env)
        self._close_ended(self.ring.newest_keys(1))

    def restore(self, arrays: Mapping[str, SavedArray], metadata: Metadata) -> None:
        super().restore(arrays, metadata)
        for env in range(self.ring.num_envs if self.structures else 0):
            self._close_all(env)

    def episode_bounds(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The oldest and the newest stored key of each row's episode."""
        ring, next_keys = self.ring, self.ring.next_keys_of(keys)
        since, until = self._distances[keys % ring.capacity].T.astype(np.int64) * ring.num_envs
        open_since = self._open_since[keys % ring.num_envs]
        is_open = keys >= open_since
        first = np.maximum(np.where(is_open, open_since, keys - since), next_keys - ring.capacity)
        return first, np.where(is_open, next_keys - ring.num_envs, keys + until)

    def _cut_after(self, key: int) -> None:
        self._close(key)
        super()._cut_after(key)

    def _close_ended(self, keys: np.ndarray) -> None:
        if len(keys):
            for key in keys[self.stops_after(keys)].tolist():
                self._close(key)

    def _close_all(self, env: int) -> None:
        """As `_close`, for every episode of `env` that has ended."""
        ring = self.ring
        keys = self._open_keys(env, ring.next_key(env) - ring.num_envs)
        ends = np.flatnonzero(self.stops_after(keys))
        if len(ends):
            steps, lengths = np.arange(ends[-1] + 1), np.diff(ends, prepend=-1)
            until = np.repeat(ends, lengths) - steps
            since = np.repeat(lengths, lengths) - 1 - until
            self._distances[keys[steps] % ring.capacity] = np.stack([since, until], axis=1)
            self._open_since[env] = keys[ends[-1]] + ring.num_envs

    def _open_keys(self, env: int, last: int) -> np.ndarray:
        """The stored keys of `env`, up to `last`, whose episodes have not been closed."""
        oldest = self.ring.next_key(env) - self.ring.capacity
        return np.arange(max(self._open_since[env], oldest), last + 1, self.ring.num_envs)

    def _close(self, last: int) -> None:
        ring, env = self.ring, last % self.ring.num_envs
        if last < self._open_since[env]:
            return
        slots = self._open_keys(env, last) % ring.capacity
        steps = np.arange(len(slots))
        self._distances[slots, 0], self._distances[slots, 1] = steps, steps[::-1]
        self._open_since[env] = last + ring.num_envs
