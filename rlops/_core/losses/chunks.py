"""The softmax of a linear head, from a chunk of tokens and a block of the vocabulary at a time.

Blocks are the outer loop. So each is cast from a half type once, and its gradient is summed in
float32 with no float32 copy of the whole head. Chunks are the inner loop, which skips those
that hold only masked tokens.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple, TypeAlias, TypeVar

import numpy as np
import tensorflow as tf

from rlops._core.interop import private
from rlops._core.maths.axes import axis_size, size_bound
from rlops._core.maths.selection import select

_State = TypeVar("_State")
_Size: TypeAlias = int | tf.Tensor

_BLOCK_WIDTH = 1024
# A tall chunk multiplies faster, and a short one skips more of the masked tokens.
_CHUNKS, _LEAST_HEIGHT, _MOST_HEIGHT = 4, 64, 512
# Fewer tiles than this take less time than a trace.
_TRACED_FROM = 32
# exp of this is 0 in every float type. Unlike −inf, it can be multiplied by that 0.
_NEGLIGIBLE = -1000.0


class _Sums(NamedTuple):
    """Of a row's logits z: their maximum, Σ eᵘ and Σ u·eᵘ for u = z − top, and its token's z.

    The results do not depend on `top`, so every derivative may hold it fixed.
    """

    top: tf.Tensor
    total: tf.Tensor
    moment: tf.Tensor
    taken: tf.Tensor


class _Tiles(NamedTuple):
    """The inputs, laid out for the loops.

    Attributes:
      hidden: `[chunks, height, H]`, with the rows that count first and then zeros.
      weights: `[V, H]`, in any float type.
      bias: `[blocks, width]`, filled up with −inf.
      scale: a scalar that makes the logits `scale·tanh(W h + b)`, or None.
      tokens: `[chunks, height]`.
      vocabulary: `[blocks, width]`, the numbers from 0 up.
      chunks_used: how many chunks have a row that counts.
    """

    hidden: tf.Tensor
    weights: tf.Tensor
    bias: tf.Tensor
    scale: tf.Tensor | None
    tokens: tf.Tensor
    vocabulary: tf.Tensor
    chunks_used: tf.Tensor


class _Gradients(NamedTuple):
    """By the first four fields of `_Tiles`. A loop sums each, or lists it in an array."""

    hidden: tf.Tensor | tf.TensorArray
    weights: tf.Tensor | tf.TensorArray
    bias: tf.Tensor | tf.TensorArray
    scale: tf.Tensor


def linear_log_prob_and_entropy(
    hidden: tf.Tensor,
    weights: tf.Tensor,
    bias: tf.Tensor,
    scale: tf.Tensor | None,
    tokens: tf.Tensor,
    mask: tf.Tensor,
) -> tuple[tf.Tensor, tf.Tensor]:
    """`[N]` each, for the logits `W h + b`, or `scale·tanh` of them; both 0 where masked.

    `hidden` `[N, H]` and `tokens` `[N]` must be 0 where masked. The caller checks the tokens.
    """
    rows, size = size_bound(axis_size(hidden, 0)), axis_size(weights, 0)
    tallest = _clip(rows // _CHUNKS, _LEAST_HEIGHT, _MOST_HEIGHT)
    # Once traced, forward mode can follow neither the loops nor a custom gradient.
    is_forward = private.carries_tangents(
        [x for x in (hidden, weights, bias, scale) if x is not None]
    )
    chunks, height = _split(rows, None if is_forward else tallest)
    blocks, width = _split(size, None if is_forward else _BLOCK_WIDTH)
    # A masked row shares the place of the next one that counts, and adds 0 to it.
    counts = tf.cast(mask, tf.int32)
    places = tf.cumsum(counts, exclusive=True)

    def packed(x: tf.Tensor, *row_shape: _Size) -> tf.Tensor:
        x = tf.math.unsorted_segment_sum(x, places, chunks * height)
        return tf.reshape(x, [chunks, height, *row_shape])

    bias = tf.concat([bias, tf.fill([blocks * width - size], tf.constant(-np.inf, bias.dtype))], 0)
    tiles = _Tiles(
        packed(hidden, axis_size(hidden, 1)),
        weights,
        tf.reshape(bias, [blocks, width]),
        scale,
        packed(tf.cast(tokens, tf.int32)),
        tf.reshape(tf.range(blocks * width), [blocks, width]),
        (tf.reduce_sum(counts) + height - 1) // height,
    )
    sums = _sums(tiles) if is_forward else _sums_with_gradient(tiles)
    sums = _Sums(*(tf.gather(tf.reshape(x, [-1]), places) for x in sums))
    total = select(mask, sums.total, 1)
    log_total = tf.math.log(total)
    log_probs = select(mask, sums.taken - tf.stop_gradient(sums.top)) - log_total
    return log_probs, log_total - select(mask, sums.moment) / total


def _clip(x: _Size, low: int, high: int) -> _Size:
    return min(max(x, low), high) if isinstance(x, int) else tf.minimum(tf.maximum(x, low), high)


def _split(size: _Size, most: _Size | None) -> tuple[_Size, _Size]:
    """The number and the size of the fewest equal parts that hold `size`; both at least 1."""
    size = _clip(size, 1, tf.int32.max)
    parts = 1 if most is None else (size - 1) // most + 1
    return parts, (size - 1) // parts + 1


def _sums_with_gradient(tiles: _Tiles) -> _Sums:
    """`_sums`, with a gradient that makes the logits again in place of keeping them."""
    names = [name for name in _Gradients._fields if getattr(tiles, name) is not None]

    @tf.custom_gradient
    def with_gradient(*inputs: tf.Tensor) -> tuple[_Sums, Callable[..., list[tf.Tensor]]]:
        # An eager tape would keep every tile. A graph's own path must stay open, because
        # `tf.vectorized_map` drops a custom gradient.
        if tf.executing_eagerly():
            inputs = tuple(map(tf.stop_gradient, inputs))
        sums = _traced_if_long(_sums, tiles._replace(**dict(zip(names, inputs, strict=True))))
        top = tf.stop_gradient(sums.top)

        def gradient(*upstream: tf.Tensor | None) -> list[tf.Tensor]:
            given = (tf.zeros_like(top) if g is None else g for g in upstream)
            return list(_traced_if_long(_gradients, tiles, top, _Sums(*given))[: len(names)])

        return sums, gradient

    return with_gradient(*(getattr(tiles, name) for name in names))


def _traced_if_long(loops: Callable[..., _State], tiles: _Tiles, *more: object) -> _State:
    """Eagerly, a tile's many small ops cost more than its products."""
    is_long = tf.executing_eagerly() and len(tiles.hidden) * len(tiles.bias) >= _TRACED_FROM
    return (_traced(loops) if is_long else loops)(tiles, *more)


@functools.cache
def _traced(loops: Callable[..., _State]) -> Callable[..., _State]:
    return tf.function(loops, autograph=False, reduce_retracing=True)


def _sums(tiles: _Tiles) -> _Sums:
    """`[chunks, height]` each, by the running maximum of Milakov and Gimelshein, 2018."""
    chunks, blocks = axis_size(tiles.hidden, 0), axis_size(tiles.bias, 0)

    def add_block(block: _Size, sums: _Sums) -> _Sums:
        weights, bias, vocabulary = _block(tiles, block)

        def add_tile(chunk: _Size, sums: _Sums) -> _Sums:
            old = _Sums(*(tf.gather(x, chunk) for x in sums))
            logits, _ = _logits(tf.gather(tiles.hidden, chunk), weights, bias, tiles.scale)
            top = tf.stop_gradient(tf.maximum(old.top, tf.reduce_max(logits, 1)))
            shift, u = _below(old.top, top), _below(logits, top[:, None])
            decay, exp_u = tf.exp(shift), tf.exp(u)
            is_here, entries = _entries(tf.gather(tiles.tokens, chunk), vocabulary)
            new = _Sums(
                top,
                decay * old.total + tf.reduce_sum(exp_u, 1),
                decay * (old.moment + shift * old.total) + tf.reduce_sum(u * exp_u, 1),
                tf.where(is_here, tf.gather_nd(logits, entries), old.taken),
            )
            if isinstance(chunks, int) and chunks == 1:
                # Under `tf.vectorized_map`, constant folding would empty the choice below.
                return _Sums(*(x[None] for x in new))
            # No `TensorArray`, which neither forward mode nor `tf.vectorized_map` could follow.
            is_chunk = tf.equal(tf.range(chunks), chunk)[:, None]
            return tf.nest.map_structure(lambda x, y: tf.where(is_chunk, x, y), new, sums)

        return _loop(lambda chunk, sums: _if_used(tiles, chunk, add_tile, sums), sums, chunks)

    zeros = tf.zeros_like(tiles.tokens, tiles.hidden.dtype)
    return _loop(add_block, _Sums(zeros + zeros.dtype.min, zeros, zeros, zeros), blocks)


def _gradients(tiles: _Tiles, top: tf.Tensor, upstream: _Sums) -> _Gradients:
    """The gradients by the inputs, from those by the sums."""
    chunks, blocks = axis_size(tiles.hidden, 0), axis_size(tiles.bias, 0)
    skipped = tf.zeros_like(tiles.hidden[0])

    def add_block(block: _Size, whole: _Gradients) -> _Gradients:
        weights, bias, vocabulary = _block(tiles, block)

        def add_tile(chunk: _Size, part: _Gradients) -> _Gradients:
            hidden = tf.gather(tiles.hidden, chunk)
            is_here, entries = _entries(tf.gather(tiles.tokens, chunk), vocabulary)
            by = _Sums(*(tf.gather(g, chunk)[:, None] for g in upstream))
            logits, tanh = _logits(hidden, weights, bias, tiles.scale)
            u = _below(logits, tf.gather(top, chunk)[:, None])
            by_logits = tf.exp(u) * (by.total + by.moment + by.moment * u)
            by_logits = tf.tensor_scatter_nd_add(
                by_logits, entries, select(is_here, by.taken[:, 0])
            )
            by_scale = part.scale
            if tanh is not None:
                by_scale += tf.reduce_sum(by_logits * tanh)
                by_logits *= tiles.scale * (1 - tf.square(tanh))
            return _Gradients(
                tf.matmul(by_logits, weights),
                part.weights + tf.matmul(by_logits, hidden, transpose_a=True),
                part.bias + tf.reduce_sum(by_logits, 0),
                by_scale,
            )

        def add_chunk(chunk: _Size, part: _Gradients) -> _Gradients:
            new = _if_used(tiles, chunk, add_tile, part._replace(hidden=skipped))
            return new._replace(hidden=part.hidden.write(chunk, new.hidden))

        zeros = tf.zeros_like(weights), tf.zeros_like(bias)
        part = _Gradients(_array_like(tiles.hidden), *zeros, whole.scale)
        part = _loop(add_chunk, part, chunks)
        return _Gradients(
            whole.hidden + part.hidden.stack(),
            whole.weights.write(block, tf.cast(part.weights, tiles.weights.dtype)),
            whole.bias.write(block, part.bias),
            part.scale,
        )

    block_shape = tiles.bias.shape[1:].concatenate(tiles.weights.shape[1:])
    whole = _Gradients(
        tf.zeros_like(tiles.hidden),
        tf.TensorArray(tiles.weights.dtype, blocks, element_shape=block_shape),
        _array_like(tiles.bias),
        tf.zeros([], top.dtype),
    )
    whole = _loop(add_block, whole, blocks)
    size, width = axis_size(tiles.weights, 0), axis_size(tiles.weights, 1)
    by_weights = tf.reshape(whole.weights.stack(), [tf.size(tiles.bias), width])[:size]
    return whole._replace(weights=by_weights, bias=whole.bias.stack())


def _block(tiles: _Tiles, block: _Size) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """A block's weights in the type to compute in, its bias, and the numbers of its tokens."""
    vocabulary = tf.gather(tiles.vocabulary, block)
    weights = tf.gather(tiles.weights, tf.minimum(vocabulary, axis_size(tiles.weights, 0) - 1))
    return tf.cast(weights, tiles.hidden.dtype), tf.gather(tiles.bias, block), vocabulary


def _entries(tokens: tf.Tensor, vocabulary: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Whether each row's token is in this block; and its row and column in the tile, if so."""
    columns = tokens - vocabulary[0]
    is_here = (columns >= 0) & (columns < tf.size(vocabulary))
    return is_here, tf.stack([tf.range(tf.size(tokens)), select(is_here, columns)], 1)


def _logits(
    hidden: tf.Tensor, weights: tf.Tensor, bias: tf.Tensor, scale: tf.Tensor | None
) -> tuple[tf.Tensor, tf.Tensor | None]:
    """A tile's logits, and the tanh in them if they have a scale. A bias of −inf stays −inf."""
    logits = tf.nn.bias_add(tf.matmul(hidden, weights, transpose_b=True), bias)
    if scale is None:
        return logits, None
    tanh = tf.tanh(logits)
    return scale * tanh + select(tf.equal(bias, -np.inf), bias), tanh


def _below(logits: tf.Tensor, top: tf.Tensor) -> tf.Tensor:
    return tf.maximum(logits - top, tf.constant(_NEGLIGIBLE, top.dtype))


def _array_like(x: tf.Tensor) -> tf.TensorArray:
    return tf.TensorArray(x.dtype, axis_size(x, 0), element_shape=x.shape[1:])


def _loop(step: Callable[[_Size, _State], _State], state: _State, turns: _Size) -> _State:
    if isinstance(turns, int) and turns == 1:
        return step(0, state)
    return tf.while_loop(
        lambda i, _: i < turns,
        lambda i, state: (i + 1, step(i, state)),
        (0, state),
        parallel_iterations=1,
        maximum_iterations=turns,
    )[1]


def _if_used(
    tiles: _Tiles, chunk: _Size, step: Callable[[_Size, _State], _State], state: _State
) -> _State:
    """Skips a masked chunk. `tf.vectorized_map` could not differentiate a loop that ended early."""
    if tiles.hidden.shape[:1].num_elements() == 1:
        return step(chunk, state)
    return tf.cond(chunk < tiles.chunks_used, lambda: step(chunk, state), lambda: state)
