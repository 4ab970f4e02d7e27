"""The backends under test. RLOPS_BACKEND=graph tests a build that has no native library."""

import os

import pytest

BACKENDS = ("graph",) if os.environ.get("RLOPS_BACKEND") == "graph" else ("native", "graph")

needs_native = pytest.mark.skipif("native" not in BACKENDS, reason="RLOPS_BACKEND is graph")
