"""The CUDA wheel, on a machine that need have no GPU and no driver."""

import json
import re
import zipfile
from importlib import metadata
from pathlib import Path

import pytest

from tests.packaging.commands import run
from tests.packaging.environment import OLDEST
from tools import nvcc

pytestmark = pytest.mark.release

NO_GPU = dict(CUDA_VISIBLE_DEVICES="")
QUIETLY_NATIVE = """
import warnings, rlops
with warnings.catch_warnings(record=True) as caught, rlops.backend("native"):
    print(rlops.l2_project([[0.5]], [[1.0]], [0.0, 1.0]).numpy(), caught)
"""


def test_it_has_code_for_each_gpu_and_ptx(artefact, tmp_path):
    library = zipfile.ZipFile(artefact("cuda")).extract(f"rlops/_core/{nvcc.LIBRARY}", tmp_path)
    cuobjdump = Path(nvcc.find_nvcc().toolchain.command[0]).with_name("cuobjdump")
    listing = run(cuobjdump, "--list-elf", "--list-ptx", library, cwd=tmp_path)
    assert set(re.findall(r"(sm_\d+)\.cubin", listing)) == set(nvcc.DEFS["CUDA_ARCHITECTURES"])
    assert "sm_75.ptx" in listing


def test_it_loads_and_runs_on_the_cpu_beside_its_tensorflow(artefact, new_environment):
    user = new_environment(metadata.version("tensorflow").rpartition(".")[0])
    user.add(f"tensorflow=={metadata.version('tensorflow')}")
    user.pip_install(artefact("cuda"))
    assert user.run("python", "-c", QUIETLY_NATIVE, **NO_GPU) == "[[0.5 0.5]] []\n"
    assert user.doctor()["libraries"]["cuda"]["loaded"]


def test_it_runs_on_the_cpu_beside_another_tensorflow(artefact, new_environment):
    user = new_environment(OLDEST)
    user.pip_install(artefact("cuda"))
    assert user.run("python", "-c", QUIETLY_NATIVE, **NO_GPU) == "[[0.5 0.5]] []\n"
    doctor = '"$0" doctor --json > report.json'
    run("sh", "-c", doctor, user.bin / "rlops", cwd=user.directory, status=1, **NO_GPU)
    report = json.loads((user.directory / "report.json").read_text())
    assert report["backend"] == "native"
    (problem,) = report["problems"]
    assert f"it was built for tensorflow {metadata.version('tensorflow')}" in problem
