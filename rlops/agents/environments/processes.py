"""Copies of a slow environment, each in a process of its own.

Gymnasium's `AsyncVectorEnv` does not serve: it opens one copy more, cannot step only some, hangs
on an error or an `info` that does not pickle, and leaves a hung process behind.
"""

import contextlib
import multiprocessing
import multiprocessing.util
import os
import signal
import threading
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from multiprocessing.connection import Connection
from typing import NamedTuple

import gymnasium as gym
import numpy as np
import tensorflow as tf
from gymnasium.vector.utils import CloudpickleWrapper

from rlops.agents.environments.serial import NO_OUTCOME, Actions, Description, Outcomes, SerialEnvs
from rlops.agents.errors import RunError

_SECONDS_TO_CLOSE = 10


class _Failure(NamedTuple):
    message: str
    traceback: str


class ProcessEnvs:
    """As `SerialEnvs`, but they step at the same time."""

    def __init__(
        self, make: Callable[[], gym.Env], seeds: Sequence[int], action_masks: bool
    ) -> None:
        self._pipes: list[Connection] = []
        self._processes: list[multiprocessing.Process] = []
        # It also runs as Python exits, which would otherwise wait for the processes.
        self.close = multiprocessing.util.Finalize(
            self, _end, (self._pipes, self._processes), exitpriority=0
        )
        try:
            for seed in seeds:
                ours, theirs = multiprocessing.Pipe()
                arguments = theirs, CloudpickleWrapper(make), seed, action_masks
                process = multiprocessing.Process(target=_work, args=arguments)
                process.start()
                theirs.close()
                self._pipes.append(ours)
                self._processes.append(process)
            advice = ' Where Python does not fork, call train under `if __name__ == "__main__":`.'
            descriptions = [self._receive(i, advice) for i in range(len(seeds))]
        except BaseException:
            self.close()
            raise
        self.description = Description(*descriptions[0])
        self.observation = self.description.zeros(len(seeds))
        self.arrays: list[np.ndarray] = tf.nest.flatten(self.observation)

    def reset(self, seeds: Mapping[int, int]) -> None:
        """Starts an episode in each copy that has a seed."""
        self._call("reset", {i: {0: seed} for i, seed in seeds.items()})

    def step(self, actions: Actions) -> Outcomes:
        """One step of each copy that has an action."""
        found = self._call("step", {i: [x] for i, x in enumerate(actions) if x is not None})
        return [found[i][0] if i in found else NO_OUTCOME for i in range(len(actions))]

    def _call(self, method: str, arguments: Mapping[int, object]) -> dict[int, Outcomes]:
        for i, argument in arguments.items():
            with contextlib.suppress(ConnectionError):  # Receiving says why the process is gone.
                self._pipes[i].send((method, argument))
        results = {}
        for i in arguments:
            results[i], arrays = self._receive(i, " --resume goes on from the last checkpoint.")
            for batch, row in zip(self.arrays, arrays, strict=True):
                batch[i] = row[0]
        return results

    def _receive(self, i: int, advice: str) -> tuple:
        try:
            reply = self._pipes[i].recv()
        except (EOFError, ConnectionError) as error:
            self._processes[i].join(_SECONDS_TO_CLOSE)
            cause = _cause(self._processes[i].exitcode or 0)
            raise RunError(f"The process of environment {i} died {cause}.{advice}") from error
        if isinstance(reply, _Failure):
            where = RuntimeError(f"In the process of environment {i}:\n{reply.traceback}")
            raise RunError(reply.message) from where
        return reply


def _end(pipes: list[Connection], processes: list[multiprocessing.Process]) -> None:
    """Asks each process to close its environment, and kills those that do not."""
    for pipe in pipes:
        with contextlib.suppress(ConnectionError):
            pipe.send(("close", None))
    deadline = time.monotonic() + _SECONDS_TO_CLOSE
    for process in processes:
        process.join(max(deadline - time.monotonic(), 0))
        if process.pid and process.is_alive():
            with contextlib.suppress(ProcessLookupError):  # It may have no group of its own yet.
                os.killpg(process.pid, signal.SIGKILL)
            process.kill()
            process.join()


def _cause(exit_code: int) -> str:
    if exit_code >= 0:
        return f"with exit status {exit_code}"
    reason = ", as when memory runs out" if exit_code == -signal.SIGKILL else ""
    return f"of signal {-exit_code} ({signal.strsignal(-exit_code)}){reason}"


def _work(pipe: Connection, make: Callable[[], gym.Env], seed: int, action_masks: bool) -> None:
    # Ctrl-C goes to a whole group, and a scheduler's SIGTERM to a whole job. The trainer needs this
    # process to finish its round. SIG_IGN would pass on to a simulator's own processes.
    os.setpgrp()
    signal.signal(signal.SIGTERM, lambda *_: None)
    threading.Thread(target=_end_with_the_trainer, daemon=True).start()
    try:
        with contextlib.closing(SerialEnvs(make, [seed], action_masks)) as env:
            pipe.send(env.description)
            while (request := pipe.recv())[0] != "close":
                pipe.send((getattr(env, request[0])(request[1]), env.arrays))
    except Exception as error:  # The environment's own code runs here, and may raise anything.
        text = " ".join(f"The environment raised {type(error).__name__}: {error}".split())
        message = str(error) if isinstance(error, RunError) else text
        pipe.send(_Failure(message, traceback.format_exc()))


def _end_with_the_trainer() -> None:
    trainer = multiprocessing.parent_process()
    assert trainer is not None
    trainer.join()
    os.killpg(os.getpid(), signal.SIGKILL)
