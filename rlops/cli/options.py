"""The options that the commands on a saved run share."""

import argparse
from collections.abc import Sequence
from typing import TYPE_CHECKING

from rlops._core.storage import as_path
from rlops.agents.errors import RunError
from rlops.agents.settings import parse_value, require_number
from rlops.agents.training.config import MOST_EPISODES

if TYPE_CHECKING:
    import gymnasium

    from rlops.agents.training.run import Run

NO_END = "An episode had not ended after 10,000 steps, so there is no mean return. Set"


def add_run_arguments(parser: argparse.ArgumentParser) -> None:
    """Declares the options that `load_chosen_run` reads."""
    parser.add_argument("directory", metavar="DIR", type=as_path, help="the --out of `rlops train`")
    add = parser.add_argument_group("which policy").add_argument
    add("--step", help="the checkpoint to read (default: the newest)")
    add("--best", action="store_true", help="the policy of the best evaluation, not the last")
    add = parser.add_argument_group("the run's own code, if it had any").add_argument
    add("--agent", metavar="MODULE:CLASS", help="as given to `rlops train`")
    add("--env", metavar="MODULE:NAME", help="the same")
    add("--network", metavar="MODULE:FUNCTION", help="the same")
    add(
        "--eval-env",
        metavar="NAME",
        help="the same; or any id, to evaluate in or for a run on data",
    )


def load_chosen_run(args: argparse.Namespace, *, evaluates: bool = False) -> "Run":
    """The run that the options of `add_run_arguments` name."""
    from rlops.agents.training.loading import load_run

    step = args.step and require_number("--step", args.step, int, 0)
    code = {role: vars(args)[role] for role in ("agent", "env", "network", "eval_env")}
    run = load_run(args.directory, step=step, best=args.best, **code)
    if args.eval_env and run.config.env and not evaluates:
        raise RunError(
            f"This command plays in {run.config.env}. --eval-env is for `rlops evaluate`."
        )
    return run


def add_episode_arguments(parser: argparse.ArgumentParser, episodes: int) -> None:
    """Declares `--episodes`, with that default, `--seed` and `--max-steps`."""
    add = parser.add_argument_group("which episodes").add_argument
    add("--episodes", default=episodes, help="episodes to play (default: %(default)s)")
    add("--seed", default=0, help="of the episodes (default: %(default)s)")
    add("--max-steps", help="cut an episode off here (default: as in training's evaluations)")


def check_episode_arguments(args: argparse.Namespace) -> None:
    """Makes numbers of them, and refuses those out of range before a run is loaded for nothing."""
    args.episodes = require_number("--episodes", args.episodes, int, 1, MOST_EPISODES)
    args.seed = require_number("--seed", args.seed, int, 0)
    if args.max_steps is not None:
        args.max_steps = require_number("--max-steps", args.max_steps, int, 1)


def step_limit(args: argparse.Namespace, run: "Run", env: "gymnasium.Env") -> int:
    """Where an episode is cut off: at `--max-steps`, or else as in an evaluation."""
    from rlops.agents.environments.evaluation import DEFAULT_STEP_LIMIT
    from rlops.agents.environments.wrappers import time_limit

    return args.max_steps or run.config.eval_step_limit or time_limit(env) or DEFAULT_STEP_LIMIT


def names(option: str, typed: Sequence[str] | None, count: int) -> list[str] | None:
    """The `count` names that were typed as separate arguments, or as a list with commas."""
    if typed is None:
        return None
    found = list(typed)
    if len(typed) != count or (count > 1 and all(name.endswith(",") for name in typed[:-1])):
        found = [name for text in typed for name in text.split(",") if name.strip()]
    found = [name.strip() for name in found]
    if len(found) != count:
        raise RunError(f"{option} needs {count} name{'s' * (count > 1)} here; got {found}.")
    if len(set(found)) < count or not all(found):
        raise RunError(f"{option} needs names that differ, and none empty; got {found}.")
    return found


def name_and_text(typed: str) -> tuple[str, str]:
    """Reads a flag's NAME=VALUE."""
    name, equals, text = typed.partition("=")
    if not (name and equals):
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE; got {typed!r}")
    return name.strip(), text


def name_and_value(typed: str) -> tuple[str, object]:
    """The same, with the value read as a number, a flag or a list if it is one."""
    name, text = name_and_text(typed)
    return name, parse_value(text)


def describe(run: "Run") -> str:
    """What was trained, and for how long."""
    return f"{run.config.agent} on {run.config.source}, step {run.step:,}"
