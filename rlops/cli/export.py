"""Write a saved run's policy as an ONNX model, a TFLite model or a SavedModel."""

import argparse

from rlops._core.storage import as_path
from rlops.agents.errors import RunError
from rlops.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declares the command's options."""
    options.add_run_arguments(parser)
    add = parser.add_argument_group("the export").add_argument
    about = "an .onnx or a .tflite file; with no suffix, the directory of a SavedModel"
    add("--out", type=as_path, required=True, metavar="PATH", help=about)
    add("--no-sample", action="store_true", help="the most likely actions of a run with --sample")


def run(args: argparse.Namespace) -> int:
    """Writes the export, and says which policy that is."""
    from rlops.agents.policies.portable.files import is_model_file

    if args.out.suffix and not is_model_file(args.out):
        raise RunError(
            "--out must end in .onnx or .tflite, or have no suffix for a SavedModel; got "
            f"{args.out.name}."
        )
    trained = options.load_chosen_run(args)
    if args.no_sample:
        trained.policy.samples = False
    try:
        trained.policy.export(args.out)
    except (ValueError, FileExistsError) as error:
        raise RunError(str(error).removeprefix("export: ")) from error
    print(f"Saved {args.out}: {options.describe(trained)}")
    return 0
