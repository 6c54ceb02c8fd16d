import os
import random
import shutil
import stat
import struct
import warnings
import zipfile

import pytest

from packhouse_shared import archives
from packhouse_shared.errors import InputError


def make(tmp_path, entries, compression=zipfile.ZIP_DEFLATED):
    path = tmp_path / "model.zip"
    with zipfile.ZipFile(path, "w", compression) as archive, warnings.catch_warnings(action="ignore"):
        for name, data in entries:
            archive.writestr(name, data)
    return path


def patch_index(path, offset, layout, value):
    data = bytearray(path.read_bytes())
    struct.pack_into(layout, data, data.rindex(b"PK\x01\x02") + offset, value)
    path.write_bytes(data)


def contents(folder):
    return {
        path.relative_to(folder).as_posix(): path.read_bytes() if path.is_file() else None
        for path in folder.rglob("*")
    }


def refused(archive, reason, **limits):
    into = archive.parent / "deep" / "out"
    into.mkdir(parents=True)
    before = contents(archive.parent)
    with pytest.raises(InputError, match=reason):
        archives.extract(archive, into, **limits)
    assert contents(archive.parent) == before


def test_a_folder_comes_back_whole_and_packs_to_the_same_bytes(tmp_path):
    source = tmp_path / "source"
    (source / "Data" / "empty").mkdir(parents=True)
    (source / "Data" / "wéights.bin").write_bytes(random.Random(0).randbytes(3_000_000))
    (source / "nothing").touch()
    archives.pack(source, tmp_path / "first.zip")
    archives.extract(tmp_path / "first.zip", tmp_path / "ours")
    shutil.unpack_archive(tmp_path / "first.zip", tmp_path / "theirs")
    assert contents(tmp_path / "ours") == contents(tmp_path / "theirs") == contents(source)

    os.utime(tmp_path / "ours" / "nothing", (0, 0))
    (tmp_path / "ours" / "nothing").chmod(0o700)
    archives.pack(tmp_path / "ours", tmp_path / "second.zip")
    assert (tmp_path / "first.zip").read_bytes() == (tmp_path / "second.zip").read_bytes()


def test_windows_separators_make_folders(tmp_path):
    archives.extract(make(tmp_path, [("a\\", ""), ("a\\b.txt", "text")]), tmp_path / "out")
    assert contents(tmp_path / "out") == {"a": None, "a/b.txt": b"text"}


@pytest.mark.parametrize("name", ["../x", "a/../../x", "..\\x", "{tmp}/x", "C:/x", "C:x"])
def test_nothing_is_written_outside(tmp_path, name):
    refused(make(tmp_path, [("fine", "1"), (name.format(tmp=tmp_path), "2")]), "outside the archive's folder")


@pytest.mark.parametrize("kind", [stat.S_IFLNK, stat.S_IFIFO, stat.S_IFCHR])
def test_links_and_devices_are_refused(tmp_path, kind):
    entry = zipfile.ZipInfo("link")
    entry.external_attr = kind << 16
    refused(make(tmp_path, [(entry, ".."), ("link/x", "1")]), "a link or a special file")


@pytest.mark.parametrize(
    ("names", "reason"),
    [
        (["a", "a"], "clashes"),
        (["a", "a/b"], "clashes"),
        (["a/b", "a"], "clashes"),
        (["a", "."], "clashes"),
        (["a/" * 70 + "b"], "nested over 64"),
        (["a" * 300], "too long"),
    ],
)
def test_impossible_names_are_refused(tmp_path, names, reason):
    refused(make(tmp_path, [(name, "1") for name in names]), reason)


def test_an_existing_link_is_not_followed(tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "a").symlink_to(tmp_path)
    with pytest.raises(InputError, match="already exists"):
        archives.extract(make(tmp_path, [("a/x", "1")]), tmp_path / "out")
    assert not (tmp_path / "x").exists()


def test_a_bomb_is_refused_from_its_index(tmp_path):
    with zipfile.ZipFile(bomb := tmp_path / "model.pt2", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("zeros", bytes(260 * 10**6))
    with pytest.raises(InputError, match="would expand to 260,000,000 bytes"):
        archives.check_expansion(bomb)
    refused(bomb, "would expand")


def test_an_index_that_understates_a_size_is_caught(tmp_path):
    archive = make(tmp_path, [("zeros", bytes(10**6))])
    patch_index(archive, 24, "<I", 10)
    refused(archive, "damaged", max_bytes=100)


@pytest.mark.parametrize(
    ("names", "limits", "reason"),
    [
        ("abc", {"max_files": 2}, "holds 3 files"),
        (["a/b/c/d"], {"max_files": 2}, "over 2 files and folders"),
        ("abc", {"max_bytes": 2}, "would expand to 3 bytes"),
    ],
)
def test_stated_limits_hold(tmp_path, names, limits, reason):
    refused(make(tmp_path, [(name, "1") for name in names]), reason, **limits)


def test_compression_that_cannot_be_bounded_is_refused(tmp_path):
    refused(make(tmp_path, [("a", "1")], zipfile.ZIP_BZIP2), "other than deflate")


def test_encryption_is_named(tmp_path):
    patch_index(archive := make(tmp_path, [("a", "1")]), 8, "<H", 1)
    refused(archive, "encrypted")


@pytest.mark.parametrize(("kept", "reason"), [(0, "not a zip archive"), (40, "truncated")])
def test_a_cut_file_is_named(tmp_path, kept, reason):
    os.truncate(archive := make(tmp_path, [("a", "1" * 99)]), kept)
    refused(archive, reason)


def test_random_damage_gives_an_input_error_and_leaves_nothing(tmp_path):
    archive = make(tmp_path, [("a/b.txt", "text" * 50), ("a/é", "more"), ("c/", "")])
    whole, generator, refusals = archive.read_bytes(), random.Random(0), 0
    for _ in range(600):
        data = bytearray(whole)
        for _ in range(generator.randint(1, 4)):
            data[generator.randrange(len(data))] = generator.choice([0, 255, generator.randrange(256)])
        archive.write_bytes(data)
        (into := tmp_path / "out").mkdir()
        try:
            archives.extract(archive, into)
        except InputError:
            refusals += 1
            assert contents(into) == {}
        shutil.rmtree(into)
        assert os.listdir(tmp_path) == [archive.name]
    assert refusals > 200
