"""With nothing pinned, rlops installs and runs on each supported Python and TensorFlow."""

import os
import shutil
import sys

import pytest

from rlops._core.native import loader
from tests.packaging.commands import ROOT, run, supported_pythons
from tests.packaging.environment import MIDDLE, NEWEST, OLDEST

pytestmark = pytest.mark.deep

PYTHONS = supported_pythons()
TENSORFLOWS = [f"2.{minor}" for minor in range(int(OLDEST[2:]), int(NEWEST[2:]) + 1)]
# Other tests compile the library as they install.
PREBUILT = dict(RLOPS_PREBUILT=loader.DIRECTORY / "librlops_cpu.so")


def for_each(name, versions, in_ci):
    params = [pytest.param(v, marks=() if v in in_ci else pytest.mark.slow) for v in versions]
    return pytest.mark.parametrize(name, params)


@pytest.fixture
def new_python(tmp_path):
    """Makes an empty virtual environment on a given Python, and removes it afterwards."""
    base, venv = tmp_path / "python", tmp_path / "venv"

    def create(version):
        options = ("--quiet", "--yes", "-p", base, "-c", "conda-forge")
        run("micromamba", "create", *options, f"python={version}", cwd=tmp_path)
        run(base / "bin/python", "-m", "venv", venv, cwd=tmp_path)
        return venv / "bin/python"

    yield create
    shutil.rmtree(venv)


def check_kernels(python):
    run(python, "-I", ROOT / "tests/packaging/check_kernels.py", cwd=python.parent)


@for_each("version", PYTHONS, in_ci=(PYTHONS[0], PYTHONS[-1]))
def test_pip_installs_on_python(version, source, new_python):
    python = new_python(version)
    # A machine's own settings could hold back a release that users get.
    plain = dict(PIP_CONFIG_FILE=os.devnull, PIP_CONSTRAINT="", PIP_FIND_LINKS="")
    run(python, "-m", "pip", "install", "--no-compile", ".[agents]", cwd=source, **plain | PREBUILT)
    run(python, "-m", "pip", "check", cwd=python.parent)
    check_kernels(python)


# test_install.py runs beside the oldest, and the other tests beside the newest.
@for_each("version", TENSORFLOWS, in_ci=[MIDDLE])
def test_uv_installs_beside_tensorflow(version, source, new_python):
    # A recent Python gets the newest NumPy. TensorFlow has wheels for 3.13 from 2.20 on.
    python = new_python("3.12" if version < "2.20" else "3.13")
    # The cache would grow by 2 GB for each release.
    uv = (sys.executable, "-m", "uv", "pip", "install", "--no-config", "--no-cache", "-p", python)
    run(*uv, f"tensorflow=={version}.*", ".[agents]", cwd=source, **PREBUILT)
    check_kernels(python)
