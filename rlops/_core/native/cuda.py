"""The optional CUDA library. It is loaded, and checked, when a GPU first needs it."""

import dataclasses
import threading

import tensorflow as tf

from rlops._core.native import cuda_check, loader

PATH = loader.DIRECTORY / "librlops_cuda.so"

# Filled by `Primitive.has_cuda_kernel`. The gradient op of each has a kernel too.
KERNELS: dict[str, cuda_check.Kernel] = {}

_BUILD = (
    "install the CUDA wheel for this TensorFlow, or build one after `./configure.sh --cuda` "
    "(in a checkout: `python -m tools.nvcc`)."
)
_LOCK = threading.Lock()

# What the check under XLA found wrong with each op that has had it; None if nothing.
_XLA_PROBLEMS: dict[str, str | None] = {}


def obstacle(op: str) -> str | None:
    """Says why `op` cannot run on a GPU, if it cannot."""
    if op not in KERNELS:
        return f"{op} has no kernel for GPU."
    if not _gpus():
        return "TensorFlow sees no GPU."
    found = library()
    if found is None:
        return f"This build of rlops has no CUDA library; {_BUILD}"
    return found.problem


def obstacle_under_xla(op: str) -> str | None:
    """Says why a GPU rules `op` out under XLA, which may compile it for any of them."""
    if not _gpus():
        return None
    if reason := obstacle(op):
        return f"XLA may compile this for a GPU. {reason}"
    # Each op is checked when it is first needed, since that takes several compilations.
    with _LOCK:
        if op not in _XLA_PROBLEMS and not problem_under_xla():
            problem = _XLA_PROBLEMS[op] = _check_under_xla(op)
            if problem:
                loader.warn(problem)
        return problem_under_xla()


def problem_under_xla() -> str | None:
    """How a kernel failed its check under XLA, if one has. That puts them all out of use there."""
    return next(filter(None, _XLA_PROBLEMS.values()), None)


def library() -> loader.Library | None:
    """The outcome of loading the library; None if this build has none, which is no fault."""
    with _LOCK:
        if "cuda" not in loader.LIBRARIES and loader.CPU.ops is not None and PATH.exists():
            loaded = loader.LIBRARIES["cuda"] = _load()
            if loaded.problem:
                loader.warn(loaded.problem)
    return loader.LIBRARIES.get("cuda")


def _gpus() -> list[str]:
    return [f"/GPU:{i}" for i in range(len(tf.config.get_visible_devices("GPU")))]


def _load() -> loader.Library:
    cure = f"Only GPUs are affected; {_BUILD}"
    loaded = loader.load(PATH, built_for={"tensorflow": tf.__version__}, cure=cure)
    if loaded.ops is None:
        return loaded
    for gpu in _gpus():
        if fault := cuda_check.fault(gpu, KERNELS):
            problem = (
                f"{PATH} failed its self-check on {gpu}: {fault}. Only GPUs are affected. It needs "
                "compute capability 7.5 or later and a driver for its CUDA version; if you have "
                "both, please report this with the output of `rlops doctor`."
            )
            return dataclasses.replace(loaded, ops=None, problem=problem)
    return loaded


def _check_under_xla(op: str) -> str | None:
    for gpu in _gpus():
        if fault := cuda_check.fault(gpu, {op: KERNELS[op]}, under_xla=True):
            return (
                f"{PATH} failed its self-check under XLA on {gpu}: {fault}. Only functions that "
                "XLA compiles are affected. Please report this with the output of `rlops doctor`."
            )
    return None
