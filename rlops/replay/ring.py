"""Named columns in a ring, with one write head an environment."""

from collections.abc import Mapping

import numpy as np


class Ring:
    """Keeps each environment's newest rows, in the types of the first row written.

    Environment `e`'s row number `t` has the key `t * num_envs + e` for ever, and lives in slot
    `key % capacity` until it is overwritten. The row after it has the key `key + num_envs`.
    """

    def __init__(self, rows_per_env: int, num_envs: int) -> None:
        self.rows_per_env = rows_per_env
        self.num_envs = num_envs
        self.capacity = rows_per_env * num_envs
        self.written = np.zeros(num_envs, np.int64)
        self.columns: dict[str, np.ndarray] = {}

    @property
    def sizes(self) -> np.ndarray:
        """`[num_envs]` rows held."""
        return np.minimum(self.written, self.rows_per_env)

    @property
    def slots_used(self) -> int:
        """No slot from this one on has been written."""
        return int(self.sizes.max()) * self.num_envs

    def append(self, envs: np.ndarray, rows: Mapping[str, np.ndarray]) -> np.ndarray:
        """Writes one row for each of the distinct `envs`, and returns their slots."""
        if not self.columns:
            for name, value in rows.items():
                if value.dtype.kind not in "biuf":
                    raise ValueError(
                        f"{name} must be an array of numbers; got type {value.dtype}. Flatten a "
                        "nested observation, or store its parts as extras."
                    )
            self.columns = {name: self._allocate(value) for name, value in rows.items()}
        if rows.keys() != self.columns.keys():
            raise ValueError(
                f"every transition must have the fields {sorted(self.columns)}; got {sorted(rows)}."
            )
        # Check everything first, so that a refused row leaves nothing half written.
        for name, value in rows.items():
            _check_fits(name, value, self.columns[name])
        slots = (self.written[envs] * self.num_envs + envs) % self.capacity
        for name, value in rows.items():
            self.columns[name][slots] = value
        self.written[envs] += 1
        return slots

    def restore(self, written: np.ndarray, columns: Mapping[str, np.ndarray]) -> None:
        """Takes over the first `slots_used` slots of another ring of this size."""
        self.written = np.array(written, np.int64).reshape(self.num_envs)
        for name, stored in columns.items():
            if len(stored) != self.slots_used:
                raise ValueError(f"{name} has {len(stored)} rows in place of {self.slots_used}")
            if len(stored) == self.capacity and stored.flags.writeable:
                self.columns[name] = stored  # A copy would double the peak memory of a load.
            else:
                self.columns[name] = self._allocate(stored)
                self.columns[name][: len(stored)] = stored

    def gather(self, name: str, keys: np.ndarray) -> np.ndarray:
        """A copy of a column's rows."""
        return self.columns[name].take(keys % self.capacity, axis=0)

    def scatter(self, name: str, keys: np.ndarray, rows: np.ndarray) -> None:
        """Overwrites a column's rows."""
        self.columns[name][keys % self.capacity] = rows

    def holds(self, keys: np.ndarray) -> np.ndarray:
        """Whether each row has been written, and not yet overwritten."""
        age = self.written[keys % self.num_envs] - keys // self.num_envs
        return (keys >= 0) & (age > 0) & (age <= self.rows_per_env)

    def keys_at(self, ranks: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """Keys by rank in a list of each environment's oldest `counts[e]` rows, in turn."""
        ends = counts.cumsum()
        envs = ends.searchsorted(ranks, side="right")
        rows = (self.written - self.sizes - (ends - counts))[envs] + ranks
        return rows * self.num_envs + envs

    def keys_in(self, slots: np.ndarray) -> np.ndarray:
        """The keys of the rows that are now in these written slots."""
        envs = slots % self.num_envs
        newest = (self.written[envs] - 1) * self.num_envs + envs
        return newest - (newest - slots) % self.capacity

    def newest_keys(self, count: int) -> np.ndarray:
        """The keys of each environment's newest rows, up to `count` of them."""
        rows = self.written - np.arange(1, count + 1)[:, None]
        keys = (rows * self.num_envs + np.arange(self.num_envs)).ravel()
        return keys[self.holds(keys)]

    def _allocate(self, rows: np.ndarray) -> np.ndarray:
        return np.zeros((self.capacity, *rows.shape[1:]), rows.dtype)


def _check_fits(name: str, rows: np.ndarray, column: np.ndarray) -> None:
    if rows.shape[1:] != column.shape[1:]:
        raise ValueError(
            f"{name} must have shape {list(column.shape[1:])} in each transition, as in the first "
            f"one stored; got {list(rows.shape[1:])}."
        )
    if rows.dtype == column.dtype or (column.dtype.kind == "f" and rows.dtype.kind in "biuf"):
        return
    with np.errstate(invalid="ignore"):
        exact = rows.dtype.kind in "biuf" and np.array_equal(rows.astype(column.dtype), rows)
    if not exact:
        raise ValueError(
            f"{name} is stored as {column.dtype}, the type of the first one added, which cannot "
            f"hold these {rows.dtype} values. Give the first one the type that all of them need."
        )
