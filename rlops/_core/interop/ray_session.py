"""Starts a Ray that only this machine can reach, and that contacts no other.

Ray itself makes a token for such a one, which keeps the machine's other users out.
"""

import os
import signal
import sys
import threading
from unittest import mock

import ray


def start_local(**options: object) -> None:
    """It ends with `ray.shutdown()`, or with this process however that ends."""
    environment = {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On any system, Ray then listens on loopback.
        "RAY_USAGE_STATS_ENABLED": "0",
        "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
    }
    with (
        mock.patch.dict(os.environ, environment),
        mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        # Even with no dashboard and no reports, that process asks the clouds' metadata servers.
        mock.patch("ray._private.node.Node.start_api_server"),
    ):
        # Looking for a TPU's type would ask one too.
        init("local", resources={"TPU": 0}, include_dashboard=False, **options)


def init(address: str, **options: object) -> None:
    """A quiet `ray.init`, which leaves SIGTERM as it was."""
    handler = signal.getsignal(signal.SIGTERM) or signal.SIG_DFL
    # Under `uv run`, Ray would upload the whole working directory and install it anew for actors.
    with mock.patch("ray._private.ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV", False):
        ray.init(address, logging_level="ERROR", **options)  # type: ignore[arg-type]
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, handler)
