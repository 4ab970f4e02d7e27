import functools
import shutil
import sys
import zipfile

import pytest

from tests.packaging.commands import copy_source
from tests.packaging.environment import Environment
from tools import native, wheels


@pytest.fixture
def source(tmp_path):
    """A copy of the checkout with nothing built."""
    return copy_source(tmp_path / "source")


@pytest.fixture
def new_environment(tmp_path):
    """Makes the test's `Environment`, and removes it afterwards: it holds 2 GB."""
    directory = tmp_path / "user"
    directory.mkdir()
    yield functools.partial(Environment, directory)
    shutil.rmtree(directory)


@pytest.fixture(scope="session")
def artefact():
    """Builds a file of dist/ once, so that every check sees the same file."""
    if sys.platform != "linux" or native.host_toolchain().machine != "x86_64":
        pytest.skip("the release is built and checked on Linux x86-64")
    return functools.cache(wheels.build)


@pytest.fixture
def library_of(artefact, tmp_path):
    """Takes the CPU library out of a platform's wheel."""

    def extract(platform):
        with zipfile.ZipFile(artefact(platform)) as wheel:
            return tmp_path / wheel.extract(f"rlops/_core/{native.LIBRARY}", tmp_path)

    return extract
