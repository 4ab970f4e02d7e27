"""Every function gives its oracle's values, for every kind of input."""

import keras
import numpy as np
import pytest
import sonnet as snt
import tensorflow as tf

from tests.conformance.case import leaves
from tests.conformance.comparing import assert_close
from tests.conformance.docstrings import assert_documented_outputs
from tests.conformance.registry import for_each_case

TOLERANCES = {tf.float64: 1e-9, tf.float32: 2e-5, tf.float16: 2e-3, tf.bfloat16: 1.6e-2}
# The places of the results that are samples, gradients or elementwise transforms.
KEEP_THEIR_TYPE = dict.fromkeys(
    [
        "add_dirichlet_noise",
        "add_gaussian_noise",
        "batched_index",
        "clip_gradient",
        "extract_subsequences",
        "masked_logits",
        "power",
        "signed_expm1",
        "signed_hyperbolic",
        "signed_logp1",
        "signed_parabolic",
        "squashed_gaussian_sample",
        "standardize",
        "straight_through_sample",
        "td3_target_action",
    ],
    (0,),
) | dict(add_ornstein_uhlenbeck_noise=(0, 1), dpg=(1, 2, 3), dpg_loss=(1,))
# A distribution or a critic of the caller's does part of their arithmetic, in its own type.
COMPUTED_BY_THE_CALLER = ("dpg", "policy_entropy_loss", "sampled_policy_distillation_loss")


def as_seen(case, tensors):
    """The inputs after rounding, for the oracle."""
    return {
        k: v.numpy().astype(float) if k in case.floats else v.numpy() for k, v in tensors.items()
    }


def assert_float_type(outputs, dtype):
    assert {y.dtype for y in outputs if y.dtype.is_floating} <= {dtype}


@for_each_case
def test_float_types(case):
    """From a half type, a result has float32's accuracy unless it goes back to that type."""
    for dtype in TOLERANCES:
        tensors = case.tensors(case.draw(), dtype)
        expected = case.expected(as_seen(case, tensors))
        for backend in case.backends():
            outputs = leaves(case(tensors))
            narrow = KEEP_THEIR_TYPE.get(case.function.__name__, ())
            for i, (y, wanted) in enumerate(zip(outputs, expected, strict=True)):
                kept = dtype if i in narrow or dtype is tf.float64 else tf.float32
                rounded = dtype if case.function.__name__ in COMPUTED_BY_THE_CALLER else kept
                assert_close(
                    [y], [wanted], TOLERANCES[rounded], f"{backend} {dtype.name} result {i}"
                )
                if case.floats:
                    assert_float_type([y], kept)


class Holder(snt.Module):
    def __init__(self, value):
        super().__init__()
        self.variable = tf.Variable(value)


@for_each_case
def test_containers(case):
    tensors = case.tensors(case.draw(1), tf.float32)
    expected = case.expected(as_seen(case, tensors))
    containers = {
        "NumPy": lambda x: x.numpy(),
        "list": lambda x: x.numpy().tolist(),
        "Sonnet": lambda x: Holder(x).variable,
        "Keras": lambda x: keras.Variable(x.numpy(), dtype=x.dtype.name, trainable=False),
    }
    for label, contain in containers.items():
        outputs = leaves(case({k: contain(v) for k, v in tensors.items()}))
        assert_close(outputs, expected, TOLERANCES[tf.float32], label)
        assert_float_type(outputs, tf.float32)


@pytest.mark.deep
@for_each_case
def test_mixed_types(case):
    """Beside a float32 network output: float64 arrays, bool discounts, integer rewards."""
    types = [
        dict(discount=bool, reward=np.int32, index=np.uint8, length=np.float32, mask=np.float32),
        dict(discount=np.int64, reward=np.int8, index=np.int16, length=np.int32, mask=np.uint8),
        dict(index=np.uint64, length=np.uint8, mask=np.int64),
    ]
    for chosen, wrap in zip(types, (np.asarray, tf.constant, np.asarray), strict=True):
        inputs, given = case.draw(2), {}
        for name, sample in case.samples.items():
            if case.floats[:1] == [name]:
                given[name] = tf.constant(inputs[name], tf.float32)
            elif sample.kind in chosen:
                given[name] = wrap(inputs[name].astype(chosen[sample.kind]))
                inputs[name] = np.asarray(given[name]).astype(inputs[name].dtype)
            else:
                given[name] = inputs[name]
        for backend in case.backends():
            outputs = leaves(case(given))
            assert_close(outputs, case.expected(inputs), TOLERANCES[tf.float32], backend)
            assert_float_type(outputs, tf.float32)


@for_each_case
def test_sizes_of_one(case):
    letters = {token[0] for s in case.samples.values() for token in s.shape.split()}
    for letter in sorted(letters & set("TBA")) or ["B"]:
        inputs = case.draw(**{letter: 1})
        for backend in case.backends():
            outputs = leaves(case(case.tensors(inputs)))
            assert_close(outputs, case.expected(inputs), note=f"{backend} {letter} = 1")


@pytest.mark.deep
@for_each_case
def test_empty(case):
    for sizes in ({"T": 0}, {"B": 0}):
        tensors = case.tensors(case.draw(**sizes))
        for _ in case.backends():
            assert_documented_outputs(case, case(tensors), case.sizes | sizes)
            outputs, gradients = case.evaluate(tensors)
            assert not any(np.isnan(np.asarray(y, float)).any() for y in outputs)
            assert all(g.shape == tensors[name].shape for name, g in gradients.items())
