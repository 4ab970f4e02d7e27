"""A run's directory and its checkpoints, each one versioned file that is whole or absent."""

import contextlib
import logging
import re
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple, TypeAlias, TypedDict

import filelock
import numpy as np

from rlops._core import storage
from rlops.agents.errors import RunError
from rlops.agents.policies.export import check_replaceable
from rlops.agents.training import migrations
from rlops.agents.training.config import RunConfig
from rlops.replay.files import holds_rows

_KIND = "checkpoint"
_FORMAT_VERSION = 3
_NAME = re.compile(r"step-(\d+)\.npz")
_LOCK = ".lock"

PROGRESS = "progress.csv"
TENSORBOARD = "tensorboard"
POLICY = "policy"
BEST_POLICY = "best_policy"
RESULT = "result.json"
LEARNING_CURVE = "learning_curve.png"
RETURN_DISTRIBUTION = "return_distribution.png"
_PICTURES = LEARNING_CURVE, RETURN_DISTRIBUTION, "inspection"
# All that overwriting deletes, beside the checkpoints.
_OUTPUTS = RESULT, POLICY, BEST_POLICY, PROGRESS, TENSORBOARD, *_PICTURES

_log = logging.getLogger(__name__)


#: A row of `progress.csv`.
Row: TypeAlias = storage.Metadata


class TrainerState(TypedDict):
    """The part of a checkpoint that is JSON."""

    history: list[Row]
    seconds: float
    rng: storage.Metadata
    native_ops: list[str]
    #: The step of the best evaluation so far. Its variables are the part `best`.
    best_step: int | None
    #: The sums and counts of the episodes since the last row. Formats 1 and 2 have none.
    unlogged: dict[str, list[float]]


class Checkpoint(NamedTuple):
    """A run at one step: `arrays` by part and name, and JSON `state`."""

    config: RunConfig
    step: int
    arrays: Mapping[str, Mapping[str, np.ndarray]]
    state: TrainerState
    version: int = _FORMAT_VERSION

    def at_best(self) -> "Checkpoint":
        """As much of the checkpoint of the best evaluation as a `Run` holds."""
        if (best := self.state["best_step"]) is None:
            raise RunError(f"The run has no best policy: by step {self.step} none was evaluated.")
        by_then = self.arrays["episodes"]["step"] <= best
        episodes = {name: column[by_then] for name, column in self.arrays["episodes"].items()}
        history = [row for row in self.state["history"] if row["step"] <= best]
        arrays = {"agent": self.arrays["best"], "episodes": episodes}
        return self._replace(step=best, arrays=arrays, state={**self.state, "history": history})


def is_solved(config: RunConfig, step: int, history: list[Row]) -> bool:
    """Whether an evaluation at `step` beat `stop_at` by more than luck would explain."""
    last = history[-1] if history else {}
    if config.stop_at is None or last.get("step") != step or last["eval_return"] is None:
        return False
    return last["eval_return"] - 2 * (last["eval_standard_error"] or 0) >= config.stop_at


class RunDirectory:
    """Where one process of a run keeps its files."""

    def __init__(self, path: storage.PathLike) -> None:
        self.path = storage.as_path(path)
        self._checkpoints = self.path / "checkpoints"

    def steps(self) -> list[int]:
        """The steps that have a checkpoint file, in increasing order."""
        return sorted(set(self._files().values()))

    def load(self, step: int) -> Checkpoint:
        """The checkpoint of `step`. Its replay rows stay on the disk until a buffer reads them."""
        named = [path for path, number in self._files().items() if number == step]
        path = named[0] if named and self._file(step) not in named else self._file(step)
        checkpoint = _read(path)
        if checkpoint.step != step:
            # Its name decides which files are the newest and which are deleted.
            raise RunError(
                f"{path} holds step {checkpoint.step}. Name it {self._file(checkpoint.step).name}, "
                "or move it out of that directory."
            )
        return checkpoint

    def newest(self, limit: int | None = None) -> Checkpoint | None:
        """The newest good checkpoint up to step `limit`, or None if there is no such file."""
        steps = [step for step in self.steps() if limit is None or step <= limit]
        for step in reversed(steps):
            try:
                return self.load(step)
            except (storage.DamagedFileError, FileNotFoundError) as error:
                if step not in self.steps():  # A run in progress has replaced it with a newer one.
                    return self.newest(limit)
                _log.warning("Skipping a checkpoint: %s", error)
        if steps:
            raise RunError(f"Every checkpoint in {self._checkpoints} is damaged.")
        return None

    def chosen(self, step: int | None) -> Checkpoint:
        """The checkpoint of `step`, or else the newest good one. It raises if there is none."""
        if step is not None and step not in self.steps():
            raise RunError(f"{self.path} has no checkpoint of step {step}; it has {self.steps()}.")
        checkpoint = self.newest() if step is None else self.load(step)
        if checkpoint is None:
            raise RunError(f"{self.path} holds no run: it has no checkpoints/step-*.npz.")
        return checkpoint

    def save(self, checkpoint: Checkpoint, *, replace_run: bool = False) -> None:
        """Writes `checkpoint`. Only then does it delete older ones, or the run that it replaces."""
        config, step, parts, state, _ = checkpoint
        path = self._checkpoints / "replacement.npz" if replace_run else self._file(step)
        if state.get("best_step") == step and are_same(parts.get("best", {}), parts["agent"]):
            parts = {part: arrays for part, arrays in parts.items() if part != "best"}
        flat = {f"{part}/{name}": x for part, arrays in parts.items() for name, x in arrays.items()}
        about = {"config": config.as_json(), "step": step, "state": state}
        storage.save_arrays(path, flat, kind=_KIND, version=_FORMAT_VERSION, metadata=about)
        if replace_run:
            self._clear()
            path.replace(self._file(step))
        kept = self.steps()[-config.keep :]
        for path, number in self._files().items():
            if number not in kept:
                path.unlink()

    def set_aside_after(self, step: int) -> None:
        """Renames the checkpoints after `step`, so that they do not push good ones out."""
        for path, number in self._files().items():
            if number > step:
                path.replace(path.with_suffix(".unused"))

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps other trainers out. The system frees the lock of a process that is killed.

        A directory made here goes again if the run is refused before it has written anything.
        """
        made = [path for path in (self.path, *self.path.parents) if not path.exists()]
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(self.path / _LOCK).acquire(timeout=0)
        except filelock.Timeout as error:
            raise RunError(f"Another process is training in {self.path}.") from error
        with lock:
            for directory in self.path, self._checkpoints:
                storage.remove_partial_files(directory)
            try:
                yield
            except RunError:
                if made and not self._checkpoints.exists():
                    with contextlib.suppress(OSError):
                        (self.path / _LOCK).unlink(missing_ok=True)
                        for directory in made:
                            directory.rmdir()
                raise

    def check_usable(self, *, resume: bool, overwrite: bool) -> None:
        """Raises unless the directory is new, empty, or holds a run that may go on or go."""
        if self.path.is_file():
            raise RunError(f"{self.path} is a file. Name a directory with --out.")
        if self.steps():
            if not (resume or overwrite):
                raise RunError(
                    f"{self.path} already holds a run. Pass --resume to go on with it, "
                    "--overwrite to replace it, or another --out."
                )
            for name in (POLICY, BEST_POLICY) if resume else ():
                try:
                    check_replaceable(self.path / name)
                except FileExistsError as error:
                    raise RunError(str(error)) from error
            return
        for name in _OUTPUTS:
            if (self.path / name).exists():
                raise RunError(
                    f"{self.path} has no checkpoint, yet holds {name}, which a run would replace. "
                    "Move that away, or pass another --out."
                )

    def _clear(self) -> None:
        """Deletes a run's own files. The checkpoints go last: they mark the rest as a run's."""
        for path in (self.path / name for name in _OUTPUTS):
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink(missing_ok=True)
        for path in [*self._checkpoints.glob("step-*.unused"), *self._files()]:
            path.unlink()

    def _files(self) -> dict[Path, int]:
        """Each checkpoint file, with the step in its name, however that is padded."""
        paths = sorted(self._checkpoints.glob("step-*"))
        return {path: int(match[1]) for path in paths if (match := _NAME.fullmatch(path.name))}

    def _file(self, step: int) -> Path:
        return self._checkpoints / f"step-{step:010d}.npz"


def are_same(first: Mapping[str, np.ndarray], second: Mapping[str, np.ndarray]) -> bool:
    """Whether they have the same names and numbers."""
    return first.keys() == second.keys() and all(np.array_equal(first[k], second[k]) for k in first)


def _read(path: Path) -> Checkpoint:
    def is_replay(key: str) -> bool:
        part, _, name = key.partition("/")
        return part == "loop" and holds_rows(name)

    stored = storage.load_arrays(path, kind=_KIND, version=_FORMAT_VERSION, leave_unread=is_replay)
    try:
        arrays: dict[str, dict] = {}
        for key, array in {**stored.arrays, **stored.unread}.items():
            part, name = key.split("/", 1)
            arrays.setdefault(part, {})[name] = array
        about = stored.metadata
        migrations.upgrade_metadata(about, stored.version)
        config, step, state = RunConfig.from_json(about["config"]), about["step"], about["state"]
        if state["best_step"] == step:  # They are not stored twice.
            arrays.setdefault("best", arrays["agent"])
        return Checkpoint(config, step, arrays, state, stored.version)
    except (AttributeError, KeyError, SyntaxError, TypeError, ValueError) as error:
        raise storage.DamagedFileError(
            f"{path} is damaged: its contents do not make a checkpoint: {error!r}"
        ) from error
