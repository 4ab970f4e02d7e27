"""Which runs `rlops compare` pools, and what it calls each group."""

import dataclasses
import json
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from rlops._core.storage import as_path
from rlops.agents.errors import RunError
from rlops.agents.training.checkpoints import RunDirectory, is_solved
from rlops.agents.training.config import AGENTS, agent_class
from rlops.inspection import Curve

# These change when a run stops and what it keeps, and not what it learns on the way.
_BOOKKEEPING = (
    "seed",
    "stop_at",
    "keep",
    "actor_timeout",
    "eval_every",
    "eval_episodes",
    "preset",
    "own_parts",
    "log_every",
    "checkpoint_every",
    "spaces",
    "layout",
)
_SHOWN_APART = ("agent", "env", "env_options", "settings")

_log = logging.getLogger(__name__)


class _SavedRun(NamedTuple):
    """`choices` has all that shapes learning, beside the environment, as text by name."""

    directory: Path
    agent: str
    choices: dict[str, str]
    seed: int
    curve: Curve


def curves_by_group(
    directories: Sequence[Path], named: Sequence[Sequence[str]], metric: str
) -> dict[str, list[Curve]]:
    """The curves of `directories`, pooled over seeds, and those of each `[name, *directories]`."""
    runs, groups = _read_all(directories, metric), dict[str, list[_SavedRun]]()
    for run in runs:
        groups.setdefault(_name_among(run, runs), []).append(run)
    automatic = set(groups)
    for name, *members in named:
        if not members or RunDirectory(name).steps():
            raise RunError(f"--group takes a name and then its runs; got {name!r} for the name.")
        if name in automatic:
            raise RunError(f"--group {name} has the name of other runs here. Choose another.")
        groups.setdefault(name, []).extend(_read_all(list(map(as_path, members)), metric))
    return {name: _distinct_curves(members) for name, members in groups.items()}


def _read_all(directories: Sequence[Path], metric: str) -> list[_SavedRun]:
    # A pattern such as out/* also matches the pictures of an earlier comparison.
    files = [path for path in directories if path.is_file()]
    if files and len(files) == len(directories):
        raise RunError(f"{files[0]} is a file. Name the directory of its run.")
    for path in files:
        _log.warning("Leaving out %s, which is a file.", path)
    return [_read(path, metric) for path in directories if path not in files]


def _read(directory: Path, metric: str) -> _SavedRun:
    """Reads the checkpoint alone, so it makes no environment and needs none of the run's code."""
    checkpoint = RunDirectory(directory).newest()
    if checkpoint is None:
        inside = any(directory.glob("*/checkpoints"))
        hint = f" To compare the runs inside it, pass {directory / '*'}." if inside else ""
        raise RunError(f"{directory} holds no run: it has no checkpoints/step-*.npz.{hint}")
    config, history = checkpoint.config, checkpoint.state["history"]
    if not history:
        raise RunError(f"{directory} has not reached its first evaluation, so it has no curve.")
    rows = [row for row in history if row.get(metric) is not None]
    if not rows:
        known = dict.fromkeys(k for row in history for k, v in row.items() if v is not None)
        raise RunError(f"{directory} has no values of {metric!r}. It has: {', '.join(known)}.")
    solved = is_solved(config, checkpoint.step, history)
    if checkpoint.step < config.steps and not solved:
        _log.warning("%s is unfinished, so its group ends by step %d.", directory, rows[-1]["step"])

    agent, settings = config.agent, config.settings
    if agent in AGENTS:  # A run that is older than a setting had its default.
        settings = dataclasses.asdict(agent_class(agent).settings_class.from_overrides(settings))
    choices = config.as_json() | settings
    # Runs of formats 1 and 2 have no digest to tell two lambdas apart by.
    if any(getattr(config, role).endswith("<lambda>") for role in config.own_parts):
        choices["run"] = str(directory)
    given = {} if config.eval_env else config.env_options | config.eval_env_options
    options = [f"{k}={_as_typed(x)}" for k, x in sorted(given.items())]
    environment = ", ".join([config.eval_env or config.source, *options])
    names = [k for k in choices if k not in _BOOKKEEPING + _SHOWN_APART and choices[k] is not None]
    names += [k for k in ("env", "env_options") if config.eval_env and config.env]
    shown = {name: _as_typed(choices[name]) for name in names}
    curve = Curve([row["step"] for row in rows], [row[metric] for row in rows], solved, environment)
    return _SavedRun(directory, agent, shown, config.seed, curve)


def _as_typed(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, default=repr)


def _name_among(run: _SavedRun, runs: Sequence[_SavedRun]) -> str:
    """The agent, with each choice in which its runs on this environment differ."""
    alike = [other for other in runs if other.agent == run.agent]
    peers = [other.choices for other in alike if other.curve.environment == run.curve.environment]
    names = dict.fromkeys(name for choices in peers for name in choices)
    differing = [name for name in names if len({peer.get(name) for peer in peers}) > 1]
    return ", ".join([run.agent, *(f"{k}={run.choices.get(k, 'unset')}" for k in differing)])


def _distinct_curves(runs: Sequence[_SavedRun]) -> list[Curve]:
    """A run counted twice would narrow the interval with no new evidence."""
    kept: list[_SavedRun] = []
    for run in runs:
        if twin := next((other for other in kept if other[1:] == run[1:]), None):
            _log.warning("Leaving out %s, which repeats %s.", run.directory, twin.directory)
        else:
            kept.append(run)
    return [run.curve for run in kept]
