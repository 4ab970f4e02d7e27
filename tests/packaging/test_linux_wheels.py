"""What the manylinux wheels ask of a system, and their kernels on emulated processors."""

import sys
import zipfile

import lief
import pytest

from tests.packaging.commands import ACTIVE_PATH, run
from tests.packaging.environment import NEWEST, OLDEST
from tools import native, wheels

# Not quick: zig's first link for a target compiles libc++, which takes minutes.
pytestmark = pytest.mark.release

PLATFORMS = ["linux-x86_64", "linux-aarch64"]
TENSORFLOW = "libtensorflow_framework.so.2"


def unversioned_imports(library):
    """What the library needs from TensorFlow, since glibc's symbols all have versions."""
    return {
        symbol.name
        for symbol in library.dynamic_symbols
        if symbol.shndx == 0
        and symbol.binding == lief.ELF.Symbol.BINDING.GLOBAL
        and not symbol.symbol_version.has_auxiliary_version
    }


@pytest.mark.parametrize("platform", PLATFORMS)
def test_auditwheel_finds_nothing_to_repair(artefact, platform, tmp_path):
    """It names its output after the oldest glibc that will do, and copies in what is foreign."""
    repair = (sys.executable, "-m", "auditwheel", "repair", "--exclude", TENSORFLOW, "-w", ".")
    run(*repair, artefact(platform), cwd=tmp_path, PATH=ACTIVE_PATH)
    (audited,) = tmp_path.glob("*.whl")
    assert audited.name == artefact(platform).name
    libraries = [name for name in zipfile.ZipFile(audited).namelist() if ".so" in name]
    assert libraries == ["rlops/_core/librlops_cpu.so"]


@pytest.mark.parametrize("platform", PLATFORMS)
def test_only_the_c_api_and_glibc_are_needed(library_of, platform):
    library = lief.ELF.parse(library_of(platform))
    assert TENSORFLOW in library.libraries
    assert not [name for name in library.libraries if "c++" in name]
    unversioned = unversioned_imports(library)
    assert "TF_NewKernelBuilder" in unversioned
    assert [name for name in unversioned if not name.startswith("TF_")] == []
    exported = [symbol.name for symbol in library.exported_symbols]
    assert "rlops_instruction_set" in exported
    assert [name for name in exported if not name.startswith("rlops_")] == []


@pytest.mark.parametrize("tensorflow", [OLDEST, NEWEST])
def test_tensorflow_for_aarch64_has_every_symbol(library_of, framework_of, tensorflow):
    needed = unversioned_imports(lief.parse(library_of("linux-aarch64")))
    framework = lief.parse(framework_of("linux-aarch64", tensorflow, "so.2"))
    assert framework.get(lief.ELF.DynamicEntry.TAG.SONAME).name == TENSORFLOW
    assert needed - {symbol.name for symbol in framework.exported_symbols} == set()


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
