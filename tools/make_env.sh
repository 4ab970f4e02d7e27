#!/usr/bin/env bash
# Usage: make_env.sh DIR PIP_ARGUMENTS...
# Makes a virtual environment if DIR has none, and installs into it; with uv if that is there.
set -euo pipefail

dir=$1
shift
[ -x "$dir/bin/python" ] || "${PYTHON:-python3}" -m venv "$dir"
if uv --version >/dev/null 2>&1; then
  uv pip install --quiet --python "$dir/bin/python" "$@"
else
  "$dir/bin/python" -m pip install "$@"
fi
