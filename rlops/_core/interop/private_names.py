"""Where TensorFlow keeps each name that it does not promise to keep. Each is imported at use.

Whoever asks for one must be able to do without it, at a cost in speed alone.
"""

import functools
import pkgutil
from collections.abc import Callable
from typing import Any

PATHS = (
    "tensorflow.compiler.tf2xla.python.xla:call_module",
    "tensorflow.compiler.tf2xla.python.xla:dynamic_update_slice",
    "tensorflow.compiler.tf2xla.python.xla:remove_dynamic_dimension_size",
    "tensorflow.python.eager.context:context",
    "tensorflow.python.eager.context:eager_mode",
    "tensorflow.python.eager.execute:quick_execute",
    "tensorflow.python.framework.function:_from_definition",
    "tensorflow.python.framework.ops:EagerTensor",
    "tensorflow.python.saved_model.save_context:in_save_context",
    "tensorflow:__internal__.autograph.control_status_ctx",
    "tensorflow:__internal__.autograph.tf_convert",
    "tensorflow:__internal__.get_enclosing_xla_context",
    "tensorflow:__internal__.record_gradient",
)


@functools.cache
def find(name: str) -> Callable[..., Any] | None:
    """The function or class whose path ends in `name`, or None if this TensorFlow has moved it."""
    (path,) = (path for path in PATHS if path.endswith((f":{name}", f".{name}")))
    return _resolve(path)


def missing() -> list[str]:
    """The full names of all that this TensorFlow has moved."""
    return [path.replace(":", ".") for path in PATHS if _resolve(path) is None]


def _resolve(path: str) -> Callable[..., Any] | None:
    try:
        return pkgutil.resolve_name(path)  # type: ignore[no-any-return]
    except (ImportError, AttributeError):
        return None
