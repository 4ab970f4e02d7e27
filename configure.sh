#!/bin/sh
# Records the active Python and the C++ compiler for Bazel. It asks nothing and can be run again.
set -eu

python=${PYTHON:-$(command -v python3 || echo python)}
exec "$python" "$(dirname "$0")/tools/configure.py" "$@"
