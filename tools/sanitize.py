"""Runs the kernels without TensorFlow under sanitizers, or under libFuzzer."""

import argparse
import concurrent.futures
import dataclasses
import os
import runpy
import subprocess
from pathlib import Path

from tools import native

SCRATCH = native.ROOT / "out" / "sanitize"
_SOURCES = runpy.run_path(str(native.ROOT / "build_defs" / "sources.bzl"))["KERNEL_SOURCES"]


def _build(toolchain: native.Toolchain, main: str, sanitizers: str) -> Path:
    flags = ["-O1", "-g1", f"-fsanitize={sanitizers}", "-fno-sanitize-recover=all"]

    def compile_one(source: str) -> Path:
        return native.compile_object(toolchain, SCRATCH, source, *flags)

    with concurrent.futures.ThreadPoolExecutor(os.cpu_count()) as pool:
        objects = list(pool.map(compile_one, [main, *_SOURCES]))
    program = SCRATCH / sanitizers.split(",")[0]
    native.link(toolchain, ["-pthread", *flags], objects, program)
    return program


def sanitize() -> None:
    host, test = native.host_toolchain(), "tests/native/kernel_test.cc"
    subprocess.run([_build(host, test, "address,undefined,float-cast-overflow")], check=True)
    # Races do not depend on the instruction set, so only the baseline is built.
    threads = _build(dataclasses.replace(host, machine="any"), test, "thread")
    subprocess.run([threads], env=os.environ | {"RLOPS_TEST_NO_FORK": "1"}, check=True)


def fuzz(seconds: int) -> None:
    clang = dataclasses.replace(native.host_toolchain(), command=("clang++",))
    program = _build(clang, "tests/native/kernel_fuzzer.cc", "fuzzer,address,undefined")
    corpus = SCRATCH / "corpus"
    corpus.mkdir(exist_ok=True)
    options = [f"-max_total_time={seconds}", "-timeout=20", "-max_len=600", "-len_control=0"]
    subprocess.run([program, *options, "-print_final_stats=1", corpus], cwd=SCRATCH, check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fuzz", type=int, metavar="SECONDS", help="fuzz instead; needs clang")
    args = parser.parse_args()
    if args.fuzz:
        fuzz(args.fuzz)
    else:
        sanitize()


if __name__ == "__main__":
    main()
