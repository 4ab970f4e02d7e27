"""A run's history as CSV and as TensorBoard scalars."""

import csv
import io
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import tensorflow as tf

from rlops._core import storage
from rlops.agents.environments.vector import Episode
from rlops.agents.training.checkpoints import PROGRESS, TENSORBOARD, Row

# What `tf.summary.scalar` would attach; that function needs TensorBoard installed.
_SCALAR = tf.compat.v1.SummaryMetadata(plugin_data={"plugin_name": "scalars"})


class Tally:
    """The training episodes and the time since the last row of the logs."""

    def __init__(self, state: Mapping[str, list[float]] | None = None) -> None:
        self._sums = {name: list(pair) for name, pair in (state or {}).items()}
        self._steps, self.seconds = 0, 0.0

    def add(self, episodes: Iterable[Episode], steps: int, seconds: float) -> None:
        """Counts some rounds."""
        self._steps, self.seconds = self._steps + steps, self.seconds + seconds
        for episode in episodes:
            for name, value in {**episode.info, "length": episode.length}.items():
                total, count = self._sums.get(name, (0, 0))
                self._sums[name] = [total + value, count + 1]

    def take(self) -> Row:
        """The columns of a row. The count then starts again."""
        means = {f"train_{k}": total / count for k, (total, count) in sorted(self._sums.items())}
        speed = round(self._steps / self.seconds, 1)
        self._sums, self._steps, self.seconds = {}, 0, 0.0
        return {"steps_per_second": speed, **means}

    def state(self) -> dict[str, list[float]]:
        """For a checkpoint. The time is left out, since it would not repeat."""
        return dict(self._sums)


class Logs:
    """Mirrors the history that checkpoints hold, so a resumed run has no step twice or missing."""

    def __init__(self, directory: Path) -> None:
        self._csv, events = directory / PROGRESS, directory / TENSORBOARD
        for stale in events.glob("events.out.tfevents.*.rlops"):
            stale.unlink()
        self._writer = tf.summary.create_file_writer(str(events), filename_suffix=".rlops")
        self._columns: list[str] = []
        self._last: Row = {}
        self._rows_written = 0

    def write(self, history: Sequence[Row]) -> None:
        """Brings both logs up to `history`. Only its last row may have gained a column since."""
        new = history[self._rows_written :]
        written = history[self._rows_written - 1] if self._rows_written else {}
        gained = {name: x for name, x in written.items() if name not in self._last}
        columns = list(dict.fromkeys([*self._columns, *gained, *(k for row in new for k in row)]))
        # With many rows, writing them all each time would outlast the training.
        appends = bool(self._columns) and columns == self._columns and not gained
        table = csv.DictWriter(text := io.StringIO(), columns)
        if not appends:
            table.writeheader()
        table.writerows(new if appends else history)
        with self._csv.open("ab") if appends else storage.atomic_file(self._csv) as file:
            file.write(text.getvalue().encode())

        with self._writer.as_default():
            for row in [gained | {"step": self._last.get("step")}, *new]:
                for name, value in row.items():
                    if name != "step" and value is not None:
                        tf.summary.write(name, float(value), row["step"], metadata=_SCALAR)
        self._writer.flush()
        self._columns, self._last = columns, history[-1] if history else {}
        self._rows_written = len(history)

    def close(self) -> None:
        """Closes the TensorBoard file."""
        self._writer.close()
