"""A library that cannot be used costs speed, never the import or an answer."""

import json
import os
import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import tensorflow as tf

from rlops._core.native import loader, manifest
from tests.backends import needs_native
from tests.packaging.commands import ACTIVE_PATH, run
from tools import native

pytestmark = [
    pytest.mark.deep,
    needs_native,
    pytest.mark.skipif(sys.platform != "linux", reason="edits ELF files"),
]

STAMP = f"rlops={loader.VERSION}".encode()
PLATFORM = f"platform=Linux {platform.machine()}".encode()

# Name: what is done to the library's bytes, and the cause that must be named.
DAMAGE = {
    "missing": (lambda data: None, "is missing"),
    "truncated": (lambda data: data[: len(data) // 2], r"is truncated: it has \d+ of \d+ bytes"),
    "architecture": (
        lambda data: data.replace(PLATFORM, PLATFORM.replace(b"Linux", b"macOS")),
        "wrong architecture: it was built for macOS .*, and this is Linux",
    ),
    "version": (
        lambda data: data.replace(STAMP, re.sub(rb"\d", b"9", STAMP)),
        r"wrong version: it was built for rlops 9+\.9",
    ),
    "symbol": (
        lambda data: data.replace(b"TF_NewKernelBuilder", b"TF_OldKernelBuilder"),
        "did not load beside TensorFlow .*undefined symbol: TF_OldKernelBuilder",
    ),
}
NOTES = ("native_failed.txt", "native_skipped.txt")


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    """What happened in a copy of the package with each damage, and with each note of a build."""
    base, whole = tmp_path_factory.mktemp("copies"), loader.CPU.path.read_bytes()
    names = [*DAMAGE, *NOTES, "stripped"]
    for name in names:
        ignore = shutil.ignore_patterns("*.so", "cc", "__pycache__")
        shutil.copytree(loader.DIRECTORY.parent, base / name / "rlops", ignore=ignore)
        core = base / name / "rlops" / "_core"
        if name in NOTES:
            (core / name).write_text("The build's reason.")
        elif name == "stripped":
            run("strip", "-o", core / loader.CPU.path.name, loader.CPU.path, cwd=base)
        elif data := DAMAGE[name][0](whole):
            (core / loader.CPU.path.name).write_bytes(data)
    run(sys.executable, Path(__file__).with_name("examine_copies.py"), *names, cwd=base)
    found = {name: json.loads((base / name / "outcome.json").read_text()) for name in names}
    for name, outcome in found.items():
        assert str(base / name) in str(base / outcome["info"]["libraries"]["cpu"]["path"])
    return found


def assert_right_on_the_graph_backend(outcome):
    assert not outcome["info"]["native"]
    assert re.search(r"^backend +graph$", outcome["text"], re.MULTILINE)
    assert re.search(r"self-test, graph +([1-9]\d*) of \1 checks passed", outcome["text"])


@pytest.mark.parametrize("name", DAMAGE)
def test_damage_is_named_with_its_cure_and_the_losses_stay_right(outcomes, name):
    outcome = outcomes[name]
    problem = outcome["info"]["problem"]
    assert re.search(f"{DAMAGE[name][1]}.*Reinstall rlops", problem)
    assert [problem in warning for warning in outcome["warnings"]] == [True]
    assert f"Problem: {problem}" in outcome["text"]
    assert outcome["status"] == 1
    assert_right_on_the_graph_backend(outcome)


def test_a_failed_build_passes_on_its_reason(outcomes):
    outcome = outcomes["native_failed.txt"]
    assert outcome["info"]["problem"] == "The build's reason."
    assert (len(outcome["warnings"]), outcome["status"]) == (1, 1)
    assert_right_on_the_graph_backend(outcome)


def test_the_pure_build_is_no_fault(outcomes):
    outcome = outcomes["native_skipped.txt"]
    assert "The build's reason." in outcome["text"]
    assert (outcome["warnings"], outcome["status"]) == ([], 0)
    assert_right_on_the_graph_backend(outcome)


def test_a_stripped_library_loads_though_its_manifest_is_out_of_date(outcomes):
    outcome = outcomes["stripped"]
    assert outcome["info"]["native"]
    assert (outcome["warnings"], outcome["status"]) == ([], 0)


@pytest.fixture
def copy(tmp_path, monkeypatch):
    """A copy of the library and its manifest. TensorFlow is not really given it."""
    monkeypatch.setattr(tf, "load_op_library", lambda path: "loaded")
    native.copy_library(loader.CPU.path, tmp_path)
    return tmp_path / loader.CPU.path.name


def test_a_library_as_built_starts_no_process(copy, monkeypatch):
    monkeypatch.delattr(subprocess, "run")
    assert loader.load(copy).ops == "loaded"


def test_a_library_cut_anywhere_is_refused_before_it_is_mapped(copy):
    whole = copy.stat().st_size
    for size in [whole - 1, *range(whole - 2, 4096, -8191), 4096, 4095, 200, 4, 0]:
        os.truncate(copy, size)
        assert f"is truncated: it has {size} of {whole} bytes" in loader.load(copy).problem


@pytest.mark.parametrize("text", [None, "", "[]", '{"size": "large"}'])
def test_a_whole_library_needs_no_manifest_and_a_cut_one_is_still_refused(copy, text):
    manifest.path_of(copy).unlink()
    if text is not None:
        manifest.path_of(copy).write_text(text)
    assert loader.load(copy).ops == "loaded"
    os.truncate(copy, copy.read_bytes().index(b"rlops-stamp") + 20)
    assert "it is truncated" in loader.load(copy).problem


def test_a_rewritten_library_that_was_then_cut_kills_only_a_child(copy):
    """patchelf, which auditwheel runs, moves the loader's tables to the end, past the stamp."""
    whole = copy.stat().st_size
    run("patchelf", "--set-rpath", "/lib" * 5000, copy, cwd=copy.parent, PATH=ACTIVE_PATH)
    assert loader.load(copy).ops == "loaded"
    os.truncate(copy, whole)
    assert "is truncated or damaged: loading it ended a process" in loader.load(copy).problem


def test_a_text_file_is_refused(copy):
    copy.write_text("version 1 of a large-file pointer\n" * 200)
    assert "has no stamp" in loader.load(copy).problem


@pytest.mark.filterwarnings("error")
def test_the_warning_does_not_raise_where_warnings_are_errors(caplog):
    loader.warn("The cause.")
    assert "The cause." in caplog.text
