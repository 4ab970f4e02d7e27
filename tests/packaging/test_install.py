"""Each way to install, in a new environment outside the checkout."""

import json
import os
import tarfile
import zipfile
from pathlib import Path

import pytest

from rlops._core.native import loader, manifest
from tests.packaging.commands import ROOT, path_without_gnu, program, run, source_files
from tests.packaging.environment import MIDDLE, NEWEST, OLDEST


def git_url(source):
    git = ("git", "-c", "user.name=test", "-c", "user.email=test@example.com")
    for arguments in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Source"]):
        run(*git, *arguments, cwd=source)
    # Older pips take `name @ URL` only if the URL names a host.
    return f"git+file://localhost{source}"


@pytest.mark.deep
def test_bazel_builds_a_wheel_with_no_download(source, new_environment, tmp_path):
    user = new_environment(NEWEST)
    bazel = (*program("bazel"), "--batch")
    portable = path_without_gnu(tmp_path / "bin")
    active = f"{user.bin}{os.pathsep}{os.environ['PATH']}"
    for _ in range(2):
        report = run("./configure.sh", cwd=source, PATH=active, PYTHON="")
    assert f"TensorFlow: {NEWEST}." in report
    try:
        offline = "--experimental_repository_disable_download"
        run(*bazel, "build", "-c", "opt", offline, ":build_pip_pkg", cwd=source)
        run("./bazel-bin/build_pip_pkg", "my wheels", cwd=source, PATH=portable)
    finally:
        run(*bazel, "clean", "--expunge", cwd=source)
    (wheel,) = (source / "my wheels").iterdir()
    modules = {name for name in zipfile.ZipFile(wheel).namelist() if name.endswith(".py")}
    assert modules == {path.relative_to(source).as_posix() for path in source.glob("rlops/**/*.py")}
    user.pip_install(wheel)
    user.check_native_projection()


@pytest.mark.deep
def test_a_git_url_compiles_the_library_beside_the_oldest_tensorflow(source, new_environment):
    user = new_environment(OLDEST)
    user.pip_install(f"rlops[agents] @ {git_url(source)}")
    user.check_training()
    user.check_native_tests()


@pytest.mark.release
@pytest.mark.parametrize("tensorflow", [OLDEST, MIDDLE, NEWEST])
def test_one_linux_wheel_serves_each_tensorflow(artefact, new_environment, tensorflow):
    user = new_environment(tensorflow)
    user.pip_install(f"{artefact('linux-x86_64')}[agents]")
    user.check_native_projection()
    has_avx2 = " avx2 " in Path("/proc/cpuinfo").read_text()
    assert (user.doctor()["instruction_set"] != "baseline") == has_avx2
    user.check_training()
    user.check_native_tests()


@pytest.mark.release
def test_the_newest_pip_and_uv_keep_the_oldest_tensorflow(artefact, new_environment):
    user, wheel = new_environment(OLDEST), f"{artefact('linux-x86_64')}[agents]"
    user.add("--upgrade", "pip")
    plan = json.loads(user.run("pip", "install", "-q", "--dry-run", "--report", "-", wheel))
    added = {item["metadata"]["name"].replace("_", "-") for item in plan["install"]}
    assert "tf-keras" in added
    assert "tensorflow" not in added
    user.add(wheel)
    user.check_native_projection()


@pytest.mark.release
def test_the_sdist_compiles_the_library(artefact, new_environment):
    user = new_environment(NEWEST)
    user.pip_install(artefact("sdist"))
    user.check_native_projection()


@pytest.mark.release
def test_with_no_compiler_pip_installs_the_graph_backend(source, new_environment):
    user = new_environment(NEWEST)
    user.run("pip", "install", "--no-compile", source, CXX="no-such-compiler")
    program = "import rlops; print(rlops.build_info(), rlops.l2_project([[.5]], [[1.]], [0., 1.]))"
    printed = user.run("python", "-c", program)
    assert "no C++ compiler was found" in printed
    assert "[[0.5 0.5]]" in printed


@pytest.mark.release
def test_the_pure_wheel_passes_the_whole_suite(artefact, new_environment):
    user = new_environment(NEWEST)
    wheel = f"{artefact('any')}[atari,data,onnx,ray,video]"
    user.add(wheel, f"tensorflow=={NEWEST}.*", "--group", f"{ROOT}/pyproject.toml:test")
    report = user.doctor()
    assert (report["backend"], report["native"]) == ("graph", False)
    # These tests build from the checkout, which is not there.
    ignored = [f"--ignore=tests/{name}" for name in ("packaging", "cuda")]
    user.pytest("-n", 2, "-m", "not slow", *ignored, timeout=3600, RLOPS_BACKEND="graph")


@pytest.mark.release
@pytest.mark.parametrize(
    ("wheel", "platform"),
    [
        ("linux-x86_64", "Linux x86_64"),
        ("linux-aarch64", "Linux aarch64"),
        ("macos-arm64", "macOS aarch64"),
        ("macos-x86_64", "macOS x86_64"),
    ],
)
def test_a_cross_built_library_has_its_manifest_and_stamp(library_of, wheel, platform):
    library = library_of(wheel)
    assert manifest.vouches_for(library, library.read_bytes())
    assert manifest.stamp(library.read_bytes())["platform"] == platform
    if platform != "Linux x86_64":
        assert f"wrong architecture: it was built for {platform}" in loader.load(library).problem


@pytest.mark.release
def test_the_sdist_holds_every_source(artefact):
    with tarfile.open(artefact("sdist")) as sdist:
        held = {name.partition("/")[2] for name in sdist.getnames()}
    wanted = ("rlops/", "build_defs/", "tools/", "CHANGELOG.md")
    assert {name for name in source_files() if name.startswith(wanted)} - held == set()


@pytest.mark.release
def test_the_pure_wheel_holds_no_library(artefact):
    """Not even the one that `make native` has left in the checkout."""
    with zipfile.ZipFile(artefact("any")) as wheel:
        held = {name for name in wheel.namelist() if name.endswith(".py") or "librlops" in name}
    assert held == {path.relative_to(ROOT).as_posix() for path in ROOT.glob("rlops/**/*.py")}
