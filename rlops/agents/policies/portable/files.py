"""Writes a model in the format that its file's suffix names, or refuses to."""

import importlib
from collections.abc import Callable

from rlops._core import storage
from rlops.agents.policies.portable.tracing import Acting

# Each is imported at use, since it may need an extra.
_FORMATS = {".onnx": "onnx_format", ".tflite": "tflite_format"}
_LONGEST_REASON = 400


def is_model_file(path: storage.PathLike) -> bool:
    """Whether its suffix is that of ONNX or of TFLite."""
    return storage.as_path(path).suffix.lower() in _FORMATS


def write_model(path: storage.PathLike, trace: Callable[[], Acting]) -> None:
    """Converts what `trace` gives, and writes it by the rules of `Policy.export`."""
    path = storage.as_path(path)
    kind = importlib.import_module(f".{_FORMATS[path.suffix.lower()]}", __package__)
    if path.exists() and not (
        path.is_file() and (not path.stat().st_size or kind.is_model(path.read_bytes()))
    ):
        raise FileExistsError(
            f"export: {path} exists, and is no {kind.NAME} model. Move it, or name another file."
        )
    acting = trace()
    try:
        contents = kind.convert(acting)
    except (MemoryError, OSError):
        raise
    except Exception as error:  # The converters and runtimes share no class of errors.
        raise ValueError(
            f"export: {kind.NAME} cannot hold this policy, though a SavedModel may. "
            f"{_reason(error)}"
        ) from error
    with storage.atomic_file(path) as file:
        file.write(contents)


def _reason(error: Exception) -> str:
    """Its message, less the stack that TFLite gives for each op."""
    lines = str(error).splitlines()
    telling = [x.partition("error: ")[2] for x in lines if "error: " in x] or lines
    return " ".join(" ".join(dict.fromkeys(telling)).split())[:_LONGEST_REASON]
