"""Drives an agent's loop: evaluates, checkpoints and logs on the way, and saves on Ctrl-C."""

import contextlib
import logging
import math
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeAlias

import numpy as np
import tensorflow as tf
import tqdm

from rlops.agents.environments.evaluation import Evaluation
from rlops.agents.loops.base import Metrics, require_finite
from rlops.agents.state import require_unchanged, unsaved_state
from rlops.agents.training import checkpoints
from rlops.agents.training.checkpoints import Checkpoint, Row, RunDirectory, TrainerState
from rlops.agents.training.logs import Logs
from rlops.agents.training.run import Run
from rlops.agents.training.workers import Workers

#: Called with the run and its newest row after each evaluation. A true result stops the run.
Callback: TypeAlias = Callable[[Run, Row], object]

# Streams of random numbers under one seed, so that no episode is both trained and judged on.
_TRAINING, _EVALUATION, FINAL_EVALUATION = 1, 2, 3

_log = logging.getLogger(__name__)


class Trainer:
    """All that changes during a run. A checkpoint holds it whole, so resuming changes nothing."""

    def __init__(
        self, run: Run, files: RunDirectory, workers: Workers, stack: contextlib.ExitStack
    ) -> None:
        self.run, self._files, self._workers, self._stack = run, files, workers, stack
        self.seconds = 0.0
        self.stride = run.agent.settings.unroll * run.agent.settings.num_envs * workers.count
        #: Whether the directory holds another run, which stays until this one has a checkpoint.
        self.replaces_run = False
        self._rng = np.random.default_rng(seed := [run.config.seed, _TRAINING, workers.index])
        self._envs = run.open_environments(seed, self._rng, stack)
        self._loop = run.agent.make_loop(self._envs, self._rng)  # type: ignore[arg-type]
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
        self.replaces_run = False
        if self._logs is None:
            self._logs = self._stack.enter_context(contextlib.closing(Logs(self._files.path)))
        self._logs.write(self.run.history)

    def checkpoint(self) -> Checkpoint:
        """The run as it is now."""
        run = self.run
        steps, returns = np.reshape(run.episodes, (-1, 2)).T
        arrays = {
            "agent": self._variables(),
            "best": self._best_variables,
            "envs": self._envs.state(),
            "loop": self._loop.state(),
            "episodes": {"step": steps.astype(np.int64), "return": returns},
        }
        state: TrainerState = {
            "history": run.history,
            "seconds": self.seconds,
            "rng": dict(self._rng.bit_generator.state),
            "native_ops": sorted(run.agent.native_ops),
            "best_step": self._best_step,
        }
        return Checkpoint(run.config, run.step, arrays, state)

    def load(self, checkpoint: Checkpoint) -> None:
        """Goes back to where `save` was called. The run must be there already."""
        self.seconds = checkpoint.state["seconds"]
        self._best_step = checkpoint.state["best_step"]
        self._best_variables = checkpoint.arrays.get("best", {})
        self._rng.bit_generator.state = dict(checkpoint.state["rng"])
        episodes_continue = self._envs.load_state(checkpoint.arrays["envs"])
        if not episodes_continue:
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
            desc=f"{config.agent} on {config.env}",
            total=math.ceil(config.steps / stride) * stride,
            initial=run.step,
            unit="step",
            mininterval=0.5,
            disable=None if shows else True,  # None: unless it is on a terminal.
        )
        with bar, _deferred_signals() as interrupted:
            started, stopped = time.monotonic() - self.seconds, False
            while True:
                solved = checkpoints.is_solved(config, run.step, run.history)
                votes = self._workers.gather(interrupted.is_set(), solved, stopped)
                if votes[:, 0].any():
                    self.seconds = time.monotonic() - started
                    self.save()
                    raise KeyboardInterrupt(f"Saved at step {run.step}. Go on with --resume.")
                if run.step >= config.steps:
                    return "steps"
                if votes[0, 1] or votes[:, 2].any():
                    return "stop_at" if votes[0, 1] else "callback"

                next_row = min(
                    run.step - run.step % config.eval_every + config.eval_every, config.steps
                )
                most = math.ceil((next_row - run.step) / stride)
                rounds, metrics = self._loop.advance_many(run.step, stride, config.steps, most)
                run.step += rounds * stride
                finished = self._envs.take_finished()
                run.episodes += [(run.step - x.rounds_ago * stride, x.total) for x in finished]
                bar.update(rounds * stride)
                if run.step % config.eval_every < stride or run.step >= config.steps:
                    row = self._evaluate()
                    self.seconds = time.monotonic() - started
                    self._record(row, metrics)
                    self._show(row, bar, as_line=shows and bar.disable)
                    stopped = self._call(callbacks) if callbacks else False

    def _show(self, row: Row, bar: tqdm.tqdm, *, as_line: bool) -> None:
        scores = [f"{k} {x:.5g}" for k, x in row.items() if "return" in k and x is not None]
        bar.set_postfix_str(", ".join(scores[-1:]), refresh=False)
        if as_line:
            where = f"step {self.run.step:,} of {self.run.config.steps:,}"
            print(where, *scores, sep=", ", file=sys.stderr)

    def _call(self, callbacks: Sequence[Callback]) -> bool:
        """Whether one of them stops the run. What they change, such as a step size, is saved."""
        before = self._variables()
        answers = [callback(self.run, dict(self.run.history[-1])) for callback in callbacks]
        if not checkpoints.are_same(before, self._variables()):
            self.save()
        return any(answers)

    def _variables(self) -> dict[str, np.ndarray]:
        # NumPy's files have no bfloat16, and float32 holds it exactly.
        return {
            name: np.asarray(tf.cast(v, tf.float32) if v.dtype == tf.bfloat16 else v.numpy())
            for name, v in self.run.agent.variables.items()
        }

    def _evaluate(self) -> Row:
        run = self.run
        logged = run.history[-1]["episodes"] if run.history else 0
        finished = [value for _, value in run.episodes[logged:]]
        evaluation = judge(run, [run.config.seed, _EVALUATION, run.step])
        return {
            "step": run.step,
            "episodes": len(run.episodes),
            "train_return": float(np.mean(finished)) if finished else None,
            **evaluation.means("eval_return", "eval_partial_return"),
            "eval_standard_error": evaluation.standard_error,
        }

    def _record(self, row: Row, metrics: Metrics) -> None:
        run = self.run
        numbers = {name: float(value) for name, value in metrics.items()}
        run.history.append({**row, "seconds": round(self.seconds, 2), **numbers})
        scores = {x["step"]: x.get("eval_partial_return", x["eval_return"]) for x in run.history}
        # Of two evaluations that tie, the later has learned more.
        score, best = scores[run.step], scores.get(self._best_step)
        if score is not None and (best is None or score >= best):
            self._best_step, self._best_variables = run.step, self._variables()
        self.save()


def judge(run: Run, seed: Sequence[int], *, sample: bool | None = None) -> Evaluation:
    """One evaluation of the run, which has no episodes if that is turned off."""
    episodes = run.config.eval_episodes
    return run.play(episodes, seed, None, sample) if episodes else Evaluation(*np.zeros((2, 0)))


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
