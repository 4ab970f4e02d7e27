"""The `rlops` command."""

import argparse
import re
import sys
from collections.abc import Sequence

from rlops._core.storage import StorageError
from rlops.agents.errors import RunError
from rlops.cli import compare, doctor, evaluate, export, inspect, record, train

_MODULES = train, evaluate, inspect, record, export, compare, doctor
_COMMANDS = {module.__name__.rpartition(".")[2]: module for module in _MODULES}
# The commands import these only when they run, so that help and `doctor` work without them.
_EXTRAS = {
    "agents": {"filelock", "gymnasium", "matplotlib", "PIL", "scipy", "sonnet", "tqdm", "yaml"},
    "onnx": {"onnx", "onnxruntime", "tf2onnx"},
    "ray": {"ray"},
    "video": {"imageio_ffmpeg", "pygame"},
}
_INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the command in `argv`, by default the process's, and returns its exit status."""
    parser = argparse.ArgumentParser(
        prog="rlops", description="Reinforcement-learning building blocks for TensorFlow."
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, module in _COMMANDS.items():
        summary = (module.__doc__ or name).splitlines()[0]
        module.add_arguments(commands.add_parser(name, help=summary, description=summary))
    # argparse takes a word such as -1e3 for a flag, unless it begins with a space.
    words = sys.argv[1:] if argv is None else argv
    args = parser.parse_args([re.sub(r"^-[\d.]+[eE]\S+$", r" \g<0>", x) for x in words])

    status = 1
    try:
        return _COMMANDS[args.command].run(args)
    except MemoryError as error:
        message = f"Out of memory. {error}".strip()
    except (RunError, StorageError, OSError) as error:
        message = str(error)
    except ModuleNotFoundError as error:
        package = (error.name or "").partition(".")[0]
        extra = next((name for name in _EXTRAS if package in _EXTRAS[name]), None)
        if extra is None:
            raise
        message = (
            f"{error.name} is missing. Install rlops with its {extra} extra; in a checkout, "
            f'pip install ".[{extra}]".'
        )
    except KeyboardInterrupt as error:
        message, status = f"Interrupted. {error}".strip(), _INTERRUPTED
    print(f"rlops {args.command}: {message}", file=sys.stderr)
    return status
