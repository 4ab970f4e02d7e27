"""Drives an agent's loop: evaluates, checkpoints and logs on the way, and saves on Ctrl-C."""

import contextlib
import logging
import math
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeAlias, cast

import numpy as np
import tensorflow as tf
import tqdm

from rlops.agents.data import LoggedSteps
from rlops.agents.environments.evaluation import Evaluation
from rlops.agents.errors import RunError
from rlops.agents.loops.base import Metrics, require_finite
from rlops.agents.settings import OffPolicySettings
from rlops.agents.state import require_unchanged, unsaved_state
from rlops.agents.training import checkpoints
from rlops.agents.training.checkpoints import Checkpoint, Row, RunDirectory, TrainerState
from rlops.agents.training.logs import Logs, Tally
from rlops.agents.training.run import Run
from rlops.agents.training.workers import Workers

#: Called with the run and its newest row after each evaluation. A true result stops the run.
Callback: TypeAlias = Callable[[Run, Row], object]

# Streams of random numbers under one seed, so that no episode is both trained and judged on.
_TRAINING, _EVALUATION, FINAL_EVALUATION = 1, 2, 3
NO_EVALUATION = Evaluation(*np.zeros((3, 0)))

_log = logging.getLogger(__name__)


class Trainer:
    """All that changes during a run. A checkpoint holds it whole, so resuming changes nothing."""

    def __init__(
        self,
        run: Run,
        files: RunDirectory,
        workers: Workers,
        stack: contextlib.ExitStack,
        data: LoggedSteps | None,
        ray_address: str | None = None,
    ) -> None:
        self.run, self._files, self._workers, self._stack = run, files, workers, stack
        self.seconds = 0.0
        settings = run.agent.settings
        self.stride = settings.unroll * settings.num_envs * workers.count
        if run.env_maker is None:
            self.stride = cast(OffPolicySettings, settings).updates
        #: Whether the directory holds another run, which stays until this one has a checkpoint.
        self.replaces_run = False
        self._rng = np.random.default_rng(seed := [run.config.seed, _TRAINING, workers.index])
        self._actors = None
        if run.config.actors:
            from rlops.agents.training.actors import open_actors  # Ray is an extra.

            self._actors = open_actors(run, ray_address, self._rng, stack)
        self._envs, self._loop = run._open_loop(seed, self._rng, stack, data, self._actors)
        self._tally, self._saved_at = Tally(), -1
        self._unsaved = unsaved_state(run.agent)
        self._logs: Logs | None = None
        self._best_step: int | None = None
        self._best_variables: Mapping[str, np.ndarray] = {}

    def save(self) -> None:
        """Writes a checkpoint, and brings the logs up to it."""
        checkpoint = self.checkpoint()
        require_finite({k: x for k, x in checkpoint.arrays["agent"].items() if x.dtype.kind == "f"})
        require_unchanged(self.run.agent, self._unsaved)
        self._files.save(checkpoint, replace_run=self.replaces_run)
        self.replaces_run, self._saved_at = False, self.run.step
        self._write_logs()

    def checkpoint(self) -> Checkpoint:
        """The run as it is now."""
        run = self.run
        steps, returns = np.reshape(run.episodes, (-1, 2)).T
        arrays = {
            "agent": self._variables(),
            "best": self._best_variables,
            "envs": self._envs.state() if self._envs else {},
            "loop": self._loop.state(),
            "episodes": {"step": steps.astype(np.int64), "return": returns},
        }
        state: TrainerState = {
            "history": run.history,
            "seconds": self.seconds,
            "rng": dict(self._rng.bit_generator.state),
            "native_ops": sorted(run.agent.native_ops),
            "best_step": self._best_step,
            "unlogged": self._tally.state(),
        }
        return Checkpoint(run.config, run.step, arrays, state)

    def load(self, checkpoint: Checkpoint) -> None:
        """Goes back to where `save` was called. The run must be there already."""
        self.seconds = checkpoint.state["seconds"]
        self._best_step = checkpoint.state["best_step"]
        self._best_variables = checkpoint.arrays.get("best", {})
        self._rng.bit_generator.state = dict(checkpoint.state["rng"])
        self._tally = Tally(checkpoint.state.get("unlogged"))
        episodes_continue = not self._envs or self._envs.load_state(
            checkpoint.arrays.get("envs", {})
        )
        if not episodes_continue and self._actors is None:
            _log.warning("The environment does not repeat with its seed, so its episodes restart.")
        loop_state = checkpoint.arrays.get("loop", {})
        self._loop.load_state(loop_state, episodes_continue=episodes_continue)

    def train(self, *, progress_bar: bool, callbacks: Sequence[Callback]) -> str:
        """Trains, and says what ended that: "steps", "stop_at" or "callback".

        Raises:
          KeyboardInterrupt: a worker got SIGINT or SIGTERM, and the run has been saved.
        """
        run, config, stride = self.run, self.run.config, self.stride
        shows = progress_bar and self._workers.index == 0
        bar = tqdm.tqdm(
            desc=f"{config.agent} on {config.source}",
            total=math.ceil(config.steps / stride) * stride,
            initial=run.step,
            unit="step",
            mininterval=0.5,
            disable=None if shows else True,  # None: unless it is on a terminal.
        )
        intervals = [x or config.eval_every for x in (config.log_every, config.checkpoint_every)]
        intervals.append(config.eval_every)
        with bar, _deferred_signals() as interrupted:
            started, stopped = time.monotonic() - self.seconds, False
            while True:
                self.seconds = time.monotonic() - started
                solved = checkpoints.is_solved(config, run.step, run.history)
                votes = self._workers.gather(interrupted.is_set(), solved, stopped)
                is_over = run.step >= config.steps or votes[0, 1] or votes[:, 2].any()
                if (is_over or votes[:, 0].any()) and self._saved_at != run.step:
                    self.save()
                if votes[:, 0].any():
                    raise KeyboardInterrupt(f"Saved at step {run.step}. Go on with --resume.")
                if is_over:
                    early = "stop_at" if votes[0, 1] else "callback"
                    return "steps" if run.step >= config.steps else early

                before = run.step
                metrics = self._advance(
                    min(config.steps, *(before - before % n + n for n in intervals))
                )
                bar.update(run.step - before)
                logs, saves, evaluates = (
                    run.step % n < stride or run.step >= config.steps for n in intervals
                )
                if logs or evaluates:
                    self._add_row(metrics, evaluates, started)
                    self._show(run.history[-1], bar, as_line=shows and bar.disable)
                if saves:
                    self.save()
                if evaluates and callbacks:
                    stopped = self._call(callbacks)
                if logs or evaluates:
                    self._write_logs()

    def _advance(self, limit: int) -> Metrics:
        """One round or more, but none that begins at the step `limit` or later."""
        run, stride, started = self.run, self.stride, time.perf_counter()
        most = math.ceil((limit - run.step) / stride)
        rounds, metrics = self._loop.advance_many(run.step, stride, run.config.steps, most)
        run.step += rounds * stride
        finished = self._envs.take_finished() if self._envs else []
        run.episodes += [(run.step - x.rounds_ago * stride, x.total) for x in finished]
        self._tally.add(finished, rounds * stride, time.perf_counter() - started)
        return metrics

    def _write_logs(self) -> None:
        if self.replaces_run:  # The logs there are still the other run's.
            return
        if self._logs is None:
            self._logs = self._stack.enter_context(contextlib.closing(Logs(self._files.path)))
        self._logs.write(self.run.history)

    def _show(self, row: Row, bar: tqdm.tqdm, *, as_line: bool) -> None:
        first = "loss" if self._envs is None else "train_return"
        shown = first, "eval_return", "eval_partial_return"
        scores = [f"{name} {row[name]:.5g}" for name in shown if row.get(name) is not None]
        bar.set_postfix_str(", ".join(scores[-1:]), refresh=False)
        if as_line:
            where = f"step {self.run.step:,} of {self.run.config.steps:,}"
            print(where, *scores, sep=", ", file=sys.stderr)

    def _call(self, callbacks: Sequence[Callback]) -> bool:
        """Whether one of them stops the run. What they change, such as a step size, is saved."""
        run, before, row = self.run, self._variables(), self.run.history[-1]
        answers = []
        for callback in callbacks:
            answers.append(callback(run, given := dict(run.history[-1])))
            added = {name: _as_number(name, x) for name, x in given.items() if name not in row}
            run.history[-1] = run.history[-1] | added
        is_same = run.history[-1].keys() == row.keys() and checkpoints.are_same(
            before, self._variables()
        )
        if self._saved_at == run.step and not is_same:
            self.save()
        return any(answers)

    def _variables(self) -> dict[str, np.ndarray]:
        # NumPy's files have no bfloat16, and float32 holds it exactly.
        return {
            name: np.asarray(tf.cast(v, tf.float32) if v.dtype == tf.bfloat16 else v.numpy())
            for name, v in self.run.agent.variables.items()
        }

    def _add_row(self, metrics: Metrics, evaluates: bool, started: float) -> None:
        run = self.run
        logged = run.history[-1]["episodes"] if run.history else 0
        finished = [value for _, value in run.episodes[logged:]]
        evaluation = (
            judge(run, [run.config.seed, _EVALUATION, run.step]) if evaluates else NO_EVALUATION
        )
        self.seconds = time.monotonic() - started
        row = {
            "step": run.step,
            "episodes": len(run.episodes),
            "train_return": float(np.mean(finished)) if finished else None,
            **evaluation.means("eval_return", "eval_partial_return"),
            "eval_standard_error": evaluation.standard_error,
            "seconds": round(self.seconds, 2),
            **{name: float(value) for name, value in metrics.items()},
        }
        more = {} if self._actors is None else self._actors.take_columns(self._tally.seconds)
        more |= self._tally.take() | {f"eval_{k}": x for k, x in evaluation.episode_means().items()}
        run.history.append(row | {name: x for name, x in more.items() if name not in row})
        if (score := _score(row)) is not None:
            best = next((_score(x) for x in run.history if x["step"] == self._best_step), None)
            if best is None or score >= best:  # Of two that tie, the later has learned more.
                self._best_step, self._best_variables = run.step, self._variables()


def _score(row: Row) -> float | None:
    return row.get("eval_partial_return", row["eval_return"])


def _as_number(name: object, value: object) -> float | None:
    """A callback's column. One that is not finite is left empty, since JSON has no such number."""
    array = np.asarray(np.nan if value is None else value)
    if not (isinstance(name, str) and array.size == 1 and array.dtype.kind in "biuf"):
        raise RunError(
            f"A callback's column must be one number with a name; got {name!r}: {value!r}."
        )
    return float(array.item()) if np.isfinite(array).all() else None


def judge(run: Run, seed: Sequence[int], *, sample: bool | None = None) -> Evaluation:
    """One evaluation of the run, which has no episodes if that is off or there is only data."""
    config = run.config
    can_play = config.eval_episodes and (config.env or config.eval_env)
    return run.play(config.eval_episodes, seed, None, sample) if can_play else NO_EVALUATION


@contextlib.contextmanager
def _deferred_signals() -> Iterator[threading.Event]:
    """Turns the first SIGINT or SIGTERM into an event. A second one acts as usual."""
    received = threading.Event()
    in_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if in_main_thread else ()
    previous = {number: signal.getsignal(number) or signal.SIG_DFL for number in numbers}

    def put_back() -> None:
        for number, handler in previous.items():
            signal.signal(number, handler)

    def defer(*_: object) -> None:
        received.set()
        put_back()

    for number in numbers:
        signal.signal(number, defer)
    try:
        yield received
    finally:
        put_back()
