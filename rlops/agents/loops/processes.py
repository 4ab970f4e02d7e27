"""Copies of a slow environment, each in a process of Gymnasium's `AsyncVectorEnv`."""

import contextlib
import functools
import multiprocessing.connection
import multiprocessing.util
import os
import signal
import traceback
from collections.abc import Callable, Iterator, Mapping
from typing import TypeAlias

import gymnasium as gym
import numpy as np
import tensorflow as tf
from gymnasium import spaces

from rlops.agents.errors import RunError
from rlops.agents.loops.copies import Actions, Copies, Description, Outcomes

_Arrays: TypeAlias = tuple[np.ndarray, ...]


class ProcessCopies:
    """As `Copies`, but they step at the same time.

    Gymnasium's own resets are off. Those spend a step or hide the final observation, and take no
    seed, so an episode could not be played again from a checkpoint.
    """

    def __init__(self, make: Callable[[], gym.Env], count: int, action_masks: bool) -> None:
        self._count = count
        try:
            self._vector = gym.vector.AsyncVectorEnv(
                [functools.partial(_Worker, make, action_masks, os.getpid())] * count,
                copy=False,
                autoreset_mode=gym.vector.AutoresetMode.DISABLED,
            )
        except (EOFError, ConnectionError) as error:
            raise RunError(
                "A process of parallel_envs died as it started; its own error is above. Where "
                'Python does not fork, call train under `if __name__ == "__main__":`.'
            ) from error
        # If `close` is never called, Python's exit would wait for them to obey SIGTERM.
        for process in self._vector.processes:
            multiprocessing.util.Finalize(self, process.kill, exitpriority=0)
        with self._watching():
            self.description: Description = self._vector.get_attr("description")[0]
        self.observation = self.description.zeros(count)
        self.arrays: list[np.ndarray] = tf.nest.flatten(self.observation)

    def reset(self, seeds: Mapping[int, int]) -> None:
        """Starts an episode in each copy that has a seed."""
        listed = [seeds.get(i) for i in range(self._count)]
        options = {"reset_mask": np.array([seed is not None for seed in listed])}
        with self._watching():
            arrays, info = self._vector.reset(seed=listed, options=options)
        self._observe(arrays, info)

    def step(self, actions: Actions) -> Outcomes:
        """One step of each copy that has an action."""
        with self._watching():
            arrays, rewards, terminated, truncated, info = self._vector.step(actions)
        self._observe(arrays, info)
        return list(zip(rewards.tolist(), terminated.tolist(), truncated.tolist(), strict=True))

    def close(self) -> None:
        """Closes every copy, and ends its process."""
        with contextlib.suppress(RunError), self._watching():
            self._vector.close()

    def _observe(self, arrays: _Arrays, info: Mapping[str, np.ndarray]) -> None:
        if "failure" in info:
            i = int(info["_failure"].argmax())
            cause = RuntimeError(f"In the process of environment {i}:\n{info['traceback'][i]}")
            raise RunError(info["failure"][i]) from cause
        for own, shared in zip(self.arrays, arrays, strict=True):
            own[...] = shared

    @contextlib.contextmanager
    def _watching(self) -> Iterator[None]:
        """Ends all the processes if a call is cut short: a later one would wait for ever."""
        processes = self._vector.processes
        try:
            yield
        except BaseException as error:
            lost = isinstance(error, EOFError | ConnectionError)
            ended = multiprocessing.connection.wait([p.sentinel for p in processes], 5 * lost)
            for process in processes:
                if process.sentinel not in ended:
                    process.kill()
                process.join()
            self._vector.closed = True
            for i, process in enumerate(processes):
                if lost and process.sentinel in ended:
                    raise RunError(
                        f"The process of environment {i} died {_cause(process.exitcode or 0)}. "
                        "--resume goes on from the last checkpoint."
                    ) from error
            raise


def _cause(exit_code: int) -> str:
    if exit_code >= 0:
        return f"with exit status {exit_code}"
    reason = ", as when memory runs out" if exit_code == -signal.SIGKILL else ""
    return f"of signal {-exit_code} ({signal.strsignal(-exit_code)}){reason}"


class _Worker(gym.Env):
    """One copy. It sends only the arrays that agents store: any `info` might not pickle."""

    def __init__(self, make: Callable[[], gym.Env], action_masks: bool, trainer: int) -> None:
        if os.getpid() != trainer:  # Gymnasium makes one there too, to see its spaces.
            # Ctrl-C goes to a whole group, and a scheduler's SIGTERM to a whole job. The trainer
            # needs this process to finish its round. SIG_IGN would pass on to a simulator's.
            os.setpgrp()
            signal.signal(signal.SIGTERM, lambda *_: None)
        self._copy = Copies(make, 1, action_masks)
        self.description = self._copy.description
        self.action_space = self.description.action_space
        # Only their shapes and types matter.
        self.observation_space = spaces.Tuple(
            spaces.Box(0, 1, x.shape[1:], x.dtype.type) for x in self._copy.arrays
        )

    def reset(
        self, *, seed: int | None = None, options: dict[str, object] | None = None
    ) -> tuple[_Arrays, dict[str, str]]:
        assert seed is not None
        with _caught() as info:
            self._copy.reset({0: seed})
        return self._arrays(), info

    def step(
        self, action: np.ndarray | int | None
    ) -> tuple[_Arrays, float, bool, bool, dict[str, str]]:
        outcome = 0.0, False, False
        with _caught() as info:
            (outcome,) = self._copy.step([action])
        return self._arrays(), *outcome, info

    def close(self) -> None:
        self._copy.close()

    def _arrays(self) -> _Arrays:
        return tuple(array[0] for array in self._copy.arrays)


@contextlib.contextmanager
def _caught() -> Iterator[dict[str, str]]:
    """Puts an error into an `info` as text. Gymnasium would hang on one that does not pickle."""
    info: dict[str, str] = {}
    try:
        yield info
    except Exception as error:  # The environment's own code runs here, and may raise anything.
        text = " ".join(f"The environment raised {type(error).__name__}: {error}".split())
        info["failure"] = str(error) if isinstance(error, RunError) else text
        info["traceback"] = traceback.format_exc()
