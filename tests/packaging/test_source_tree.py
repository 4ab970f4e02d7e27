"""Ways in which a source tree fails to build on someone else's machine. Nothing is compiled."""

import re
import sys
import zipfile
from pathlib import Path, PurePosixPath

import pytest

from tests.packaging.commands import ROOT, copy_source, path_without_gnu, run, source_files

BUILD_WHEEL = (sys.executable, "-c", "import setuptools.build_meta as b; b.build_wheel('dist')")


@pytest.fixture(scope="module")
def without_compiler(tmp_path_factory):
    """A tree after a build with no compiler, and the names and contents of its wheel."""
    source = copy_source(tmp_path_factory.mktemp("source"))
    # Where case is ignored, BUILD takes this name too, and `mkdir build` fails as it does here.
    (source / "build").touch()
    run(*BUILD_WHEEL, cwd=source, CXX="no-such-compiler")
    with zipfile.ZipFile(next((source / "dist").iterdir())) as wheel:
        return source, {name: wheel.read(name) for name in wheel.namelist()}


def test_no_two_paths_differ_only_in_case():
    files = [PurePosixPath(name) for name in source_files()]
    paths = {str(path) for file in files for path in (file, *file.parents)}
    assert "BUILD" in paths
    assert len({path.casefold() for path in paths}) == len(paths)


def test_pip_builds_where_the_name_build_is_taken(without_compiler):
    source, wheel = without_compiler
    assert (source / "build").is_file()
    assert "rlops/__init__.py" in wheel


def test_a_wheel_from_a_clone_has_every_module(without_compiler):
    """Compares with the disk, so a module that is generated or ignored by git shows as missing."""
    _, wheel = without_compiler
    on_disk = {path.relative_to(ROOT).as_posix() for path in (ROOT / "rlops").rglob("*.py")}
    assert {name for name in wheel if name.endswith(".py")} == on_disk
    assert "rlops/py.typed" in wheel


def test_with_no_compiler_the_wheel_says_why_it_has_no_library(without_compiler):
    _, wheel = without_compiler
    assert not [name for name in wheel if name.endswith(".so")]
    note = wheel["rlops/_core/native_failed.txt"].decode()
    assert "no C++ compiler was found (tried no-such-compiler)" in note


def test_a_required_library_stops_the_build(source):
    message = run(*BUILD_WHEEL, cwd=source, status=1, CXX="false", RLOPS_BUILD_NATIVE="require")
    assert re.search(r"error: `false .*` failed", message)


def test_configure_finds_tensorflow_asks_nothing_and_repeats(source, tmp_path):
    import tensorflow as tf

    active = path_without_gnu(tmp_path / "bin")
    written = []
    for directory in (source, tmp_path):
        report = run(source / "configure.sh", cwd=directory, PATH=active, PYTHON="", BAZEL="false")
        assert f"{tf.__version__} in {Path(tf.__file__).parent}" in report
        written.append((source / ".configured.bazelrc").read_text())
    assert written[0] == written[1]
    assert f"RLOPS_PYTHON={Path(sys.executable).parent}" in written[0]


def test_configure_refuses_an_old_tensorflow(source, tmp_path):
    (tmp_path / "tensorflow").mkdir()
    (tmp_path / "tensorflow" / "__init__.py").write_text("__version__ = '2.9.1'")
    variables = dict(PYTHON=sys.executable, PYTHONPATH=tmp_path)
    message = run("./configure.sh", cwd=source, status=1, **variables)
    assert "needs TensorFlow 2.16 or later" in message
    assert not (source / ".configured.bazelrc").exists()
