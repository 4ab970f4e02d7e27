"""Writes a policy as a SavedModel that needs only TensorFlow, and reads one back with checks."""

import hashlib
import inspect
import re
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

import tensorflow as tf

import rlops
from rlops._core import storage
from rlops._core.interop import private
from rlops._core.interop.graphs import op_types
from rlops._core.types import TensorLike
from rlops.agents.policies.batching import SpecNest, unbatch_if, with_fixed_rank

MASK = "legal_actions_mask"
NEEDS_MASK = "This policy learned among the legal actions only. Pass legal_actions_mask."

_KIND = "exported policy"
_FORMAT_VERSION = 1
# TensorFlow sets this directory aside for files that it does not read itself.
_MANIFEST = "assets.extra/rlops.npz"
# What file browsers leave behind.
_LITTER = re.compile(r"(.*/)?(\.DS_Store|\._.*|Thumbs\.db|desktop\.ini|\.directory)")
_PYTHON_OPS = {"PyFunc", "PyFuncStateless", "EagerPyFunc"}
# The spec and default of each optional argument. A SavedModel's arguments are tensors, so a number
# stands in for None.
_OPTIONAL = {
    "epsilon": (tf.TensorSpec(None, tf.float32, "epsilon"), 0.0),
    MASK: (tf.TensorSpec(None, tf.float32, MASK), 1.0),
    "seed": (tf.TensorSpec(None, tf.int64, "seed"), tf.int64.min),
    "batch_size": (tf.TensorSpec([], tf.int32), -1),
}


class Interface(NamedTuple):
    """The methods to export with their arguments' names, and the specs of one item of those."""

    methods: Mapping[str, Sequence[str]]
    observation: SpecNest
    state: SpecNest | None
    mask_size: int | None  # None where the Q-values tell it.
    needs_mask: bool
    observed_mask: Callable[[TensorLike], tf.Tensor] | None  # Reads it from the observations.


class LoadedPolicy(Protocol):
    """An export, which has the methods of the policy that was exported."""

    signatures: Mapping[str, Callable[..., dict[str, tf.Tensor]]]

    def __getattr__(self, name: str) -> Callable[..., TensorLike]: ...


def export_policy(directory: storage.PathLike, policy: object, interface: Interface) -> None:
    """Traces a policy's methods and writes them to `directory`; see `Policy.export`."""
    check_replaceable(storage.as_path(directory))
    module = tf.Module()
    with rlops.backend("graph"):
        serving = _serving_signatures(policy.act, interface)  # type: ignore[attr-defined]
        # An unknown rank lets one trace serve a single observation and a batch.
        parts = named_parts(interface.observation, "observations")
        named = [tf.TensorSpec(None, spec.dtype, name) for name, spec in parts]
        specs = {name: spec for name, (spec, _) in _OPTIONAL.items()} | {
            "observations": tf.nest.pack_sequence_as(interface.observation, named),
            "state": tf.nest.map_structure(
                lambda s: s and tf.TensorSpec(None, s.dtype), interface.state
            ),
            "actions": tf.TensorSpec(None, serving["serving_default"].output_dtypes["action"]),
        }
        for name, arguments in interface.methods.items():
            function = _on_tensors(getattr(policy, name), arguments, interface)
            setattr(module, name, _method(function, [specs[x] for x in arguments]))
        with storage.atomic_directory(directory) as partial:
            tf.saved_model.save(module, str(partial), signatures=serving)
            digests = {name: _digest(partial / name) for name in _files(partial)}
            about = dict(policy=type(policy).__name__, tensorflow=tf.__version__, sha256=digests)
            manifest = partial / _MANIFEST
            storage.save_arrays(manifest, {}, kind=_KIND, version=_FORMAT_VERSION, metadata=about)


def copy_export(source: Path, target: Path) -> None:
    """Writes the export in `source` to `target` too, by the rules of `Policy.export`."""
    check_replaceable(target)
    with storage.atomic_directory(target) as partial:
        shutil.copytree(source, partial, dirs_exist_ok=True)


def load_policy(directory: storage.PathLike) -> LoadedPolicy:
    """`tf.saved_model.load(directory)`, after a check of the export's version and checksums.

    Raises:
      FileNotFoundError: there is no such directory.
      StorageError: it is damaged, of a newer format, or not an exported policy.
    """
    directory = storage.as_path(directory)
    if not directory.is_dir():
        raise FileNotFoundError(f"There is no directory {directory} to load a policy from.")
    for name, digest in _read_manifest(directory).items():
        if not (directory / name).is_file():
            raise storage.DamagedFileError(f"{directory} is damaged: {name} is missing.")
        if _digest(directory / name) != digest:
            raise storage.DamagedFileError(f"{directory} is damaged: {name} fails its checksum.")
    return tf.saved_model.load(str(directory))


def _on_tensors(
    method: Callable[..., TensorLike], arguments: Sequence[str], interface: Interface
) -> Callable[..., TensorLike]:
    """`method`, with the defaults of `_OPTIONAL`."""

    def call(*values: TensorLike) -> TensorLike:
        given = dict(zip(arguments, values, strict=True))
        if "batch_size" in given:
            single = given["batch_size"] < 0
            return unbatch_if(method(tf.where(single, 1, given["batch_size"])), single)
        keywords = {}
        if "seed" in given:
            seed, fresh = given.pop("seed"), tf.random.uniform([], 0, tf.int64.max, tf.int64)
            keywords["seed"] = tf.where(tf.equal(seed, tf.int64.min), fresh, seed)
        if interface.observed_mask and MASK in given:
            mask, observed = given[MASK], interface.observed_mask(given["observations"])
            given[MASK] = tf.cond(tf.rank(mask) > 0, lambda: mask, lambda: observed)
        elif interface.needs_mask and MASK in given:
            tf.debugging.Assert(tf.rank(given[MASK]) > 0, [NEEDS_MASK])
        return method(*given.values(), **keywords)

    kind, none = inspect.Parameter.POSITIONAL_OR_KEYWORD, (None, inspect.Parameter.empty)
    parameters = [inspect.Parameter(x, kind, default=_OPTIONAL.get(x, none)[1]) for x in arguments]
    call.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return call


def _method(body: Callable[..., TensorLike], signature: Sequence[SpecNest]) -> tf.Module:
    """A callable module that owns its variables and lookup tables.

    A bare function refers to them weakly, so `tf.saved_model.load(directory).act(x)` would lose
    them along with the loaded object, before the call.
    """
    function = tf.function(body, input_signature=signature)
    trace = function.get_concrete_function()
    _check_portable(trace.graph)
    method = tf.Module()
    method.__call__ = function
    # Taken from the trace, so that variables in closures and in Keras models are found too.
    method.weights = list(trace.variables)
    method.tables = private.captured_resources(trace)
    return method


def _read_manifest(directory: Path) -> dict[str, str]:
    """The digest of each of an export's files."""
    if not (directory / _MANIFEST).is_file():
        raise storage.DamagedFileError(
            f"{directory} is damaged or not an exported policy: {_MANIFEST} is missing."
        )
    stored = storage.load_arrays(directory / _MANIFEST, kind=_KIND, version=_FORMAT_VERSION)
    return stored.metadata["sha256"]


def check_replaceable(directory: Path) -> None:
    """Raises `FileExistsError` if an export to `directory` would replace anything but an export."""
    if directory.is_file():
        raise FileExistsError(f"export: {directory} is a file; name a directory.")
    try:
        exported = {_MANIFEST, *_read_manifest(directory)}
    except storage.StorageError:
        exported = set()
    others = [x for x in _files(directory) if not (x in exported or _LITTER.fullmatch(x))]
    if others:
        raise FileExistsError(
            f"export: {directory} holds {others[0]}, which is not part of an earlier export. "
            "Move that away, or name another directory."
        )


def _check_portable(graph: tf.Graph) -> None:
    if op_types(graph) & _PYTHON_OPS:
        raise ValueError(
            "export: the network calls Python through tf.py_function or tf.numpy_function, "
            "which a SavedModel cannot hold. Write that part in TensorFlow ops."
        )
    if native := sorted(op for op in op_types(graph) if op.startswith("Rlops")):
        raise ValueError(
            f"export: the network holds a tf.function already traced with the native op {native[0]}"
            ', which would not load without rlops. Trace it under rlops.backend("graph").'
        )


def _serving_signatures(
    act: Callable[..., NamedTuple], interface: Interface
) -> dict[str, tf.types.experimental.ConcreteFunction]:
    """`act` on a batch with flat, named tensors, as TensorFlow Serving and TFLite want."""
    state_specs = [] if interface.state is None else [interface.state]
    states = {f"state_{i}": spec for i, spec in enumerate(tf.nest.flatten(state_specs))}
    observed = dict(named_parts(interface.observation, "observations"))
    items = (observed | states).items()
    inputs = {name: tf.TensorSpec([None, *x.shape], x.dtype, name) for name, x in items}

    def serve(**named: tf.Tensor) -> dict[str, tf.Tensor]:
        observations = tf.nest.pack_sequence_as(interface.observation, [*map(named.pop, observed)])
        state = tf.nest.pack_sequence_as(state_specs, [*map(named.pop, states)])
        outputs = act(observations, *state, **named)._asdict()
        outputs = tf.nest.map_structure(with_fixed_rank, outputs)
        next_state = tf.nest.flatten(outputs.pop("state", []))
        return outputs | dict(zip(states, next_state, strict=True))

    trace = tf.function(serve).get_concrete_function
    if MASK not in interface.methods["act"]:
        return {"serving_default": trace(**inputs)}
    plain = None if interface.needs_mask else trace(**inputs)
    # TFLite prepares its kernels for a size of 1 wherever a size is unknown.
    size = interface.mask_size
    if size is None:
        any_size = plain or trace(**inputs, **{MASK: tf.TensorSpec([None, None], name=MASK)})
        size = any_size.structured_outputs["q_values"].shape[-1]
    masked = trace(**inputs, **{MASK: tf.TensorSpec([None, size], tf.float32, MASK)})
    return {"serving_default": plain or masked, "serving_masked": masked}


def named_parts(spec: SpecNest, name: str) -> list[tuple[str, tf.TensorSpec]]:
    """Each part of a nest in the order of `tf.nest`, with a name such as `observations_arm_0`.

    Names that would be alike, such as those of the keys `v` and `V`, end in their position.
    """

    def paths(spec: SpecNest, name: str) -> Iterator[str]:
        if not isinstance(spec, Mapping | tuple | list):
            yield re.sub(r"[^a-z0-9]", "_", name.lower())
            return
        for key in sorted(spec) if isinstance(spec, Mapping) else range(len(spec)):
            yield from paths(spec[key], f"{name}_{key}")  # type: ignore[index]

    names = list(paths(spec, name))
    while len(set(names)) < len(names):
        names = [f"{x}_{i}" if names.count(x) > 1 else x for i, x in enumerate(names)]
    return list(zip(names, tf.nest.flatten(spec), strict=True))


def _files(directory: Path) -> list[str]:
    paths = (path for path in directory.rglob("*") if path.is_file())
    return sorted(path.relative_to(directory).as_posix() for path in paths)


def _digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()
