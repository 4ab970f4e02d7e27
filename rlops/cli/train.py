"""Train an agent on an environment, on logged steps, or on both."""

import argparse
import os
import re
from pathlib import Path

from rlops._core.storage import Metadata, as_path
from rlops.agents.errors import RunError
from rlops.agents.settings import require_number
from rlops.agents.training.config import AGENTS, FIELDS, OPTIONS, RunConfig, new_config
from rlops.cli.options import NO_END, name_and_text, name_and_value

_METAVARS: dict[type, str] = {str: "NAME", Path: "PATH"}
_AGENT_LINES = "".join(f"  {name:15}{about}\n" for name, (_, about) in AGENTS.items())
_EPILOG = f"""\
agents:
{_AGENT_LINES}
examples:
  rlops train --agent c51 --env CartPole-v1 --out out/c51
  rlops train --out out/c51 --resume --steps 300000 --stop-at never
  rlops train --agent sac --env Pendulum-v1 --set width=256 --env-option g=9.81
  rlops train --agent impala --env CartPole-v1 --actors 4
  rlops train --agent iql --data log.csv --out out/iql
  rlops train --init-from out/iql --env Pendulum-v1 --out out/tuned
  rlops train --agent mine:Agent --env mine:make_env --network mine:network

Ctrl-C saves a checkpoint. With TF_CONFIG set, ppo trains on several workers."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declares the options of `rlops train`."""
    parser.formatter_class, parser.epilog = argparse.RawDescriptionHelpFormatter, _EPILOG
    add = parser.add_argument
    add("--out", type=as_path, metavar="DIR", help="the run's files (default: out/AGENT-ENV-SEED)")
    for field in FIELDS:
        option = OPTIONS[field.name]
        flag = option.flag or f"--{field.name.replace('_', '-')}"
        if option.kind is bool:
            action = argparse.BooleanOptionalAction if option.may_change else "store_true"
            add(flag, action=action, help=option.meaning)
        elif option.kind is dict:
            read = name_and_text if field.name == "columns" else name_and_value
            pairs = dict(action="append", type=read, default=[], metavar="NAME=VALUE")
            add(flag, dest=field.name, help=f"{option.meaning}; may be repeated", **pairs)  # type: ignore[arg-type]
        else:
            default = "" if not field.default else f" (default: {field.default})"
            add(flag, metavar=_METAVARS.get(option.kind, "N"), help=option.meaning + default)
    add("--list-settings", action="store_true", help="show the agent's hyperparameters and exit")
    add("--threads", default=1, metavar="N", help="raise it for images (default: 1)")
    add("--quiet", action="store_true", help="show no progress")


def run(args: argparse.Namespace) -> int:
    """Trains, prints the returns and the kernels used, and saves pictures."""
    if args.list_settings:
        return _list_settings(args.agent, args.preset)
    if args.out is None and not (args.agent and (args.env or args.data)):
        raise RunError("Give --agent and --env or --data, or else --out. See --help.")
    # TensorFlow reads these at its first op. Small networks lose time to a second thread.
    threads = str(require_number("--threads", args.threads, int, 1, 1024))
    os.environ["TF_NUM_INTRAOP_THREADS"] = os.environ["TF_NUM_INTEROP_THREADS"] = threads

    from rlops.agents.training.train import train
    from rlops.agents.training.workers import Workers
    from rlops.cli.train_pictures import save_pictures

    out = args.out or _default_directory(args)
    given = {
        k: dict(x) or None if type(x) is list else x for k, x in vars(args).items() if k in OPTIONS
    }
    trained = train(out, progress_bar=not args.quiet, **given)  # type: ignore[arg-type]
    if Workers().index == 0:
        result = trained.result
        assert result is not None
        pictures = ", ".join(save_pictures(trained, out))
        unit = "steps" if trained.config.env else "updates"
        print(f"Trained for {result['step']} {unit} in {result['seconds']:.0f} s.")
        print(f"Saved in {out}: policy/, best_policy/, progress.csv, {pictures}")
        if result["returns"]:
            _print_returns(result)
        if result["native_ops"]:
            print(f"Native kernels: {', '.join(result['native_ops'])}")
    return 0


def _print_returns(result: Metadata) -> None:
    best, episodes = result["best"], f"(mean of {len(result['returns'])} fresh episodes)"
    if best["mean_return"] is not None:
        print(f"Best policy, of step {best['step']}: {best['mean_return']:.5g} on fresh episodes")
    for way in "sampled", "greedy":
        if result[f"{way}_return"] is not None:
            print(f"{way.title()} return: {result[f'{way}_return']:.5g} {episodes}")
    if (partial := result.get("partial_return")) is not None:
        print(f"Partial return: {partial:.5g} {episodes}. {NO_END} --eval-step-limit.")


def _list_settings(name: str | None, preset: str | None) -> int:
    if name is None:
        raise RunError("--list-settings needs --agent.")
    from rlops.agents.training.user_code import resolve

    code = resolve(name, None, None)
    kind = code.agent_class(RunConfig(**code.names()))  # type: ignore[arg-type]
    config = new_config({"preset": preset and preset.lower()}, kind)
    about = kind.settings_class.describe()
    print(f"{name} takes at most {config.steps} steps by default. Change these with --set:")
    for key, value in config.settings.items():
        print(f"  {f'{key}={value}':32}{about[key].meaning}")
    return 0


def _default_directory(args: argparse.Namespace) -> Path:
    agent = args.agent if ":" in args.agent else args.agent.lower()
    seed = require_number("seed", args.seed or 0, int, 0)
    return Path("out", re.sub("[/:]", "-", f"{agent}-{args.env or Path(args.data).stem}-{seed}"))
