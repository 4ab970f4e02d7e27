"""Compiles the CPU library. pip, Bazel, `make native` and the release wheels all run this recipe.

Needs a C++17 compiler and the standard library only: no TensorFlow and no headers of it.
"""

import argparse
import concurrent.futures
import dataclasses
import hashlib
import os
import platform
import runpy
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

# Not resolved: under Bazel this file is a link, which leads out of the sandbox.
ROOT = Path(__file__).absolute().parent.parent
LIBRARY = "librlops_cpu.so"
OBJECTS = ROOT / "out" / "objects"
VERSION = (ROOT / "rlops" / "_core" / "VERSION").read_text().strip()
_DEFS = runpy.run_path(str(ROOT / "build_defs" / "sources.bzl"))
# Run and not imported, since importing rlops needs TensorFlow.
_MANIFEST = runpy.run_path(str(ROOT / "rlops" / "_core" / "native" / "manifest.py"))


class BuildError(Exception):
    """There is no compiler, or it refused."""


@dataclasses.dataclass(frozen=True)
class Toolchain:
    """A compiler command and what it builds for: "linux" or "macos", on "x86_64" or another."""

    command: tuple[str, ...]
    system: str
    machine: str
    link_flags: tuple[str, ...] = ()


def host_toolchain() -> Toolchain:
    """The compiler in `CXX`, else the first usual one on the path."""
    system = {"Linux": "linux", "Darwin": "macos"}.get(platform.system())
    if system is None:
        raise BuildError(f"the native library supports Linux and macOS, not {platform.system()}")
    chosen = shlex.split(os.environ.get("CXX", ""))
    candidates = [chosen] if chosen else [["c++"], ["g++"], ["clang++"]]
    for command in candidates:
        if shutil.which(command[0]):
            # An Intel Python under Rosetta would otherwise get an arm64 library.
            target = ["-arch", platform.machine()] if system == "macos" else []
            return Toolchain((*command, *target), system, platform.machine())
    tried = ", ".join(command[0] for command in candidates)
    raise BuildError(f"no C++ compiler was found (tried {tried})")


def zig_toolchain(target: str) -> Toolchain:
    """Cross-compiles with the `ziglang` package, for a target such as "aarch64-linux-gnu.2.17"."""
    machine, system = target.split(".")[0].split("-")[:2]
    command = (sys.executable, "-m", "ziglang", "c++", "-target", target, "-g0")
    # The default install name would record a path of the machine that built it.
    macos = (f"-Wl,-install_name,@rpath/{LIBRARY}", "-Wl,-dead_strip")
    return Toolchain(command, system, machine, ("-s", *(macos if system == "macos" else ())))


def build_library(toolchain: Toolchain, scratch: Path, output: Path) -> None:
    """Builds the op library and its manifest, reusing the up-to-date objects in `scratch`."""
    inputs = compile_all(toolchain, scratch, _DEFS["CPU_SOURCES"])
    inputs.append(compile_stamp(toolchain, scratch))
    if toolchain.system == "linux":
        soname = _DEFS["TENSORFLOW_SONAME"]
        empty = compile_object(toolchain, scratch, "build_defs/stub.cc")
        stub = empty.with_name(soname)
        link(toolchain, ["-shared", f"-Wl,-soname,{soname}"], [empty], stub)
        inputs.append(stub)
    link(toolchain, _DEFS["LINK_FLAGS"][toolchain.system], inputs, output)
    write_manifest(output)


def compile_stamp(toolchain: Toolchain, scratch: Path, *pairs: str) -> Path:
    """The object that says what a library is for, with further "key=value" pairs. Link it last."""
    stamp = ";".join([f"rlops={VERSION}", *pairs])
    flags = [f'-DRLOPS_STAMP="{stamp}"', f'-DRLOPS_OTHER_MACHINE="{toolchain.machine}"']
    return compile_object(toolchain, scratch, "build_defs/stamp.cc", *flags)


def write_manifest(library: Path) -> None:
    _MANIFEST["write"](library)


def copy_library(library: Path, directory: Path) -> None:
    """Copies its manifest too. A new one would vouch for a file that may be damaged by now."""
    shutil.copyfile(library, directory / library.name)
    manifest = _MANIFEST["path_of"](library)
    if manifest.exists():
        shutil.copyfile(manifest, directory / manifest.name)


def build_kernel_test(toolchain: Toolchain, scratch: Path, output: Path) -> None:
    """Builds the test program that runs the kernels without TensorFlow."""
    sources = ["tests/native/kernel_test.cc", *_DEFS["KERNEL_SOURCES"]]
    link(toolchain, ["-pthread"], compile_all(toolchain, scratch, sources), output)


def compile_all(toolchain: Toolchain, scratch: Path, sources: list[str]) -> list[Path]:
    with concurrent.futures.ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(pool.map(lambda source: compile_object(toolchain, scratch, source), sources))


def compile_object(toolchain: Toolchain, scratch: Path, source: str, *extra: str) -> Path:
    command = [*toolchain.command, *_DEFS["compile_flags"](source, toolchain.machine), *extra]
    command += [*shlex.split(os.environ.get("CXXFLAGS", "")), "-c", source]
    # The name holds the command, so a change of compiler or flags never meets an old object.
    digest = hashlib.sha256(shlex.join(command).encode()).hexdigest()[:12]
    output = scratch.resolve() / f"{Path(source).stem}-{digest}.o"
    depfile = output.with_suffix(".d")
    if not (depfile.exists() and _is_newer(output, _dependencies(depfile))):
        _run([*command, "-MMD", "-MT", "object", "-MF", str(depfile)], output)
    return output


def link(toolchain: Toolchain, flags: list[str], inputs: list[Path], output: Path) -> None:
    command = [*toolchain.command, *flags, *toolchain.link_flags]
    _run([*command, *shlex.split(os.environ.get("LDFLAGS", "")), *map(str, inputs)], output)


def _dependencies(depfile: Path) -> list[Path]:
    return [ROOT / name for name in shlex.split(depfile.read_text().replace("\\\n", " "))[1:]]


def _is_newer(output: Path, inputs: list[Path]) -> bool:
    try:
        return bool(inputs) and output.stat().st_mtime > max(p.stat().st_mtime for p in inputs)
    except FileNotFoundError:
        return False


def _run(command: list[str], output: Path) -> None:
    """Renames the result into place: overwriting a loaded library would crash its process."""
    output.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=output.resolve().parent) as directory:
        partial = Path(directory, output.name)
        try:
            result = subprocess.run([*command, "-o", partial], cwd=ROOT, capture_output=True)
        except OSError as error:
            raise BuildError(f"{command[0]} did not start: {error}") from error
        messages = result.stderr.decode(errors="replace")
        if result.returncode:
            raise BuildError(f"`{shlex.join(command)}` failed:\n{messages.strip()}")
        print(messages, end="", file=sys.stderr)
        partial.replace(output)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, help="default: where a checkout loads it")
    parser.add_argument("--objects", type=Path, default=OBJECTS, help="the folder for object files")
    args = parser.parse_args()
    try:
        build_library(host_toolchain(), args.objects, args.output or ROOT / "rlops/_core" / LIBRARY)
    except BuildError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
