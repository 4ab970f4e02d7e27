"""Every function refuses bad discounts and flags, and in strict mode names the NaN that it uses."""

import re

import numpy as np
import pytest
import tensorflow as tf

import rlops
from tests.conformance.case import leaves
from tests.conformance.comparing import assert_close
from tests.conformance.registry import CASES, for_each_case, for_kernels_or_slowly
from tests.conformance.test_gradients import unused_entries

Refused = tf.errors.InvalidArgumentError


def with_first(inputs, name, value):
    changed = np.array(inputs[name], float)
    changed.flat[0] = value
    return inputs | {name: changed}


def bad_inputs(case):
    """Yields each discount, λ and mask, with a first entry that is out of its range."""
    inputs = case.draw()
    for name, sample in case.samples.items():
        is_free = case.function is rlops.scan_discounted_sum and name == "decay"
        if not is_free and (sample.kind in ("discount", "mask") or name == "lambda_"):
            for bad in (2, 0.01) if sample.kind == "mask" else (99, -0.5):
                yield name, with_first(inputs, name, bad)


@for_each_case
def test_values_out_of_range(case):
    for _ in case.backends():
        for name, inputs in bad_inputs(case):
            for given, error in ((inputs, ValueError), (case.tensors(inputs), Refused)):
                with pytest.raises(error, match=rf"{case.function.__name__}: {name}\S* must be"):
                    case(given)


@for_each_case
def test_nan_masks(case):
    for name, sample in case.samples.items():
        if sample.kind == "mask":
            inputs = with_first(case.draw(), name, np.nan)
            for given, error in ((inputs, ValueError), (case.tensors(inputs), Refused)):
                with pytest.raises(error, match=rf"{name}\S* must"):
                    case(given)


@for_each_case
def test_negative_probabilities(case):
    inputs = case.draw()
    for name, sample in case.samples.items():
        if sample.is_probability:
            for _ in case.backends():
                with pytest.raises(Refused, match=f"{name} must"):
                    case(case.tensors(inputs | {name: -inputs[name]}))


def assert_strict_names_what_is_used(case, run):
    """With NaN in every unused entry, nothing is named; with one more, that one is."""
    inputs = case.draw()
    spoilt = unused_entries(case, inputs)
    assert_close(run(case.tensors(spoilt)), case.expected(inputs))
    for name in [k for k in case.floats if not np.isnan(spoilt[k]).all()][:1]:
        given = spoilt | {name: np.array(spoilt[name])}
        index = [int(i) for i in np.argwhere(~np.isnan(given[name]))[-1]]
        given[name][tuple(index)] = np.nan
        with pytest.raises(Refused, match=f"{case.function.__name__}: ") as raised:
            run(case.tensors(given))
        # A sample that is wrapped into a distribution or a nest goes by another name.
        if case.is_direct and "must be finite where" in raised.value.message:
            place = f" at index {index}" if index else ""
            assert re.search(f": {name} must .* got nan{re.escape(place)}", raised.value.message)
        assert " must " in raised.value.message


@pytest.mark.deep
@for_each_case
def test_strict(case):
    with rlops.strict():
        assert_strict_names_what_is_used(case, lambda tensors: leaves(case(tensors)))


@pytest.mark.deep
@for_kernels_or_slowly([case for case in CASES if "strict" not in case.skip])
def test_strict_in_a_graph(case):
    with rlops.strict():
        run = tf.function(lambda tensors: case.evaluate(tensors)[0], autograph=False)
        assert_strict_names_what_is_used(case, run)
