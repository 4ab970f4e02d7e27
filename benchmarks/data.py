"""Times the reading of logged steps and their insertion into replay, at two sizes.

Run `python -m benchmarks.data`. Memory is read from /proc, so it needs Linux. It fails if ten times
the rows cost more than 13 times the time or memory, or if a million rows take over 2 s to insert.
"""

import functools
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv, parquet

from benchmarks.replay import growth_of_peak, in_a_new_process
from rlops.agents.data import read_data
from rlops.replay import ReplayBuffer

SIZES, FEATURES, EPISODE = (100_000, 1_000_000), 8, 200
WRITERS = {".csv": csv.write_csv, ".parquet": parquet.write_table}
MOST_GROWTH, MOST_INSERT_SECONDS = 13, 2.0


def log(rows: int) -> dict[str, np.ndarray]:
    """Episodes that all terminate, so that each row is a step."""
    rng = np.random.default_rng(0)
    episode, step = np.divmod(np.arange(rows), EPISODE)
    names = [*(f"obs_{index}" for index in range(FEATURES)), "action", "reward"]
    numbers = {name: rng.normal(size=rows).round(6) for name in names}
    return dict(episode=episode, step=step, **numbers, terminated=step == EPISODE - 1)


def measure_reading(warm_up: Path, paths: list[Path]) -> list[tuple[float, int]]:
    """For each file, from the smallest up: seconds, and the bytes added to the peak."""
    read_data(warm_up)
    figures = []
    for path in paths:
        start = time.perf_counter()
        peak = growth_of_peak(functools.partial(read_data, path))
        figures.append((time.perf_counter() - start, peak))
        pa.default_memory_pool().release_unused()
    return figures


def reading(suffix: str) -> bool:
    with tempfile.TemporaryDirectory() as directory:
        paths = {rows: Path(directory, f"{rows}{suffix}") for rows in (EPISODE, *SIZES)}
        for rows, path in paths.items():
            WRITERS[suffix](pa.table(log(rows)), path)
        warm_up, *timed = paths.values()
        small, large = in_a_new_process(functools.partial(measure_reading, warm_up, timed))
    growth = np.divide(large, small)
    cells = " | ".join(f"{seconds:.2f} s, {peak / 1e6:.0f} MB" for seconds, peak in (small, large))
    print(f"| Read {suffix} | {cells} | {growth[0]:.1f}×, {growth[1]:.1f}× |")
    return bool(growth.max() <= MOST_GROWTH)


def inserting(title: str, priority_exponent: float) -> bool:
    seconds = []
    for rows in SIZES:
        steps = read_data(log(rows))
        buffer = ReplayBuffer(rows, priority_exponent=priority_exponent)
        fields = steps.observation, steps.action, steps.reward, steps.next_observation
        start = time.perf_counter()
        buffer.extend(*fields, steps.terminated, steps.truncated)
        seconds.append(time.perf_counter() - start)
        assert len(buffer) == rows
    print(f"| {title} | {seconds[0]:.3f} s | {seconds[1]:.3f} s | {seconds[1] / seconds[0]:.1f}× |")
    return seconds[1] <= MOST_INSERT_SECONDS


def main() -> int:
    print(f"| {FEATURES} observation columns | 10⁵ rows | 10⁶ rows | Growth |\n|---|--:|--:|--:|")
    passed = [reading(suffix) for suffix in WRITERS]
    passed += [inserting("`extend`", 0.0), inserting("`extend`, prioritised", 0.6)]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
