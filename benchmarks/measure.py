"""Checks that contenders agree, and then times them in interleaved rounds."""

import functools
import math
import sys
from collections.abc import Sequence

import numpy as np

from benchmarks.worker import Worker
from benchmarks.workloads import Workload
from tools import peers

#: Each round's µs a call, by contender.
Times = dict[str, list[float]]

# Starting a loop takes about 0.4 ms, which is counted, and is at most 2% of this.
_SECONDS_A_LOOP = 0.02
# A contender that has had this long stops after its second round.
_SECONDS_IN_ALL = 0.8

# Allocators that keep freed memory would hide a call's peak, so it is measured in a process where
# they return it. oneDNN is off there because it brings such an allocator.
_UNCACHED_MEMORY = {"TF_ENABLE_ONEDNN_OPTS": "0", "MALLOC_MMAP_THRESHOLD_": "16384"}


@functools.cache
def worker(in_jax: bool, for_memory: bool) -> Worker:
    environment = _UNCACHED_MEMORY if for_memory else {}
    if in_jax:
        return Worker(
            peers.python("rlax"),
            ["benchmarks.worker", "benchmarks.jax_contenders"],
            environment,
        )
    return Worker(
        sys.executable, ["benchmarks.worker", "benchmarks.tensorflow_contenders"], environment
    )


def _worker_of(contender: str) -> Worker:
    return worker(contender.startswith("rlax"), False)


def _prepare(workload: Workload, contenders: Sequence[str]) -> list[str]:
    """The contenders that can run `workload`. Their results must match the first one's."""
    able: list[str] = []
    expected: list[np.ndarray] = []
    for contender in contenders:
        results = _worker_of(contender).ask("prepare", workload, contender)
        if results is None:
            continue
        able.append(contender)
        # TensorFlow's own sampler draws other numbers from the same seed under XLA.
        if (workload.kind, contender) == ("squashed", "hand XLA"):
            continue
        expected = expected or results
        pairs = zip(results, expected, strict=True)
        if not all(np.allclose(result, wanted, 1e-4, 1e-4) for result, wanted in pairs):
            raise ValueError(f"{workload.title}: {contender} disagrees with {able[0]}.")
    return able


def measure(workload: Workload, contenders: Sequence[str], rounds: int) -> Times:
    """Times a loop of calls for each contender in turn. Every other round's is twice as long."""

    def seconds(contender: str, count: int) -> float:
        return _worker_of(contender).ask("time", workload, contender, count)

    times: Times = {contender: [] for contender in _prepare(workload, contenders)}
    counts, spent = dict.fromkeys(times, 1), dict.fromkeys(times, 0.0)
    for contender in times:
        while (took := seconds(contender, counts[contender])) < _SECONDS_A_LOOP:
            counts[contender] = math.ceil(counts[contender] * 1.2 * _SECONDS_A_LOOP / took)
        # XLA takes fresh pages once a loop, which for large buffers costs as much as several calls.
        while contender.endswith("XLA") and took < _SECONDS_IN_ALL:
            doubled = seconds(contender, 2 * counts[contender])
            if doubled > 1.8 * took:
                break
            counts[contender], took = 2 * counts[contender], doubled
        times[contender].append(1e6 * took / counts[contender])
    for turn in range(1, rounds):
        for contender in times:
            if turn < 2 or spent[contender] < _SECONDS_IN_ALL:
                count = counts[contender] * (1 + turn % 2)
                spent[contender] += (took := seconds(contender, count))
                times[contender].append(1e6 * took / count)
    for process in {_worker_of(contender) for contender in contenders}:
        process.ask("forget")
    return times


def is_linear(rounds: Sequence[float]) -> bool:
    """Whether twice the calls took about twice as long. Hoisted work would take no longer."""
    return min(rounds[1::2]) > 0.6 * min(rounds[::2])
