"""What reading gives: transitions, and the layout that a run keeps of them."""

import dataclasses
import hashlib
import json
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray


@dataclasses.dataclass(frozen=True)
class Layout:
    """The spaces of logged steps, and the columns that they came from.

    Attributes:
        observation_space: An unbounded float32 vector, or an image of bytes.
        action_space: `Discrete(n)`, or a `Box` of exactly the logged range.
        action_values: The logged whole number or label of each discrete action; else None.
        columns: The names of each role's columns. A role with no names was turned off by the user.
    """

    observation_space: spaces.Box
    action_space: spaces.Discrete | spaces.Box
    action_values: tuple[int, ...] | tuple[str, ...] | None = None
    columns: Mapping[str, tuple[str, ...]] = dataclasses.field(default_factory=dict)

    def choices(self) -> tuple[int, ...] | tuple[str, ...]:
        """`action_values`, or for a layout made from an environment, that space's own numbers."""
        assert isinstance(self.action_space, spaces.Discrete)
        start, count = int(self.action_space.start), int(self.action_space.n)
        return self.action_values or tuple(range(start, start + count))

    def as_json(self) -> dict[str, Any]:
        """The layout in plain lists and dicts, for `json.dumps`."""
        action: dict[str, list]
        if isinstance(self.action_space, spaces.Box):
            action = dict(low=self.action_space.low.tolist(), high=self.action_space.high.tolist())
        else:
            action = dict(values=list(self.choices()))
        space = self.observation_space
        return dict(
            observation=dict(shape=list(space.shape), dtype=np.dtype(space.dtype).name),
            action=action,
            columns={role: list(names) for role, names in self.columns.items()},
        )

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Layout":
        """The layout that `as_json` wrote."""
        observed = observation_space(stored["observation"]["shape"], stored["observation"]["dtype"])
        columns = {role: tuple(names) for role, names in stored["columns"].items()}
        action = stored["action"]
        if "values" in action:
            values = tuple(action["values"])
            return cls(observed, spaces.Discrete(len(values)), values, columns)
        low, high = (np.array(action[bound], np.float32) for bound in ("low", "high"))
        return cls(observed, spaces.Box(low, high), None, columns)


def observation_space(shape: tuple[int, ...], dtype: str) -> spaces.Box:
    """The space of logged observations. A later one may lie outside the logged range."""
    if dtype == "uint8":
        return spaces.Box(0, 255, shape, np.uint8)
    return spaces.Box(-np.inf, np.inf, shape, np.float32)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class LoggedSteps:
    """N transitions. Those of one episode are adjacent and in order.

    Attributes:
        observation: `[N, F]` float32, or `[N, ...]` uint8 images.
        action: `[N]` int32, counted from 0, or `[N, D]` float32.
        reward: `[N]` float32.
        next_observation: Like `observation`. After a termination that the log follows with no
            observation, it repeats `observation`.
        terminated: `[N]` bool.
        truncated: `[N]` bool: true on the last transition of each episode that did not terminate.
        probability: `[N]` float64: the logged policy's probability or density; or None.
        layout: The spaces and the columns.
        source: What was read, such as the file's name.
        rows: How many rows the source has, not counting empty ones.
        notes: What was left out or interpreted, a line for each.
    """

    observation: NDArray
    action: NDArray
    reward: NDArray[np.float32]
    next_observation: NDArray
    terminated: NDArray[np.bool_]
    truncated: NDArray[np.bool_]
    probability: NDArray[np.float64] | None
    layout: Layout
    source: str
    rows: int
    notes: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.reward)

    def describe(self) -> str:
        """What was read, in a few lines for the user."""
        episodes = int(np.sum(self.terminated | self.truncated))
        lines = [
            f"Read {self.source}: {self.rows:,} rows, {len(self):,} steps, {episodes:,} episodes "
            f"({int(self.terminated.sum()):,} terminated)",
            *(
                f"{role}: {', '.join(names)}"
                for role, names in self.layout.columns.items()
                if names
            ),
            f"observations have shape {list(self.observation.shape[1:])}",
            self._describe_actions(),
            *self.notes,
            f"mean return: {self.reward.sum(dtype=np.float64) / episodes:.6g}",
        ]
        return "\n  ".join(lines)

    def _describe_actions(self) -> str:
        if values := self.layout.action_values:
            return f"actions are discrete, with {len(values):,} values: {listed(values)}"
        bounds = zip(self.action.min(0), self.action.max(0), strict=True)
        ranges = tuple(f"[{low:.6g}, {high:.6g}]" for low, high in bounds)
        return f"actions are continuous, in {listed(ranges)}"

    def digest(self) -> str:
        """A SHA-256 of the steps, which does not depend on how or where they were saved."""
        digest = hashlib.sha256(json.dumps(self.layout.action_values).encode())
        for field in dataclasses.fields(self):
            if isinstance(array := getattr(self, field.name), np.ndarray):
                digest.update(f"{field.name} {array.dtype.name} {array.shape}".encode())
                digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()


def listed(values: tuple[object, ...], most: int = 20) -> str:
    """The first few values, for a message."""
    return ", ".join(map(str, values[:most])) + (", …" if len(values) > most else "")
