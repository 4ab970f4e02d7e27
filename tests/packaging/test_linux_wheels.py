"""What the manylinux wheels ask of a system, and their kernels on emulated processors."""

import sys

import lief
import pytest

from tests.packaging.commands import run
from tools import native, wheels

pytestmark = pytest.mark.slow

PLATFORMS = ["linux-x86_64", pytest.param("linux-aarch64", marks=pytest.mark.release)]
TENSORFLOW = "libtensorflow_framework.so.2"


@pytest.mark.parametrize("platform", PLATFORMS)
def test_auditwheel_finds_nothing_to_repair(artefact, platform, tmp_path):
    tag = f"manylinux_2_17_{platform.partition('-')[2]}"
    options = ["--exclude", TENSORFLOW, "--plat", tag, "--only-plat", "--wheel-dir", tmp_path]
    run(sys.executable, "-m", "auditwheel", "repair", *options, artefact(platform), cwd=tmp_path)
    (audited,) = tmp_path.glob("*.whl")
    assert audited.name == artefact(platform).name
    assert "rlops.libs/lib" not in run(sys.executable, "-m", "zipfile", "-l", audited, cwd=tmp_path)


@pytest.mark.parametrize("platform", PLATFORMS)
def test_only_the_c_api_and_glibc_are_needed(library_of, platform):
    library = lief.ELF.parse(library_of(platform))
    assert TENSORFLOW in library.libraries
    assert not [name for name in library.libraries if "c++" in name]
    unversioned = [
        symbol.name
        for symbol in library.imported_symbols
        if symbol.binding != lief.ELF.Symbol.BINDING.WEAK
        and not symbol.symbol_version.has_auxiliary_version
    ]
    assert "TF_NewKernelBuilder" in unversioned
    assert [name for name in unversioned if not name.startswith("TF_")] == []
    exported = [symbol.name for symbol in library.exported_symbols]
    assert "rlops_instruction_set" in exported
    assert [name for name in exported if not name.startswith("rlops_")] == []


@pytest.mark.release
@pytest.mark.parametrize(
    ("platform", "emulator"),
    [
        ("linux-aarch64", ["qemu-aarch64", "-cpu", "cortex-a53", "-L", "/usr/aarch64-linux-gnu"]),
        # No AVX: the wider instructions must stay behind their run-time check.
        ("linux-x86_64", ["qemu-x86_64", "-cpu", "Nehalem"]),
    ],
)
def test_the_kernels_pass_on_an_old_processor(artefact, platform, emulator, tmp_path):
    """Links the test program from the objects of the wheel's library."""
    artefact(platform)
    toolchain = native.zig_toolchain(wheels.PLATFORMS[platform][0])
    native.build_kernel_test(toolchain, native.OBJECTS, tmp_path / "kernel_test")
    # qemu-user cannot start threads in the child of a threaded process.
    print(run(*emulator, tmp_path / "kernel_test", cwd=tmp_path, RLOPS_TEST_NO_FORK=1))
