"""`python -m rlops.cli`, the same as `rlops`."""

import sys

from rlops.cli import main

sys.exit(main())
