"""The doctests that `tests/conformance` does not reach: all but those of `rlops`'s functions."""

import doctest
import importlib
import inspect
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import rlops
from tests.docs.pages import needs_docs

pytestmark = needs_docs

ALREADY_RUN = {
    f"{f.__module__}.{f.__name__}" for f in vars(rlops).values() if inspect.isfunction(f)
}


def find_doctests():
    names = {"rlops": rlops, "tf": tf, "np": np}
    package = Path(rlops.__file__).parent
    for path in sorted(package.rglob("*.py")):
        if ">>> " in path.read_text("utf-8"):
            parts = path.relative_to(package.parent).with_suffix("").parts
            module = importlib.import_module(".".join(parts).removesuffix(".__init__"))
            tests = doctest.DocTestFinder().find(module, extraglobs=names)
            yield from (test for test in tests if test.examples and test.name not in ALREADY_RUN)


DOCTESTS = {test.name: test for test in find_doctests()}


def test_classes_and_subpackages_are_reached():
    assert {name.split(".")[1] for name in DOCTESTS} >= {"agents", "inspection", "replay"}
    assert "rlops.layers.statistics.RunningMoments" in DOCTESTS


@pytest.mark.parametrize("name", DOCTESTS)
def test_doctest(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runner = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE)
    assert not runner.run(DOCTESTS[name]).failed
