"""Gathers the entries in `cases/`, and runs a test on each."""

import importlib
import inspect
import pkgutil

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
