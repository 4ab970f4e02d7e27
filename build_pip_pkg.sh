#!/bin/sh
# Packs what Bazel built into a wheel. This is a template: Bazel fills in the three values below
# and writes the result to bazel-bin/build_pip_pkg.
set -eu

python='@PYTHON@'
workspace='@WORKSPACE@'
libraries='@LIBRARIES@'

files="$0.runfiles/$workspace"
if [ $# -ne 1 ] || [ "${1#-}" != "$1" ] || [ ! -d "$files" ]; then
  echo "Usage: bazel build -c opt :build_pip_pkg && ./bazel-bin/build_pip_pkg DIR" >&2
  exit 2
fi

# `bazel run` starts elsewhere, and names the user's directory in this variable.
unset CDPATH
output=$(cd "${BUILD_WORKING_DIRECTORY:-.}" && mkdir -p "$1" && cd "$1" && pwd)
stage=$(mktemp -d "${TMPDIR:-/tmp}/rlops.XXXXXX")
trap 'rm -rf "$stage"' EXIT
cp -RL "$files/." "$stage"
chmod -R u+w "$stage"
cd "$stage"

export RLOPS_BUILD_NATIVE=require RLOPS_PREBUILT="$libraries"
if "$python" -c 'import setuptools as s; exit(int(s.__version__.split(".")[0]) < 77)' 2>/dev/null
then
  "$python" -c 'import setuptools.build_meta as b, sys; b.build_wheel(sys.argv[1], {"quiet": "1"})' \
    "$stage/dist"
else
  # pip fetches a recent setuptools for the build.
  "$python" -m pip wheel --quiet --no-deps --wheel-dir dist .
fi
for wheel in dist/*.whl; do
  cp "$wheel" "$output"
  echo "$output/${wheel#dist/}"
done
