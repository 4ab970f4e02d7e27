"""The kernels, without TensorFlow, under the sanitizers and under libFuzzer."""

import dataclasses
import os
import runpy
import shutil
import subprocess

import pytest

from tools import native


def build(toolchain, main, sanitizers, directory):
    sources = runpy.run_path(str(native.ROOT / "build_defs/sources.bzl"))["KERNEL_SOURCES"]
    flags = ["-O1", "-g1", f"-fsanitize={sanitizers}", "-fno-sanitize-recover=all"]
    objects = [
        native.compile_object(toolchain, native.OBJECTS, source, *flags)
        for source in (f"tests/native/{main}", *sources)
    ]
    native.link(toolchain, ["-pthread", *flags], objects, directory / "program")
    return directory / "program"


@pytest.mark.deep
def test_addresses_and_undefined_behaviour(tmp_path):
    sanitizers = "address,undefined,float-cast-overflow"
    program = build(native.host_toolchain(), "kernel_test.cc", sanitizers, tmp_path)
    subprocess.run([program], check=True)


@pytest.mark.deep
def test_threads(tmp_path):
    # Races do not depend on the instruction set, so only the baseline is built.
    baseline = dataclasses.replace(native.host_toolchain(), machine="any")
    program = build(baseline, "kernel_test.cc", "thread", tmp_path)
    subprocess.run([program], env=os.environ | {"RLOPS_TEST_NO_FORK": "1"}, check=True)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("clang++"), reason="libFuzzer comes with clang")
def test_fuzzing(tmp_path):
    clang = dataclasses.replace(native.host_toolchain(), command=("clang++",))
    program = build(clang, "kernel_fuzzer.cc", "fuzzer,address,undefined", tmp_path)
    seconds = 60 * int(os.environ.get("RLOPS_TEST_DEPTH", "1"))
    options = [f"-max_total_time={seconds}", "-timeout=20", "-max_len=600", "-len_control=0"]
    subprocess.run([program, *options], cwd=tmp_path, check=True)
