"""The faults still fit the source, so that `make mutate` means something."""

from pathlib import Path

import pytest

from tests.conformance.registry import BY_NAME
from tests.mutation.faults import FAULTS

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault.name)
def test_the_replacement_applies_and_its_tests_exist(fault):
    source = (ROOT / fault.path).read_text("utf-8")
    assert source.count(fault.old) == 1
    assert bool(fault.tests) == fault.path.endswith(".py")
    if fault.tests:
        compile(source.replace(fault.old, fault.new), fault.path, "exec")
    for word in fault.tests.split():
        assert word in BY_NAME or (ROOT / "tests" / word).is_file()
