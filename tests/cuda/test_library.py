"""Bazel and nvcc build the CUDA library, and it loads into TensorFlow. No GPU is needed."""

import json
import os
import re
import shutil
import sys
from pathlib import Path

import lief
import pytest

from tests.packaging.commands import ROOT, copy_source, program, run
from tools import native, nvcc

pytestmark = pytest.mark.deep

# Loads the library as a GPU's first call would, in a process of its own.
LOAD = """
import ctypes, json, os, pathlib, sys
import tensorflow as tf
from tensorflow.python.framework.kernels import get_all_registered_kernels
from rlops._core.native import cuda, loader

def on_gpu():
    kernels = get_all_registered_kernels().kernel
    ours = [k for k in kernels if k.op.startswith("Rlops") and k.device_type == "GPU"]
    return {k.op: list(k.host_memory_arg) for k in ours}

class Text(ctypes.Structure):
    _fields_ = [("size", ctypes.c_size_t), ("data", ctypes.c_char_p)]

class StatusOr(ctypes.Structure):
    _fields_ = [("status", ctypes.c_size_t), ("value", ctypes.c_char * 512)]

def under_xla():
    # xla::ffi::FindHandler(name, platform), which XLA's compiler calls. A status of 1 is OK.
    tensorflow = ctypes.CDLL("libtensorflow_cc.so.2", os.RTLD_NOLOAD)
    find = tensorflow._ZN3xla3ffi11FindHandlerESt17basic_string_viewIcSt11char_traitsIcEES4_
    find.restype = StatusOr
    ops = [op for op in dir(loader.CPU.ops) if op.startswith("Rlops")]
    return [op for op in ops if find(Text(len(op), op.encode()), Text(4, b"CUDA")).status == 1]

before, cuda.PATH = [*on_gpu(), *under_xla()], pathlib.Path(sys.argv[1])
library = cuda.library()
print(json.dumps(dict(before=before, after=on_gpu(), handlers=under_xla(), problem=library.problem,
                      stamp=library.stamp, tensorflow=tf.__version__, ops=sorted(cuda.KERNELS))))
"""


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    """For one architecture, to save time; the wheel's test has them all."""
    directory = tmp_path_factory.mktemp("library")
    source, bazel = copy_source(directory / "source"), (*program("bazel"), "--batch")
    variables = dict(PYTHON=sys.executable, RLOPS_CUDA_ARCHITECTURES="sm_75")
    assert "for sm_75 and PTX" in run("./configure.sh", "--cuda", cwd=source, **variables)
    try:
        offline = "--experimental_repository_disable_download"
        run(*bazel, "build", "-c", "opt", offline, ":rlops_cuda", cwd=source)
        return shutil.copy(source / "bazel-bin/rlops/_core" / nvcc.LIBRARY, directory)
    finally:
        run(*bazel, "clean", "--expunge", cwd=source)


def test_it_loads_and_registers_its_gpu_kernels_with_tensorflow_and_xla(library):
    report = json.loads(run(sys.executable, "-c", LOAD, library, cwd=ROOT))
    assert (report["problem"], report["before"]) == (None, [])
    assert report["stamp"]["tensorflow"] == report["tensorflow"]
    gradients = [
        "Project",
        "ActionCrossEntropy",
        "LogProbEntropy",
        "KlFirst",
        "KlSecond",
        "CrossEntropy",
    ]
    expected = [*report["ops"], *(f"Rlops{name}Grad" for name in gradients)]
    assert report["after"] == {op: [] for op in expected}
    assert report["handlers"] == sorted(expected)


def test_it_needs_no_cuda_library_and_exports_nothing(library):
    binary = lief.ELF.parse(library)
    assert "libtensorflow_framework.so.2" in binary.libraries
    assert [name for name in binary.libraries if name.startswith("libcu")] == []
    assert [s.name for s in binary.imported_symbols if re.match("_*cu(da)?[A-Z]", s.name)] == []
    assert [s.name for s in binary.exported_symbols] == []


def test_its_code_has_no_atomics(library):
    cuobjdump = Path(nvcc.find_nvcc().toolchain.command[0]).with_name("cuobjdump")
    ptx = run(cuobjdump, "--dump-ptx", library, cwd=ROOT)
    assert "ProjectKernel" in ptx
    assert not re.findall(r"\s(?:atom|red)\.\S+", ptx)


def test_the_gpu_test_compiles(tmp_path):
    toolchain = nvcc.find_nvcc().toolchain
    native.compile_object(toolchain, tmp_path, "tests/cuda/gpu_test.cc", "-O0")
    assert list(tmp_path.glob("gpu_test-*.o"))


def test_configure_refuses_another_major_version_of_cuda(tmp_path):
    source, fake = copy_source(tmp_path / "source"), tmp_path / "nvcc"
    fake.write_text("#!/bin/sh\necho 'Cuda compilation tools, release 11.8, V11.8.89 sm_75'\n")
    os.chmod(fake, 0o755)
    message = run(
        "./configure.sh", "--cuda", cwd=source, status=1, PYTHON=sys.executable, NVCC=fake
    )
    assert re.search(r"uses CUDA 1\d, and .* is CUDA 11\.8", message)
    assert not (source / ".configured.bazelrc").exists()
