"""Measure a saved run's return on fresh episodes, or estimate it from logged steps."""

import argparse
import contextlib
import dataclasses
import json
import sys
from typing import TYPE_CHECKING

from rlops._core.storage import as_path
from rlops.agents.errors import RunError
from rlops.cli import options

if TYPE_CHECKING:
    from rlops.agents.training.estimates import Estimate

_EPISODES = 20
_METHODS = {
    "logged": "The logged policy",
    "fitted_q": "This policy, by fitted Q evaluation",
    "importance_sampling": "By importance sampling",
    "self_normalized_importance_sampling": "By importance sampling, self-normalised",
    "doubly_robust": "By the doubly robust estimator",
    "self_normalized_doubly_robust": "By the doubly robust estimator, self-normalised",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declares the command's options."""
    options.add_run_arguments(parser)
    options.add_episode_arguments(parser, episodes=_EPISODES)
    either = argparse.BooleanOptionalAction
    parser.add_argument("--sample", action=either, help="draw the actions (default: as in the run)")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument(
        "--env-option",
        action="append",
        type=options.name_and_value,
        metavar="NAME=VALUE",
        help="play in an environment with this option changed; may be repeated",
    )
    add = parser.add_argument_group("judge without playing").add_argument
    add("--data", metavar="FILE", type=as_path, help="logged steps that the run did not learn from")
    meaning = "as for `rlops train`; may be repeated"
    add("--column", action="append", type=options.name_and_text, metavar="ROLE=A,B", help=meaning)


def run(args: argparse.Namespace) -> int:
    """Plays the policy, or with `--data` estimates its value."""
    options.check_episode_arguments(args)
    if args.data is None:
        if args.column:
            raise RunError("--column names the columns of a table. Give the table with --data.")
        return _play(args)
    if args.env_option or args.episodes != _EPISODES:
        raise RunError("--data plays no episodes, so leave out --episodes and --env-option.")
    return _estimate(args)


def _play(args: argparse.Namespace) -> int:
    """Prints the mean return with its standard error, or all the returns as JSON."""
    changed = dict(args.env_option or ())
    # What an environment prints must not end up in the result.
    with contextlib.redirect_stdout(sys.stderr):
        trained = options.load_chosen_run(args, evaluates=True)
        samples = trained.config.sample if args.sample is None else args.sample
        played = trained.play(
            args.episodes, args.seed, args.max_steps, samples, env_options=changed
        )
    sums, error, is_partial = played.sums, played.standard_error, played.is_partial.any()
    env = trained.config.eval_env or trained.config.env
    changed = trained.config.eval_env_options | changed
    if args.json:
        result = {"agent": trained.config.agent, "env": env, "step": trained.step}
        result |= {"best": args.best, "sample": samples, "seed": args.seed, "standard_error": error}
        print(json.dumps(played.summary() | result | {"env_options": changed}))
        return 0
    print(options.describe(trained))
    if trained.config.eval_env:
        print("Played in", env)
    if changed:
        print("Played with", ", ".join(f"{name}={value!r}" for name, value in changed.items()))
    way = "Partial" if is_partial else "Sampled" if samples else "Greedy"
    mean = f"{way} return: {sums.mean():.6g}"
    if error is None:
        print(f"{mean} (one episode)")
    else:
        print(f"{mean} ± {error:.3g} (mean and standard error of {len(sums)} episodes)")
        print(f"Range: {sums.min():.6g} to {sums.max():.6g}")
    if is_partial:
        print(f"{options.NO_END} --max-steps.")
    return 0


def _estimate(args: argparse.Namespace) -> int:
    """Prints each estimate from the logged steps, or why there is none."""
    from rlops.agents.training.estimates import estimate_value

    with contextlib.redirect_stdout(sys.stderr):
        trained = options.load_chosen_run(args, evaluates=True)
        samples = trained.config.sample if args.sample is None else args.sample
        chosen = {"max_steps": args.max_steps, "sample": samples, "seed": args.seed}
        report = estimate_value(trained, args.data, columns=dict(args.column or ()), **chosen)
    if args.json:
        result = {"agent": trained.config.agent, "step": trained.step, "best": args.best}
        result |= {"sample": samples, "seed": args.seed}
        print(json.dumps(result | dataclasses.asdict(report)))
        return 0
    print(options.describe(trained), report.data, sep="\n")
    steps = "step" if report.horizon == 1 else f"{report.horizon:,} steps"
    print(f"Expected return of an episode's first {steps}, at a discount of {report.discount:g}:")
    for method, estimate in report.estimates.items():
        print(f"  {_METHODS[method]}: {_in_words(estimate)}")
    return 0


def _in_words(estimate: "Estimate") -> str:
    if estimate.value is None:
        return f"no estimate, because {estimate.reason}"
    if estimate.interval is None:
        return f"{estimate.value:.5g} (no interval, because {estimate.reason})"
    low, high = estimate.interval
    return f"{estimate.value:.5g} (95% interval: {low:.5g} to {high:.5g})"
