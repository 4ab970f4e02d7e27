"""A hot computation that exists twice: as a native op, and as a twin in stock TensorFlow ops."""

import functools
import inspect
import uuid
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import tensorflow as tf

from rlops._core.checking import checks
from rlops._core.interop import device, private, private_functions
from rlops._core.native import backend, choice, cuda, cuda_check, portable, xla

# One tensor or a tuple of them, as the twin's own signature says.
Results: TypeAlias = Any
Twin: TypeAlias = Callable[..., Results]
Inputs: TypeAlias = Sequence[tf.Tensor | None]
Attribute: TypeAlias = str | bool


class Node(NamedTuple):
    """One native call, as its gradient sees it.

    Attributes:
      inputs: as the twin takes them, with None for those that are absent.
      outputs: its results.
      flags: its bool attribute, if it has one, by name.
      run: calls another primitive in the way that this one was called: as an op, or portably.
      wants: whether the gradient by the input at a position may be used.
    """

    inputs: Inputs
    outputs: Sequence[tf.Tensor]
    flags: Mapping[str, bool]
    run: Callable[..., Results]
    wants: Callable[[int], bool]


Gradient: TypeAlias = Callable[..., Inputs]


class Primitive:
    """The twin's positional parameters are the op's inputs, and those that may be None are its
    optional inputs. Its keyword-only parameters are the op's attributes.

    Attributes:
      graph: the twin. A caller that needs gradients which the op does not give calls it directly.
    """

    def __init__(
        self,
        op: str,
        graph: Twin,
        parameters: Mapping[str, bool],
        differentiable_by: Sequence[str],
        xla_from: int | None = None,
        output_types: Sequence[tf.DType | None] = (),
        in_place: bool = False,
    ) -> None:
        """`parameters` says of each input whether it is optional; see `primitive` for the rest."""
        self.op, self.graph, self._in_place = op, graph, in_place
        self._parameters, self._xla_from, self._output_types = parameters, xla_from, output_types
        self._optional = [i for i, optional in enumerate(parameters.values()) if optional]
        self._sources = [list(parameters).index(name) for name in differentiable_by]
        attributes = inspect.signature(graph).parameters
        self._flags = [
            name
            for name, p in attributes.items()
            if p.annotation is bool and p.kind is p.KEYWORD_ONLY
        ]
        # Only the forward call can find a fault, so its gradient needs no name for one.
        self._nameless = {"argument": "input"} if "argument" in attributes else {}
        self._native_gradients: list[tuple[Primitive, list[int]]] = []
        self._gradient: Gradient = self._default_gradient
        if self._sources:
            tf.RegisterGradient(op)(self._gradient_of_op)
        else:
            tf.no_gradient(op)

    def __call__(self, *inputs: tf.Tensor | None, **attributes: Attribute) -> Results:
        if tf.executing_eagerly():
            run = self.native if backend.runs_natively(self.op) else self._twin
            return run(*inputs, **attributes)
        target = device.target()
        if (target == "XLA" and not self._suits_xla(inputs)) or not backend.runs_natively(self.op):
            return self._twin(*inputs, **attributes)
        if target != "XLA" and (choice.chosen() == "native" or _is_for_a_session()):
            # XLA's error at this op would show no other text of ours.
            name = "use_backend_auto_for_XLA" if choice.chosen() == "native" else self.op
            return self.native(*inputs, name=name, **attributes)
        if _is_for_a_session() or private.inside_save() or not private_functions.is_available():
            return self._twin(*inputs, **attributes)
        return self.portable(*inputs, target=target, **attributes)

    def _twin(self, *inputs: tf.Tensor | None, **attributes: Attribute) -> Results:
        if not self._sources:
            inputs = tuple(x if x is None else tf.stop_gradient(x) for x in inputs)
        return self.graph(*inputs, **attributes)

    def native(self, *inputs: tf.Tensor | None, **attributes: Attribute) -> Results:
        """Runs the op, whatever the backend."""
        packed: list[tf.Tensor | list[tf.Tensor] | None] = list(inputs)
        for i in self._optional:
            packed[i] = [] if inputs[i] is None else [inputs[i]]
        return backend.native(self.op)(*packed, caller=checks.current().function, **attributes)

    def portable(self, *inputs: tf.Tensor | None, target: str, **attributes: Attribute) -> Results:
        """Puts the twin into the graph, as a function that this process runs by the kernel.

        So one trace serves outside XLA and inside, and can be saved or frozen. The op must be able
        to run on `target`. The gradient is the op's, made of more such functions.
        """
        present = tuple(i for i, x in enumerate(inputs) if x is not None)
        given = [x for x in inputs if x is not None]
        flags = tuple(bool(attributes[name]) for name in self._flags)

        def twin(*given: tf.Tensor) -> list[tf.Tensor]:
            with choice.backend("graph"), tf.name_scope(self.op):  # It names inner loops too.
                results = self._twin(*self._spread(present, given), **attributes)
            return [tf.convert_to_tensor(y) for y in tf.nest.flatten(results)]

        def op(*given: tf.Tensor) -> list[tf.Tensor]:
            return tf.nest.flatten(self.native(*self._spread(present, given), **attributes))

        def custom_call(*given: tf.Tensor) -> list[tf.Tensor]:
            spread, types = self._spread(present, given), self._output_types
            return xla.call(
                self.op, spread, flag=any(flags), output_types=types, in_place=self._in_place
            )

        function = portable.function(self.op, given, target, twin, op, custom_call)
        name, gradient = _portable_gradient(self, present, flags, target)
        results = function(given, gradient)
        if self._sources:
            private.record_on_tapes(name, given, *results)
        return results[0] if len(results) == 1 else tuple(results)

    def _spread(self, present: Sequence[int], given: Sequence[tf.Tensor]) -> Inputs:
        """The twin's inputs, from those that are `given` and their positions."""
        by_position = dict(zip(present, given, strict=True))
        return [by_position.get(i) for i in range(len(self._parameters))]

    def gradient(self, function: Gradient) -> Gradient:
        """Replaces the op's gradient by `function(node, *upstream)`, with one result an input."""
        self._gradient = function
        return function

    def has_gradient_kernel(self, op: str, *, upstreams: int, by: Sequence[str]) -> "Primitive":
        """Declares a native op for the gradients `by` some inputs. The twin gives any others.

        That op takes the gradients of the `upstreams` results, and then this op's inputs. Its own
        gradient, and so every higher derivative, comes from the twin.
        """
        sources = [list(self._parameters).index(name) for name in by]

        def twin(*inputs: tf.Tensor | None, **flags: bool) -> Results:
            forward = functools.partial(self.graph, **self._nameless, **flags)
            gradients = pull_back(forward, inputs[upstreams:], inputs[:upstreams], sources)
            # The op gives zeros, in the shape of a result, for an input that is absent.
            found = [tf.zeros_like(inputs[0]) if g is None else g for g in gradients]
            return found[0] if len(found) == 1 else tuple(found)

        parameters = {f"upstream_{i}": False for i in range(upstreams)} | dict(self._parameters)
        kernel = Primitive(op, twin, parameters, list(parameters))
        kernel._flags = self._flags
        self._native_gradients.append((kernel, sources))
        return kernel

    def has_cuda_kernel(self, samples: cuda_check.Sampler) -> cuda_check.Sampler:
        """Declares a CUDA kernel, which must match the twin on the decorated function's inputs."""
        custom_call = functools.partial(self.portable, target="XLA")
        cuda.KERNELS[self.op] = cuda_check.Kernel(self.native, custom_call, self.graph, samples)
        return samples

    def _default_gradient(self, node: Node, *upstream: tf.Tensor) -> Inputs:
        wanted = [i for i in self._sources if node.inputs[i] is not None and node.wants(i)]
        found: dict[int, tf.Tensor | None] = {}
        for kernel, sources in self._native_gradients:
            if any(i in wanted for i in sources):
                results = tf.nest.flatten(node.run(kernel, *upstream, *node.inputs, **node.flags))
                found.update(zip(sources, results, strict=True))
        if rest := [i for i in wanted if i not in found]:
            twin = functools.partial(self.graph, **self._nameless, **node.flags)
            found.update(zip(rest, pull_back(twin, node.inputs, upstream, rest), strict=True))
        return [found[i] if i in wanted else None for i in range(len(node.inputs))]

    def _gradient_of_op(self, op: tf.Operation, *upstream: tf.Tensor | None) -> Inputs:
        # An attribute is slow to read eagerly, so none is read where the count of inputs tells.
        any_optional = len(op.inputs) > len(self._parameters) - len(self._optional)
        present = [
            i
            for i, (name, optional) in enumerate(self._parameters.items())
            if not optional or (any_optional and op.get_attr(f"has_{name}"))
        ]
        flags = {name: op.get_attr(name) for name in self._flags}
        return self._gradient_of_call(present, flags, Primitive.native, op, *upstream)

    def _gradient_of_call(
        self,
        present: Sequence[int],
        flags: Mapping[str, bool],
        run: Callable[..., Results],
        op: tf.Operation,
        *upstream: tf.Tensor | None,
    ) -> Inputs:
        def wants(position: int) -> bool:
            return not private.gradient_is_unwanted(op, present.index(position))

        node = Node(self._spread(present, op.inputs), op.outputs, flags, run, wants)
        gradients = self._gradient(node, *_with_zeros(upstream, op.outputs))
        return [gradients[i] for i in present]

    def _suits_xla(self, inputs: Inputs) -> bool:
        """Whether a custom call was asked for, or is faster."""
        if choice.chosen() == "native":
            return True
        least = self._xla_from
        sizes = [x.shape.num_elements() for x in inputs if x is not None]
        return least is not None and any(size is None or size >= least for size in sizes)


def _is_for_a_session() -> bool:
    """Whether ops go to a TensorFlow 1 graph, which is run with no library but its own."""
    return not (tf.inside_function() and tf.compat.v1.executing_eagerly_outside_functions())


@functools.cache
def _portable_gradient(
    called: Primitive, present: tuple[int, ...], flags: tuple[bool, ...], target: str
) -> tuple[str, Gradient]:
    """The gradient of one form of `called.portable`, and the name under which tapes find it."""
    named = dict(zip(called._flags, flags, strict=True))
    # Not by asking again, since the gradient of a compiled function may be traced outside of it.
    run = functools.partial(Primitive.portable, target=target)

    def gradient(op: tf.Operation, *upstream: tf.Tensor | None) -> Inputs:
        if not called._sources:
            return [None] * len(present)
        with choice.backend("graph"):
            return called._gradient_of_call(present, named, run, op, *upstream)

    name = f"{called.op}Call{uuid.uuid4().hex}"
    tf.RegisterGradient(name)(gradient)
    return name, gradient


def primitive(
    op: str,
    *,
    differentiable_by: Sequence[str] = (),
    xla_from: int | None = None,
    output_types: Sequence[tf.DType | None] = (),
    in_place: bool = False,
) -> Callable[[Twin], Primitive]:
    """Declares the decorated function to be the twin of the native `op`.

    Args:
      op: its name in rlops/cc/ops/specs.cc.
      differentiable_by: the inputs that get a gradient.
      xla_from: how many elements the largest input must have for the kernel to beat the twin under
        XLA, which cannot fuse across a custom call. None where the twin is never slower.
      output_types: the type of each result, None for the inputs' float type. By default, all are.
      in_place: whether each result is the input in the same place, updated, as its spec says.
    """

    def declare(graph: Twin) -> Primitive:
        parameters = {
            p.name: p.annotation == tf.Tensor | None
            for p in inspect.signature(graph).parameters.values()
            if p.kind is not p.KEYWORD_ONLY
        }
        return Primitive(op, graph, parameters, differentiable_by, xla_from, output_types, in_place)

    return declare


def pull_back(
    function: Twin, inputs: Inputs, upstream: Inputs, sources: Sequence[int]
) -> list[tf.Tensor | None]:
    """The gradients of `function` by the inputs at `sources`; None where there is none."""
    # Fresh tensors, or one that is passed twice would count its gradient twice.
    inputs = [x if x is None else tf.identity(x) for x in inputs]
    watched = {i: x for i in sources if (x := inputs[i]) is not None and x.dtype.is_floating}
    if tf.executing_eagerly():
        with tf.GradientTape() as tape:
            tape.watch(watched)
            outputs = tf.nest.flatten(function(*inputs))
        found = tape.gradient(outputs, list(watched.values()), list(upstream))
    else:
        # No tape, since forward mode stops all tapes while it differentiates a traced function.
        outputs = tf.nest.flatten(function(*inputs))
        found = tf.gradients(outputs, list(watched.values()), list(upstream))
    gradients = dict(zip(watched, found, strict=True))
    return [gradients.get(i) for i in sources]


def _with_zeros(upstream: Inputs, outputs: Sequence[tf.Tensor]) -> list[tf.Tensor]:
    return [tf.zeros_like(y) if g is None else g for g, y in zip(upstream, outputs, strict=True)]
