"""A backup never gets worse: not from another service, damage, a kill or a full disk."""

import hashlib
import os
import random
import signal
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from itertools import count
from multiprocessing import get_context

import pytest

from packhouse.records.backup import back_up, restore
from packhouse_shared.errors import InputError
from packhouse_shared.hashing import hash_files
from packhouse_shared.records import blobs, schema
from packhouse_shared.records.database import Database
from packhouse_shared.settings.service import ServiceSettings
from packhouse_shared.store import Key, open_store

pytestmark = pytest.mark.slow


class Data:
    """A service's records and files, with no server."""

    def __init__(self, folder, *contents):
        self.folder, settings = folder, ServiceSettings(data_dir=folder)
        self.database, self.store = Database(settings), open_store(settings)
        schema.migrate(self.database)
        self.keys = [self.add(content) for content in contents]

    def add(self, content):
        key = Key("default", hashlib.sha256(content).hexdigest())
        with self.database.write() as connection:
            blobs.announce(connection, key)
            blobs.confirm(connection, key, self.store.write(key, [content]))
        return key

    def back_up(self, folder):
        return back_up(self.database, self.store, folder)

    def restore(self, folder):
        return restore(self.database, self.store, folder)

    def contents(self):
        return {path.read_bytes() for path in self.folder.glob("blobs/*/??/*")}


@pytest.fixture
def backup(tmp_path):
    return tmp_path / "backup"


@pytest.fixture
def data(tmp_path, backup):
    made = Data(tmp_path / "data", b"first", b"second")
    made.back_up(backup)
    return made


@pytest.fixture
def restored(tmp_path):
    numbers = count()

    def contents(folder):
        fresh = Data(tmp_path / f"restored{next(numbers)}")
        assert fresh.restore(folder).lost == []
        return fresh.contents()

    return contents


@pytest.mark.parametrize("index", ["whole", "damaged", "missing"])
def test_only_its_own_service_replaces_a_backup(data, backup, tmp_path, restored, index):
    if index == "damaged":
        (backup / "backup.json").write_text("{")
    if index == "missing":
        (backup / "backup.json").unlink()
    before = hash_files(backup)
    for other in (Data(tmp_path / "empty"), Data(tmp_path / "other", b"first", b"second", b"third")):
        other.back_up(other.folder.with_suffix(".backup"))
        with pytest.raises(InputError, match="backup of another service"):
            other.back_up(backup)
    assert hash_files(backup) == before
    data.back_up(backup)
    assert restored(backup) == {b"first", b"second"}


def test_a_service_restored_from_an_older_backup_leaves_a_newer_one(data, backup, tmp_path):
    behind = Data(tmp_path / "behind")
    behind.restore(backup)
    data.add(b"third")
    data.back_up(backup)
    with pytest.raises(InputError, match="a later state of this one"):
        behind.back_up(backup)


def test_a_folder_of_other_files_is_left_alone(data, tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/records-2024.jsonl").write_text("mine")
    with pytest.raises(InputError, match="neither empty nor"):
        data.back_up(tmp_path / "mine")


def test_damaged_copies_are_mended(data, backup, restored):
    (backup / "blobs" / str(data.keys[0])).write_bytes(b"fir")
    next(backup.glob("records-*")).write_text("")
    assert data.back_up(backup).mended == 1
    assert restored(backup) == {b"first", b"second"}


def test_a_damaged_stored_file_is_named_and_stops_no_other(data, backup, restored):
    bad, _ = data.add(b"third"), data.add(b"fourth")
    for key in (bad, data.keys[0]):
        (data.folder / "blobs" / str(key)).write_bytes(b"rot")
    assert data.back_up(backup).lost == [f"{bad} (in no build)"]
    data.back_up(backup)
    assert restored(backup) == {b"first", b"second", b"fourth"}


def test_the_records_are_private_in_a_folder_that_is_not(tmp_path, backup):
    for folder in (tmp_path / "data", backup):
        folder.mkdir()
        folder.chmod(0o755)
    Data(tmp_path / "data", b"weights").back_up(backup)
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert len(files) >= 5 and [path for path in files if path.stat().st_mode & 0o077] == []


def _back_up_until(folder, backup, last_line):
    """Counts the lines that run in the code which writes, and dies at one of them."""
    data, lines = Data(folder), count(1)

    def trace(frame, *_):
        if not frame.f_code.co_filename.endswith(("folder.py", "records/backup.py")):
            return None
        if next(lines) == last_line:
            os.kill(os.getpid(), signal.SIGKILL)
        return trace

    sys.settrace(trace)
    data.back_up(backup)
    return next(lines)


def test_a_kill_at_any_point_leaves_a_whole_backup(data, backup, restored):
    data.add(b"third")
    data.database.close()
    with ProcessPoolExecutor(1, get_context("fork")) as pool:
        length = pool.submit(_back_up_until, data.folder, backup, None).result()
    held, generator = data.contents(), random.Random(0)
    # The last lines are those that replace the earlier backup.
    for point in generator.sample(range(1, length), 8) + generator.sample(range(length - 40, length), 12):
        data.store.delete(data.keys[0])
        with data.database.write() as connection:
            connection.exec_driver_sql("DELETE FROM blobs WHERE sha256 = ?", (data.keys.pop(0).sha256,))
        data.keys.append(data.add(f"before line {point}".encode()))
        data.database.close()
        process = get_context("fork").Process(target=_back_up_until, args=(data.folder, backup, point))
        process.start()
        process.join()
        assert restored(backup) in (held, data.contents()), point
        data.back_up(backup)
        held = data.contents()
    assert len(hash_files(backup)) == len(held) + 2


@pytest.mark.parametrize("room", [0, 100_000])
def test_a_full_disk_leaves_the_earlier_backup_whole(data, backup, tmp_path, restored, room):
    if subprocess.run("unshare -rm true", shell=True, capture_output=True).returncode:
        pytest.skip("needs a mount namespace for a small disk")
    data.add(bytes(200_000))
    script = f"""
        mkdir disk && mount -t tmpfs -o size=1m small disk && cp -a backup disk/
        head -c {room} /dev/zero > disk/room; cat /dev/zero > disk/filler; rm disk/room
        "$0" -m packhouse backup disk/backup --data data; status=$?
        cp -a disk/backup after; exit $status"""
    command = ["unshare", "-rm", "sh", "-c", script, sys.executable]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    error = result.stderr.splitlines()[-1]
    assert result.returncode == 3 and "disk/backup" in error and "No space left" in error
    assert restored(tmp_path / "after") == {b"first", b"second"}
    data.back_up(tmp_path / "after")
