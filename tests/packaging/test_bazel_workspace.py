"""Another Bazel workspace depends on rlops, as docs/install.md shows, with no configure.sh."""

import json
import re

import pytest

from tests.docs.pages import FENCE
from tests.packaging.commands import ACTIVE_PATH, ROOT, program, run

pytestmark = pytest.mark.deep

LEARNER = """
import json, rlops
with rlops.backend("native"):
    projected = rlops.l2_project([[0.25]], [[1.0]], [0.0, 1.0]).numpy().tolist()
print(json.dumps([projected, rlops.__file__, rlops.build_info()["libraries"]["cpu"]["path"]]))
"""


def files_in_the_manual():
    """The Starlark blocks, by the file name in each one's first line."""
    blocks = [match[3] for match in FENCE.finditer((ROOT / "docs/install.md").read_text("utf-8"))]
    return {name[1]: text for text in blocks if (name := re.match(r"# (WORKSPACE|BUILD)\n", text))}


def without_downloads(directory):
    """Flags under which `py_binary`, which has Bazel load three sets of rules, needs no network."""
    files = {
        "WORKSPACE": "",
        "BUILD": "",
        "bzl_library.bzl": "def bzl_library(**arguments): pass",
        "cc/BUILD": "",
        "cc/defs.bzl": built_in("cc_library", "cc_toolchain", "cc_toolchain_suite"),
        "python/BUILD": "",
        "python/defs.bzl": built_in("py_binary", "py_test"),
    }
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)
    rules = ("rules_cc", "rules_python", "bazel_skylib")
    flags = [f"--override_repository={name}={directory}" for name in rules]
    return [*flags, "--noenable_bzlmod", "--experimental_repository_disable_download"]


def built_in(*rules):
    return "".join(f"{rule} = native.{rule}\n" for rule in rules)


def test_a_py_binary_of_another_workspace_runs_the_native_kernels(source, tmp_path):
    workspace = tmp_path / "user"
    workspace.mkdir()
    for name, text in files_in_the_manual().items():
        (workspace / name).write_text(text.replace("/path/to/rlops", str(source)))
    (workspace / "learner.py").write_text(LEARNER)
    # A package of the user's with this name must not be taken for the one that builds rlops.
    (workspace / "tools").mkdir()
    (workspace / "tools" / "__init__.py").write_text("raise SystemExit(1)")
    bazel = (*program("bazel"), "--batch")
    try:
        flags = without_downloads(tmp_path / "rules")
        # Bazel 7 hides /tmp from a build. Optimising would take most of the test's time.
        flags += [f"--sandbox_add_mount_pair={tmp_path}", "--action_env=CXXFLAGS=-O0"]
        run(*bazel, "build", *flags, ":learner", cwd=workspace, PATH=ACTIVE_PATH)
        printed = run("bazel-bin/learner", cwd=workspace, PATH=ACTIVE_PATH)
    finally:
        run(*bazel, "clean", "--expunge", cwd=workspace)
    projected, module, library = json.loads(printed)
    assert projected == [[0.75, 0.25]]
    assert "learner.runfiles" in module
    assert "learner.runfiles" in library
