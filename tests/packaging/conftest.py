import functools
import shutil
import sys
import zipfile

import pytest

from tests.packaging.commands import ROOT, copy_source, run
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
    """Takes the CPU library and its manifest out of a platform's wheel."""

    def extract(platform):
        with zipfile.ZipFile(artefact(platform)) as wheel:
            wheel.extractall(tmp_path, [name for name in wheel.namelist() if "librlops" in name])
        return tmp_path / "rlops" / "_core" / native.LIBRARY

    return extract


@pytest.fixture
def framework_of(tmp_path):
    """Takes libtensorflow_framework out of TensorFlow's wheel for another platform."""

    def extract(platform, version, ending):
        cache = ROOT / "out" / "downloads" / f"{platform}-{version}"
        if not list(cache.glob("*.whl")):
            tags = wheels.PLATFORMS[platform][1].split(".")
            tags += ["manylinux_2_27_aarch64"] * (platform == "linux-aarch64")
            options = [f"--platform={tag}" for tag in tags]
            options += ["--python-version=3.11", "--no-deps", "--dest", cache]
            pip = (sys.executable, "-m", "pip", "download")
            run(*pip, *options, f"tensorflow=={version}.*", cwd=tmp_path)
        with zipfile.ZipFile(next(cache.glob("*.whl"))) as wheel:
            return wheel.extract(f"tensorflow/libtensorflow_framework.{ending}", tmp_path)

    return extract
