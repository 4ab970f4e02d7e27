"""What can be known of the macOS wheels without a Mac."""

import hashlib
import importlib.util
import re
import struct
from pathlib import Path

import lief
import pytest

from tests.packaging.environment import NEWEST, OLDEST

pytestmark = pytest.mark.release

CPU = lief.MachO.Header.CPU_TYPE


def system_symbols():
    """The names in Apple's description of libSystem, which zig ships."""
    zig = Path(importlib.util.find_spec("ziglang").origin).parent
    return set(re.findall(r"[\w$]+", (zig / "lib/libc/darwin/libSystem.tbd").read_text()))


def signed_pages_match(data, start):
    """Whether the signature at `start` holds the SHA-256 of each page before it."""
    magic, _, count = struct.unpack_from(">3I", data, start)
    assert magic == 0xFADE0CC0
    slots = dict(struct.iter_unpack(">2I", data[start + 12 : start + 12 + 8 * count]))
    directory = start + slots[0]
    magic, _, _, _, hashes, _, _, pages, limit, size, kind, _, log_page = struct.unpack_from(
        ">9I4B", data, directory
    )
    assert (magic, limit, size, kind) == (0xFADE0C02, start, 32, 2)
    code, page = data[:limit], 2**log_page
    digests = [hashlib.sha256(code[at : at + page]).digest() for at in range(0, limit, page)]
    return data[directory + hashes :][: pages * size] == b"".join(digests)


@pytest.mark.parametrize(
    ("platform", "cpu", "oldest"),
    [("macos-arm64", CPU.ARM64, [12, 0, 0]), ("macos-x86_64", CPU.X86_64, [10, 15, 0])],
)
def test_the_library_is_what_the_wheel_name_says(artefact, library_of, platform, cpu, oldest):
    library = lief.parse(library_of(platform))
    assert library.header.cpu_type == cpu
    assert library.header.file_type == lief.MachO.Header.FILE_TYPE.DYLIB
    assert library.build_version.platform == lief.MachO.BuildVersion.PLATFORMS.MACOS
    assert list(library.build_version.minos) == oldest
    assert f"macosx_{oldest[0]}_{oldest[1]}_{cpu.name.lower()}.whl" in artefact(platform).name
    names = {dylib.name for dylib in library.libraries}
    assert names == {"@rpath/librlops_cpu.so", "/usr/lib/libSystem.B.dylib"}
    assert "_rlops_instruction_set" in {symbol.name for symbol in library.exported_symbols}


def test_the_arm64_library_is_signed(library_of):
    """Apple silicon loads no code whose signature is missing or stale."""
    path = library_of("macos-arm64")
    data, start = path.read_bytes(), lief.parse(path).code_signature.data_offset
    assert signed_pages_match(data, start)
    assert not signed_pages_match(data[:5000] + bytes([data[5000] ^ 1]) + data[5001:], start)


def test_the_intel_library_has_no_stale_signature(library_of):
    """Intel Macs load unsigned code, and the linker signs none for them."""
    path = library_of("macos-x86_64")
    signature = lief.parse(path).code_signature
    assert signature is None or signed_pages_match(path.read_bytes(), signature.data_offset)


@pytest.mark.parametrize(
    ("platform", "tensorflow"),
    [("macos-arm64", OLDEST), ("macos-arm64", NEWEST), ("macos-x86_64", OLDEST)],
)
def test_tensorflow_or_the_system_has_every_symbol(library_of, framework_of, platform, tensorflow):
    library = lief.parse(library_of(platform))
    framework = lief.parse(framework_of(platform, tensorflow, "2.dylib"))
    assert framework.header.cpu_type == library.header.cpu_type
    needed = {symbol.name for symbol in library.imported_symbols}
    assert {"_TF_NewKernelBuilder", "_malloc"} <= needed
    exported = {symbol.name for symbol in framework.exported_symbols}
    assert needed - exported - system_symbols() == set()
