"""Machines share their stage cache through a real S3 server."""

import io
import os
import tarfile

import pytest

from packhouse_shared.errors import InputError
from packhouse_shared.hashing import hash_path
from packhouse_shared.settings.service import S3Settings
from packhouse_shared.settings.worker import WorkerSettings
from packhouse_shared.store.s3 import connect
from packhouse_workers.pipeline import StageCache
from tests.build.test_cache import files, redone, save_archive


@pytest.fixture
def bucket(servers, monkeypatch, tmp_path_factory):
    fleet = servers.new_fleet()
    for name in fleet.keys() - {"PACKHOUSE_DATABASE_URL", "PACKHOUSE_REDIS_URL", "PACKHOUSE_S3_BUCKET"}:
        monkeypatch.setenv(name, fleet[name])

    class Bucket:
        name, warnings = fleet["PACKHOUSE_S3_BUCKET"], []
        client = connect(S3Settings(), servers.s3.url)
        client.create_bucket(Bucket=name)

        def machine(self, size=10**9, name=name):
            folder = tmp_path_factory.mktemp("machine")
            settings = WorkerSettings(cache_dir=folder, cache_size=size, cache_url=f"s3://{name}/team")
            return StageCache.open(settings, self.warnings.append)

        def put(self, key, data):
            self.client.put_object(Bucket=self.name, Key=key, Body=data)

    return Bucket()


@pytest.mark.slow
def test_a_new_machine_redoes_nothing(build, bucket):
    config = save_archive(build.folder)
    first, second = (build(**config, cache=bucket.machine()) for _ in range(2))
    assert redone(second) == set()
    assert hash_path(second.out) == hash_path(first.out)
    assert bucket.warnings == []


@pytest.mark.slow
def test_the_bucket_is_bounded_and_other_objects_stay(bucket, tmp_path):
    bucket.put("team/notes", b"mine")
    for key in "abcd":
        bucket.machine(250_000).store(key, key, files(tmp_path / key, 100_000))
    kept = [key for key in "abcd" if bucket.machine().restore(key)]
    assert len(kept) == 2 and "d" in kept
    assert bucket.client.get_object(Bucket=bucket.name, Key="team/notes")["Body"].read() == b"mine"


@pytest.mark.slow
def test_a_damaged_or_hostile_archive_is_a_miss(bucket, tmp_path):
    escaping = io.BytesIO()
    with tarfile.open(fileobj=escaping, mode="w") as archive:
        archive.addfile(tarfile.TarInfo("../../../escaped"))
    bucket.machine().store("key", 6)
    (stored,) = bucket.client.list_objects_v2(Bucket=bucket.name)["Contents"]
    for data in (os.urandom(2000), b"", escaping.getvalue()):
        bucket.put(stored["Key"], data)
        cache = bucket.machine()
        assert cache.restore("key", tmp_path / "out") is None
        assert not list(cache.folder.parent.rglob("escaped"))
    cache.store("key", 7, files(tmp_path / "made", 10))
    assert bucket.machine().restore("key", tmp_path / "out").result == 7


@pytest.mark.slow
def test_a_bucket_that_fails_warns_once_and_the_folder_still_serves(bucket, tmp_path):
    cache = bucket.machine(name="absent")
    assert cache.restore("key") is None
    cache.store("key", 7, files(tmp_path / "made", 10))
    assert cache.restore("key", tmp_path / "out").result == 7
    assert len(bucket.warnings) == 1 and "s3://absent" in bucket.warnings[0]


def test_a_wrong_address_names_its_variable():
    with pytest.raises(InputError, match="PACKHOUSE_CACHE_URL: expected s3://"):
        WorkerSettings(cache_url="bucket/folder")
