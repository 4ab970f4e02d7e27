"""A new virtual environment outside the checkout, and the checks that run inside one."""

import json
import sys
from pathlib import Path

from rlops._core.native import manifest
from tests.packaging.commands import copy_source, run

OLDEST, MIDDLE, NEWEST = "2.16", "2.19", "2.22"
_LOCATE_RLOPS = "import importlib.util; print(importlib.util.find_spec('rlops').origin)"


class Environment:
    """Starts as a user's would: with one TensorFlow, the latest if None, and nothing of rlops."""

    def __init__(self, directory, tensorflow, package="tensorflow"):
        self.directory, self.tensorflow = directory, tensorflow
        self.bin = directory / "venv" / "bin"
        self.python = self.bin / "python"
        run(sys.executable, "-m", "venv", "venv", cwd=directory)
        self.add(f"{package}=={tensorflow}.*" if tensorflow else package)

    def run(self, name, *arguments, **options):
        return run(self.bin / name, *arguments, **{"cwd": self.directory, **options})

    def add(self, *requirements):
        """Installs with uv, which links files from its cache: for what is not under test."""
        uv = (sys.executable, "-m", "uv", "pip", "install", "--python", self.python)
        run(*uv, *requirements, cwd=self.directory)

    def pip_install(self, requirement):
        """Installs with pip, which must leave TensorFlow as it was and find no conflict."""
        self.run("pip", "install", "--no-compile", requirement)
        self.run("pip", "check")
        assert f"\ntensorflow=={self.tensorflow}." in self.run("pip", "freeze")

    def doctor(self):
        """The report of `rlops doctor`, which must find nothing wrong."""
        report = json.loads(self.run("rlops", "doctor", "--json"))
        assert report["problems"] == []
        assert not self.tensorflow or report["tensorflow"].startswith(f"{self.tensorflow}.")
        assert Path(report["libraries"]["cpu"]["path"]).is_relative_to(self.directory.resolve())
        return report

    def check_native_projection(self):
        report = self.doctor()
        assert report["backend"] == "native"
        library = Path(report["libraries"]["cpu"]["path"])
        assert manifest.vouches_for(library, library.read_bytes())
        assert report["self_test"]["native"]["l2_project"] is None

    def check_training(self):
        """A short C51 run. With the native backend forced, it cannot fall back."""
        arguments = ["--agent", "c51", "--env", "CartPole-v1", "--steps", 1500, "--out", "run"]
        assert "Native kernels" in self.run("rlops", "train", *arguments, RLOPS_BACKEND="native")

    def check_native_tests(self):
        self.add("pytest", "hypothesis", "scipy", f"tensorflow=={self.tensorflow}.*")
        self.pytest("tests/native", "-m", "not slow")

    def pytest(self, *arguments, **options):
        """Runs a copy of the tests against the installed package.

        Some tests read the source, so it is there too. Without its `__init__.py` it is no package.
        """
        suite = copy_source(self.directory / "suite", lambda name: name != "rlops/__init__.py")
        imported = self.run("python", "-c", _LOCATE_RLOPS, cwd=suite)
        assert "site-packages" in imported
        print(self.run("python", "-m", "pytest", "-q", *arguments, cwd=suite, **options)[-300:])
