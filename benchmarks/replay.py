"""Measures a replay buffer's memory against its raw bytes, and its insertion at two sizes.

Run `python -m benchmarks.replay`. It reads the resident memory from /proc, so it needs Linux, and
it fails if a ratio is above 1.2.
"""

import concurrent.futures
import multiprocessing
import os
import statistics
import sys
import time
from pathlib import Path

import numpy as np

from rlops.replay import ReplayBuffer

CAPACITY = 1_000_000
LIMIT = 1.2
OBSERVATIONS = {"float32 [4]": np.ones(4, np.float32), "uint8 [16, 16]": np.ones((16, 16), "u1")}
EXPONENTS = {"uniform": 0.0, "prioritised": 0.6}
ACTION = np.int32(1)
ROUNDS, INSERTIONS = 41, 1024


def resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def insert(buffer: ReplayBuffer, observation: np.ndarray, count: int) -> ReplayBuffer:
    for _ in range(count):
        buffer.add(observation, ACTION, 1.0, observation, False)
    return buffer


def seconds_an_insertion(buffer: ReplayBuffer, observation: np.ndarray) -> float:
    start = time.process_time()
    insert(buffer, observation, INSERTIONS)
    return (time.process_time() - start) / INSERTIONS


def measure(observation: np.ndarray, exponent: float) -> tuple[int, int, float, float, float]:
    """Raw and resident bytes; seconds at a tenth of the size and at all of it; their ratio."""
    small = ReplayBuffer(CAPACITY // 10, priority_exponent=exponent)
    insert(small, observation, small.capacity).sample(256, n_step=3)
    before = resident_bytes()
    large = ReplayBuffer(CAPACITY, priority_exponent=exponent)
    insert(large, observation, large.capacity).sample(256, n_step=3)
    used = resident_bytes() - before
    # Two observations, an action, a float32 reward and two flags.
    raw = CAPACITY * (2 * observation.nbytes + ACTION.nbytes + 4 + 2)
    # Both are full, and take turns so that they meet the same load on the machine.
    rounds = [[seconds_an_insertion(b, observation) for b in (small, large)] for _ in range(ROUNDS)]
    at_small, at_large = np.median(rounds, axis=0)
    return raw, used, at_small, at_large, statistics.median(b / a for a, b in rounds)


def main() -> int:
    print(
        "| Observation | Sampling | Raw MB | Resident MB | Ratio | µs at 10⁵ | µs at 10⁶ | Ratio |"
    )
    print("|---|---|---|---|---|---|---|---|")
    worst, spawn = 0.0, multiprocessing.get_context("spawn")
    for kind, observation in OBSERVATIONS.items():
        for sampling, exponent in EXPONENTS.items():
            # A new process each, so that no case reuses the pages that another one freed.
            with concurrent.futures.ProcessPoolExecutor(1, spawn) as pool:
                raw, used, small, large, ratio = pool.submit(
                    measure, observation, exponent
                ).result()
            print(
                f"| {kind} | {sampling} | {raw / 1e6:.0f} | {used / 1e6:.1f} | {used / raw:.2f} "
                f"| {small * 1e6:.1f} | {large * 1e6:.1f} | {ratio:.2f} |",
                flush=True,
            )
            worst = max(worst, used / raw, ratio)
    return int(worst > LIMIT)


if __name__ == "__main__":
    sys.exit(main())
