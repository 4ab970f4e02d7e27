"""The linear recurrence under every return estimator."""

import functools
from collections.abc import Callable, Iterator, Sequence

import tensorflow as tf

from rlops._core.interop import private
from rlops._core.maths.axes import axis_size, last_row, size_bound
from rlops._core.maths.selection import masked_product, masked_product_value, zero_if_unused
from rlops._core.native.cuda_check import Draws, Sample
from rlops._core.native.primitive import Inputs, Node, primitive

_Scan = Callable[..., tf.Tensor]

# The names under which tapes record the loop of stock ops, by `reverse`. No graph holds them.
_LOOP_OPS = {False: "RlopsForwardLoop", True: "RlopsReverseLoop"}


def scan_steps(
    step: Callable[..., tf.Tensor], initial: tf.Tensor, inputs: Sequence[tf.Tensor], reverse: bool
) -> tf.Tensor:
    """Stacks `y = step(y, *rows)` over `[T, N]` inputs. Unlike `tf.scan`, it allows T = 0."""
    steps = axis_size(inputs[0], 0)
    known = isinstance(steps, int)
    if known and steps == 0:
        return inputs[0]
    results = tf.TensorArray(
        initial.dtype, steps if known else steps + 1, element_shape=initial.shape
    )
    if not known:
        # A spare row, since XLA cannot compile a read from an empty tensor even if it never runs.
        inputs = [tf.pad(x, [[0, 1], [0, 0]]) for x in inputs]
        results = results.write(steps, initial)

    def body(i: tf.Tensor, y: tf.Tensor, results: tf.TensorArray) -> tuple[tf.Tensor, ...]:
        t = steps - 1 - i if reverse else i
        y = step(y, *(tf.gather(x, t) for x in inputs))
        y.set_shape(initial.shape)
        return i + 1, y, results.write(t, y)

    # XLA needs the bound to keep each step's values for a derivative of the loop itself.
    bound = size_bound(steps) if private.inside_xla() else None
    _, _, results = tf.while_loop(
        lambda i, *_: i < steps, body, (0, initial, results), maximum_iterations=bound
    )
    stacked = results.stack()
    return stacked if known else stacked[:-1]


def _loop(x: tf.Tensor, a: tf.Tensor, initial: tf.Tensor, *, reverse: bool) -> tf.Tensor:
    def step(y: tf.Tensor, x_t: tf.Tensor, a_t: tf.Tensor) -> tf.Tensor:
        return x_t + masked_product_value(a_t, y)

    return scan_steps(step, initial, (x, a), reverse)


# Eager steps cost many times more than traced ones.
_traced_loop = tf.function(_loop, autograph=False, reduce_retracing=True)


def _adjoint(
    scan: _Scan, a: tf.Tensor, initial: tf.Tensor, y: tf.Tensor, upstream: tf.Tensor, reverse: bool
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """The gradients by x, a and the initial value: the same scan, run the other way."""
    zero = tf.zeros_like(initial)
    if reverse:
        sums = scan(_join(upstream, zero[None]), _join(zero[None], a), zero, reverse=False)
        d_x, d_initial, carried = sums[:-1], last_row(sums), _join(y, initial[None])[1:]
    else:
        sums = scan(_join(zero[None], upstream), _join(a, zero[None]), zero, reverse=True)
        d_x, d_initial, carried = sums[1:], sums[0], _join(initial[None], y)[:-1]
    return d_x, masked_product(d_x, zero_if_unused(a, carried)), d_initial


def _join(*parts: tf.Tensor) -> tf.Tensor:
    return tf.concat(parts, 0)


@primitive("RlopsRecurrence", differentiable_by=["x", "a", "initial"], xla_from=512)
def recurrence(x: tf.Tensor, a: tf.Tensor, initial: tf.Tensor, *, reverse: bool) -> tf.Tensor:
    """`y[t] = x[t] + a[t]·y[t+1]` if `reverse`, else with `y[t−1]`; `[T, N]`, from `initial` `[N]`.

    Where `a[t]` is 0 the neighbour is not read, so NaN does not cross the end of an episode.
    """
    is_recorded = private.can_record_on_tapes()

    @tf.custom_gradient
    def scan(*inputs: tf.Tensor) -> tuple[tf.Tensor, Callable[..., tuple[tf.Tensor, ...]]]:
        loop = _traced_loop if tf.executing_eagerly() else _loop
        # A graph's own path stays open, because `tf.vectorized_map` drops a custom gradient.
        is_closed = tf.executing_eagerly() or (is_recorded and private.carries_tangents(inputs))
        result = loop(*(map(tf.stop_gradient, inputs) if is_closed else inputs), reverse=reverse)
        result.set_shape(x.shape)
        # Once traced, forward mode ignores a custom gradient and would give 0. It does follow this.
        if is_recorded:
            private.record_on_tapes(_LOOP_OPS[reverse], inputs, result)

        def gradient(upstream: tf.Tensor) -> tuple[tf.Tensor, ...]:
            # Only `y` has a gradient in a graph, but forward mode comes here before `y` exists.
            output = result if y is None else y
            return _adjoint(recurrence.graph, a, initial, output, upstream, reverse)

        return result, gradient

    y = None
    y = scan(x, a, initial)
    return y


@recurrence.gradient
def _gradient(node: Node, upstream: tf.Tensor) -> Inputs:
    _, a, initial = node.inputs
    scan = functools.partial(node.run, recurrence)
    return _adjoint(scan, a, initial, node.outputs[0], upstream, node.flags["reverse"])


def _loop_gradient(reverse: bool, op: tf.Operation, upstream: tf.Tensor) -> Inputs:
    _, a, initial = op.inputs
    return _adjoint(recurrence.graph, a, initial, op.outputs[0], upstream, reverse)


for _reverse, _name in _LOOP_OPS.items():
    tf.RegisterGradient(_name)(functools.partial(_loop_gradient, _reverse))


# One shape for a thread to a column, and one for the parallel scan in several chunks.
CUDA_SCAN_SHAPES = [(3, 5), (200, 17)]


@recurrence.has_cuda_kernel
def _samples(draw: Draws) -> Iterator[Sample]:
    for shape in CUDA_SCAN_SHAPES:
        inputs = [draw.reals(*shape), draw.discounts(*shape), draw.reals(shape[1])]
        yield Sample(inputs, {"reverse": False})


def accumulate(x: tf.Tensor, a: tf.Tensor) -> tf.Tensor:
    """`y[t] = x[t] + a[t]·y[t+1]` over `[T, B]`, with nothing after the last step."""
    return recurrence(x, a, tf.zeros([axis_size(x, 1)], x.dtype), reverse=True)
