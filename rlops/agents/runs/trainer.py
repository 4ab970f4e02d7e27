"""Drives an agent's loop: evaluates, checkpoints and logs on the way, and saves on Ctrl-C."""

import contextlib
import logging
import math
import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeAlias

import numpy as np
import tensorflow as tf
import tqdm

from rlops.agents.loops.agent import require_finite, unsaved_state
from rlops.agents.loops.environments import Environments
from rlops.agents.loops.hyperparameters import built_in
from rlops.agents.loops.workers import Workers
from rlops.agents.runs.checkpoints import Checkpoint, Row, RunDirectory, TrainerState, are_same
from rlops.agents.runs.logs import Logs
from rlops.agents.runs.rehearsal import require_unchanged
from rlops.agents.runs.run import Run, restore

#: Called with the run and its newest row after each evaluation. A true result stops the run.
Callback: TypeAlias = Callable[[Run, Row], object]

# Streams of random numbers under one seed, so that no episode is both trained and judged on.
_TRAINING, _EVALUATION, FINAL_EVALUATION = 1, 2, 3

_log = logging.getLogger(__name__)


class Trainer:
    """All that changes during a run. A checkpoint holds it whole, so resuming changes nothing."""

    def __init__(self, run: Run, files: RunDirectory, workers: Workers) -> None:
        self.run, self._files, self._workers = run, files, workers
        self.seconds = 0.0
        self._rng = np.random.default_rng([run.config.seed, _TRAINING, workers.index])
        settings = run.agent.settings
        self._envs = Environments(
            run.env_maker(),
            settings.num_envs,
            self._rng,
            action_masks=settings.action_masks,
            parallel=built_in(settings).parallel_envs,
        )
        self._loop = run.agent.make_loop(self._envs, self._rng)
        self._unsaved = unsaved_state(run.agent)
        self._best_step: int | None = None
        self._best_variables: Mapping[str, np.ndarray] = {}

    def save(self) -> None:
        """Writes a checkpoint."""
        checkpoint = self.checkpoint()
        require_finite({k: x for k, x in checkpoint.arrays["agent"].items() if x.dtype.kind == "f"})
        require_unchanged(self.run.agent, self._unsaved)
        self._files.save(checkpoint)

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
            "rng": self._rng.bit_generator.state,
            "native_ops": sorted(run.agent.native_ops),
            "best_step": self._best_step,
        }
        return Checkpoint(run.config, run.step, arrays, state)

    def load(self, checkpoint: Checkpoint) -> None:
        """Goes back to where `save` was called."""
        restore(self.run, checkpoint)
        self.seconds = checkpoint.state["seconds"]
        self._best_step = checkpoint.state["best_step"]
        self._best_variables = checkpoint.arrays.get("best", {})
        self._rng.bit_generator.state = dict(checkpoint.state["rng"])
        episodes_continue = self._envs.load_state(checkpoint.arrays["envs"])
        if not episodes_continue:
            _log.warning("The environment does not repeat with its seed, so its episodes restart.")
        self._loop.load_state(
            checkpoint.arrays.get("loop", {}), episodes_continue=episodes_continue
        )

    def train(self, *, progress_bar: bool, callbacks: Sequence[Callback] = ()) -> None:
        """Trains to the end of the budget, until solved, or until a callback says so.

        Raises:
          KeyboardInterrupt: a worker got SIGINT or SIGTERM, and the run has been saved.
        """
        run, config, chief = self.run, self.run.config, self._workers.index == 0
        stride = run.agent.settings.unroll * len(self._envs) * self._workers.count
        with contextlib.ExitStack() as stack:
            interrupted = stack.enter_context(_deferred_signals())
            logs = stack.enter_context(contextlib.closing(Logs(self._files.path)))
            bar = stack.enter_context(
                tqdm.tqdm(
                    desc=f"{config.agent} on {config.env}",
                    total=math.ceil(config.steps / stride) * stride,
                    initial=run.step,
                    unit="step",
                    mininterval=0.5,
                    disable=not (progress_bar and chief),
                )
            )
            logs.write(run.history)
            started, stopped = time.monotonic() - self.seconds, False
            while True:
                votes = self._workers.gather(self._solved(), interrupted.is_set(), stopped)
                solved, interruptions, stops = votes.T.tolist()
                if run.step >= config.steps or solved[0] or any(stops):
                    return
                self.seconds = time.monotonic() - started
                if any(interruptions):
                    self.save()
                    raise KeyboardInterrupt(f"Saved at step {run.step}. Go on with --resume.")
                metrics = self._loop.advance(run.step, run.step / config.steps)
                run.step += stride
                run.episodes += [(run.step, value) for value in self._envs.finished_returns]
                self._envs.finished_returns.clear()
                bar.update(stride)
                if run.step % config.eval_every < stride or run.step >= config.steps:
                    row = self._evaluate()
                    self.seconds = time.monotonic() - started
                    metrics = {name: float(value) for name, value in metrics.items()}
                    run.history.append({**row, "seconds": round(self.seconds, 2), **metrics})
                    self._keep_if_best()
                    self.save()
                    logs.write(run.history)
                    bar.set_postfix_str(f"greedy return {row['eval_return']:.1f}", refresh=False)
                    stopped = self._call(callbacks) if callbacks else False

    def close(self) -> None:
        """Closes the environments."""
        self._envs.close()

    def _call(self, callbacks: Sequence[Callback]) -> bool:
        """Whether one of them stops the run. What they change, such as a step size, is saved."""
        before = self._variables()
        answers = [callback(self.run, dict(self.run.history[-1])) for callback in callbacks]
        if not are_same(before, self._variables()):
            self.save()
        return any(answers)

    def _variables(self) -> dict[str, np.ndarray]:
        # NumPy's files have no bfloat16, and float32 holds it exactly.
        return {
            name: np.asarray(tf.cast(v, tf.float32) if v.dtype == tf.bfloat16 else v.numpy())
            for name, v in self.run.agent.variables.items()
        }

    def _keep_if_best(self) -> None:
        """Of two evaluations that tie, the later has learned more."""
        returns = {row["step"]: row["eval_return"] for row in self.run.history}
        if self._best_step is None or returns[self.run.step] >= returns[self._best_step]:
            self._best_step, self._best_variables = self.run.step, self._variables()

    def _evaluate(self) -> Row:
        run = self.run
        logged = run.history[-1]["episodes"] if run.history else 0
        finished = [value for _, value in run.episodes[logged:]]
        returns = run.evaluate(
            run.config.eval_episodes, seed=[run.config.seed, _EVALUATION, run.step]
        )
        return {
            "step": run.step,
            "episodes": len(run.episodes),
            "train_return": float(np.mean(finished)) if finished else None,
            "eval_return": float(returns.mean()),
            "eval_standard_error": float(returns.std() / math.sqrt(max(len(returns) - 1, 1))),
        }

    def _solved(self) -> bool:
        """Whether the last evaluation beat `stop_at` by more than luck would explain."""
        history, target = self.run.history, self.run.config.stop_at
        if target is None or not history or history[-1]["step"] != self.run.step:
            return False
        return history[-1]["eval_return"] - 2 * history[-1]["eval_standard_error"] >= target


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
