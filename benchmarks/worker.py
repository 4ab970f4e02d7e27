"""One framework in a process of its own, since TensorFlow and rlax cannot share an environment."""

import ctypes
import functools
import gc
import importlib
import inspect
import os
import pickle
import re
import statistics
import subprocess
import sys
import time
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.workloads import Workload


def median_time(call: Callable[[], Any], seconds: float) -> float:
    """The median of repeated calls in µs, after one that warms the caches."""
    call()
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while (start := time.perf_counter()) < deadline or not times:
        call()
        times.append(time.perf_counter() - start)
    return 1e6 * statistics.median(times)


def peak_memory(call: Callable[[], Any]) -> float | None:
    """How far one call raises the resident memory, in MB; None off Linux."""
    if sys.platform != "linux":
        return None

    def kilobytes(field: str) -> int:
        return int(re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0])

    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # Resets the high-water mark.
    before = kilobytes("VmRSS")
    results = call()
    peak = max(kilobytes("VmHWM"), kilobytes("VmRSS"))
    del results
    return (peak - before) / 1000


class Server:
    """Holds prepared loops, by workload and contender. A contender is a library and a mode."""

    def __init__(self, module: str) -> None:
        self._framework = importlib.import_module(module)
        self._loops: dict[tuple[Workload, str], Callable[[int], Any]] = {}
        self._inputs = functools.lru_cache(1)(Workload.inputs)

    def versions(self) -> dict[str, str]:
        return self._framework.VERSIONS

    def prepare(self, workload: Workload, contender: str) -> list[np.ndarray] | None:
        """Returns the results, or None if this contender cannot run the workload."""
        library, mode = contender.split()
        function = self._framework.find(library, workload.kind)
        if function is None:
            return None
        arrays = [self._inputs(workload)[name] for name in inspect.signature(function).parameters]
        try:
            loop = self._framework.prepare(library, mode, function, arrays)
            results = [np.asarray(y) for y in loop(1)]
        except Exception as error:
            if library != "trfl":
                raise
            print(f"{contender} fails on {workload.title}: {type(error).__name__}")
            return None
        self._loops[workload, contender] = loop
        return results

    def time(self, workload: Workload, contender: str, count: int) -> float:
        """The seconds that a loop of `count` calls takes."""
        return timeit.timeit(functools.partial(self._loops[workload, contender], count), number=1)

    def memory(self, workload: Workload, contender: str) -> float | None:
        self.prepare(workload, contender)
        return peak_memory(functools.partial(self._loops.pop((workload, contender)), 1))

    def forget(self) -> None:
        self._loops.clear()


class Worker:
    """Calls what a program `serve`s in another interpreter, which ends when this process does."""

    def __init__(self, python: str, program: list[str], environment: dict[str, str]) -> None:
        self._process = subprocess.Popen(
            [python, "-m", *program],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | environment,
        )

    def ask(self, method: str, *arguments: Any) -> Any:
        assert self._process.stdin and self._process.stdout
        pickle.dump((method, arguments), self._process.stdin)
        self._process.stdin.flush()
        return pickle.load(self._process.stdout)

    def close(self) -> None:
        self._process.communicate()


def serve(server: object) -> None:
    """Answers the calls of a `Worker`."""
    # Whatever a framework prints must not land among the replies.
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    while sys.stdin.buffer.peek():  # type: ignore[attr-defined]
        method, arguments = pickle.load(sys.stdin.buffer)
        pickle.dump(getattr(server, method)(*arguments), replies)
        replies.flush()


if __name__ == "__main__":
    serve(Server(sys.argv[1]))
