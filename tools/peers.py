"""Environments for the libraries that tests and benchmarks compare rlops with.

They stay apart from .venv, because the JAX libraries bring tfp-nightly, which would overwrite
TensorFlow Probability.
"""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def python(group: str) -> str:
    """Installs one dependency group of pyproject.toml by itself, and returns its interpreter."""
    environment = ROOT / f".venv-{group}"
    command = [sys.executable, "-m", "uv", "sync", "--quiet", "--frozen", "--only-group", group]
    variables = os.environ | {"UV_PROJECT_ENVIRONMENT": str(environment)}
    subprocess.run([*command, "--python", sys.executable], cwd=ROOT, env=variables, check=True)
    return str(environment / "bin" / "python")
