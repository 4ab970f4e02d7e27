"""Files of arrays come back whole, or are refused with a message that names the cause."""

import errno
import io
import json
import os
import zipfile

import numpy as np
import pytest

from rlops._core import storage

ARRAYS = {
    "frames": np.arange(24, dtype=np.uint8).reshape(2, 3, 4),
    "a/b": np.array([np.nan, -np.inf, 1.5]),
    "flag": np.array(True),
    "none": np.zeros((0, 2), np.float16),
}


def save(path, arrays=ARRAYS, version=1):
    storage.save_arrays(path, arrays, kind="sample", version=version, metadata={"step": 2**70})


def load(path):
    return storage.load_arrays(path, kind="sample", version=1)


def assert_intact(stored):
    assert (stored.metadata, stored.version) == ({"step": 2**70}, 1)
    assert stored.arrays.keys() == ARRAYS.keys()
    for name, array in ARRAYS.items():
        np.testing.assert_array_equal(stored.arrays[name], array, strict=True)


@pytest.fixture
def path(tmp_path):
    save(tmp_path / "file.npz")
    return tmp_path / "file.npz"


def test_arrays_keep_their_types_and_numpy_reads_them(path):
    assert_intact(load(path))
    with np.load(path, allow_pickle=False) as archive:
        np.testing.assert_array_equal(archive["frames"], ARRAYS["frames"])


def test_equal_contents_give_equal_bytes_in_a_new_directory(path, tmp_path):
    save(tmp_path / "new" / "again.npz")
    assert (tmp_path / "new" / "again.npz").read_bytes() == path.read_bytes()


def test_a_file_cut_short_anywhere_is_refused(path):
    whole = path.read_bytes()
    for length in range(0, len(whole), 7):
        path.write_bytes(whole[:length])
        with pytest.raises(storage.DamagedFileError, match=r"file\.npz is damaged"):
            load(path)


def test_a_changed_byte_never_gives_other_contents(path):
    whole, refused = path.read_bytes(), 0
    for position in range(len(whole)):
        changed = bytearray(whole)
        changed[position] ^= 1 << position % 8
        path.write_bytes(changed)
        try:
            assert_intact(load(path))  # Dates and the like carry nothing.
        except storage.DamagedFileError:
            refused += 1
    assert refused > len(whole) / 2


def test_newer_other_and_missing_files(path, tmp_path):
    with pytest.raises(storage.StorageError, match="rlops sample file, not an rlops policy file"):
        storage.load_arrays(path, kind="policy", version=1)
    save(path, version=2)
    with pytest.raises(storage.NewerFormatError, match=r"format 2, newer .* Upgrade rlops"):
        load(path)
    np.savez(path, x=[1])
    with pytest.raises(storage.DamagedFileError, match="not an rlops sample file"):
        load(path)
    with pytest.raises(FileNotFoundError):
        load(tmp_path / "absent")


def test_objects_are_neither_written_nor_read(path):
    objects = np.array([{}], object)
    with pytest.raises(TypeError, match="cannot store 'x' of type object"):
        save(path, {"x": objects})
    pickled = io.BytesIO()
    np.save(pickled, objects)
    with zipfile.ZipFile(path, "w") as archive:
        header = {"kind": "sample", "version": 1, "arrays": ["x"], "metadata": {}}
        archive.writestr("header.json", json.dumps(header))
        archive.writestr("x.npy", pickled.getvalue())
    with pytest.raises(storage.DamagedFileError, match="allow_pickle"):
        load(path)


@pytest.mark.parametrize("failing", [(np.lib.format, "write_array"), (os, "fsync")])
def test_a_full_disk_leaves_the_old_file(path, monkeypatch, failing):
    def full(*args, **kwargs):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(*failing, full)
    with pytest.raises(OSError, match="No space"):
        save(path, {"other": np.ones(3)})
    assert_intact(load(path))
    assert list(path.parent.iterdir()) == [path]


def test_a_directory_is_replaced_whole_or_not_at_all(tmp_path):
    target = tmp_path / "target"
    for name in "first", "second":
        with storage.atomic_directory(target) as partial:
            (partial / name).touch()
    with pytest.raises(KeyboardInterrupt), storage.atomic_directory(target) as partial:
        (partial / "third").touch()
        raise KeyboardInterrupt
    assert sorted(tmp_path.rglob("*")) == [target, target / "second"]


def test_only_partial_files_are_removed(path, tmp_path):
    (tmp_path / ".file.npz.0a.partial").touch()
    (tmp_path / ".policy.0b.partial" / "variables").mkdir(parents=True)
    storage.remove_partial_files(tmp_path)
    assert list(tmp_path.iterdir()) == [path]
