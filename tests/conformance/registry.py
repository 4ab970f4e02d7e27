"""Gathers the entries in `cases/`, and runs a test on each."""

import importlib
import inspect
import pkgutil

import numpy as np
import pytest

import rlops
from tests.conformance import cases

_MODULES = [
    importlib.import_module(f"{cases.__name__}.{module.name}")
    for module in pkgutil.iter_modules(cases.__path__)
]
CASES = [case for module in _MODULES for case in module.CASES]
EXEMPT = {k: v for module in _MODULES for k, v in getattr(module, "EXEMPT", {}).items()}
PUBLIC = {
    name: value
    for name, value in vars(rlops).items()
    if not name.startswith("_") and not inspect.ismodule(value)
}
CHECKS = set()


def for_each_case(test):
    check = test.__name__.removeprefix("test_")
    CHECKS.add(check)
    chosen = [case for case in CASES if check not in case.skip]
    return pytest.mark.parametrize("case", chosen, ids=[case.name for case in chosen])(test)


def _as_floats(x):
    # NumPy cannot read a scalar bfloat16 tensor directly.
    return np.asarray(x.numpy() if hasattr(x, "numpy") else x).astype(float)


def assert_close(actual, expected, tolerance=1e-9, note=""):
    """Compares lists of outputs, with a tolerance relative to each output's largest entry."""
    assert len(actual) == len(expected)
    for i, (x, y) in enumerate(zip(actual, expected, strict=True)):
        x, y = _as_floats(x), _as_floats(y)
        assert x.shape == y.shape, f"{note} output {i}"
        scale = np.abs(y[np.isfinite(y)]).max(initial=1)
        np.testing.assert_allclose(x, y, 0, tolerance * scale, err_msg=f"{note} output {i}")


def assert_same_gradients(actual, expected, tolerance=1e-9, note=""):
    """Compares dicts of gradients, where a missing one is 0."""
    for name in actual.keys() | expected.keys():
        x, y = (g.get(name, np.zeros((actual | expected)[name].shape)) for g in (actual, expected))
        assert_close([x], [y], tolerance, f"{note} gradient by {name}:")
