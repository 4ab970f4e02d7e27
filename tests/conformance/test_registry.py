"""The registry is complete, and the docstrings tell the truth."""

import doctest
import inspect
import sys

import numpy as np
import pytest
import tensorflow as tf

import rlops
from tests.conformance import test_gradients, test_modes, test_suspicion, test_values  # noqa: F401
from tests.conformance.docstrings import assert_documented_outputs, documented_inputs, fits
from tests.conformance.registry import CASES, CHECKS, EXEMPT, PUBLIC, for_each_case

FUNCTIONS = {name: value for name, value in PUBLIC.items() if inspect.isfunction(value)}


def test_every_public_function_is_registered():
    registered = {case.function for case in CASES}
    assert {
        name for name, f in FUNCTIONS.items() if f not in registered
    } == EXEMPT.keys() & FUNCTIONS
    assert len({case.name for case in CASES}) == len(CASES)


def test_skips_name_a_check_and_give_a_reason():
    for case in CASES:
        assert case.skip.keys() <= CHECKS, case.name
        assert all(case.skip.values()), case.name


@pytest.mark.parametrize("name", FUNCTIONS)
def test_docstring_has_every_argument_and_a_true_example(name):
    function = FUNCTIONS[name]
    assert list(documented_inputs(function)) == list(inspect.signature(function).parameters)
    names = vars(sys.modules[function.__module__]) | {"rlops": rlops, "tf": tf, "np": np}
    test = doctest.DocTestParser().get_doctest(inspect.getdoc(function), names, name, None, 0)
    failed, attempted = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE).run(test)
    assert attempted
    assert not failed


@for_each_case
def test_documented_shapes(case):
    inputs, documented = case.draw(), documented_inputs(case.function)
    assert "name" in documented
    for name in inputs.keys() & documented.keys():
        assert any(fits(shape, inputs[name].shape, case.sizes) for shape in documented[name]), name
    assert_documented_outputs(case, case(case.tensors(inputs)), case.sizes)


@for_each_case
def test_equation(case):
    assert "$$" in case.function.__doc__
