"""Traces how a policy acts on a batch of any size, with flat and named tensors."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

import rlops
from rlops._core.types import TensorLike
from rlops.agents.policies.batching import SpecNest
from rlops.agents.policies.export import MASK, named_parts
from rlops.agents.policies.portable.pruning import pruned

_TRIED_ROWS = 16


class Acting(NamedTuple):
    """A module whose `act` takes the `inputs` in order, and gives a dict of the `outputs`."""

    module: tf.Module
    inputs: Sequence[tf.TensorSpec]
    outputs: Sequence[str]

    def try_out(self, run: Callable[[Mapping[str, np.ndarray]], Sequence[np.ndarray]]) -> None:
        """Holds a converted model to TensorFlow, since converters also write wrong ones."""
        rng = np.random.default_rng(0)
        for size in 1, _TRIED_ROWS:
            # 0 and 1 suit any input, a mask too.
            inputs = {
                x.name: rng.integers(2, size=[size, *x.shape[1:]]).astype(x.dtype.as_numpy_dtype)
                for x in self.inputs
            }
            expected = self.module.act(*inputs.values())
            for name, result in zip(self.outputs, run(inputs), strict=True):
                wanted = expected[name].numpy()
                # Rounding may break a near tie the other way.
                ties = max(wanted.size // 4, 1)
                if result.shape != wanted.shape or (~_agree(result, wanted)).sum() > ties:
                    raise ValueError(f"Once converted, its {name} is not that of TensorFlow.")


def trace_acting(
    act: Callable[..., tuple[TensorLike, ...]],
    observation: SpecNest,
    state: SpecNest | None,
    mask_size: int | None,
) -> Acting:
    """Of `act(observations, *state, **mask) -> (action, *state)`. The specs are of one item."""
    masks = {} if mask_size is None else {MASK: tf.TensorSpec([mask_size], tf.float32)}
    nests = {"observations": observation} | ({} if state is None else {"state": state})
    items = [pair for name, nest in (nests | masks).items() for pair in named_parts(nest, name)]
    inputs = [tf.TensorSpec([None, *spec.shape], spec.dtype, name) for name, spec in items]

    def flat_act(*flat: tf.Tensor) -> tuple[TensorLike, ...]:
        count = len(flat) - len(masks)
        arguments = tf.nest.pack_sequence_as([*nests.values()], flat[:count])
        return act(*arguments, **dict(zip(masks, flat[count:], strict=True)))

    with rlops.backend("graph"):
        trace = tf.function(flat_act).get_concrete_function(*inputs)
    results = zip(trace.structured_outputs, ["action", "next_state"], strict=False)
    outputs = [name for nest, prefix in results for name, _ in named_parts(nest, prefix)]
    function, module = pruned(trace), tf.Module()
    module.weights = list(trace.variables)
    module.act = tf.function(
        lambda *flat: dict(zip(outputs, function(*flat), strict=True)), inputs, autograph=False
    )
    return Acting(module, inputs, outputs)


def _agree(result: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    if wanted.dtype.kind == "f":
        size = abs(wanted[np.isfinite(wanted)]).max(initial=0)
        return np.isclose(result, wanted, rtol=0, atol=1e-2 * size, equal_nan=True)
    if wanted.dtype.kind == "O":  # ONNX Runtime decodes labels.
        result = np.array([tf.compat.as_bytes(label) for label in result], object)
    return result == wanted
