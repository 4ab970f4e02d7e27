import platform
import sys

import pytest

from tools import peers


@pytest.fixture(scope="session")
def python_with():
    """Gives the interpreter of a dependency group of peers."""
    if sys.version_info < (3, 11) or (sys.platform, platform.machine()) == ("darwin", "x86_64"):
        pytest.skip("the peers need Python 3.11, and have no wheels for Intel Macs")
    return peers.python
