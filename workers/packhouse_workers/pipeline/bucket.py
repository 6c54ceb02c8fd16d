"""Shares the stage cache's entries between machines, as one archive each in an S3 bucket."""

import tarfile
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from boto3.exceptions import Boto3Error
from botocore.exceptions import BotoCoreError, ClientError

from packhouse_shared.settings.service import S3Settings
from packhouse_shared.store.s3 import connect


class Bucket:
    """After its first fault it warns, and is left alone: builds go on with the local folder."""

    def __init__(self, url: str, max_bytes: int, warn: Callable[[str], None]) -> None:
        self._name, _, folder = url.removeprefix("s3://").partition("/")
        # Eviction deletes what is under the prefix, so it is never the user's own folder.
        self._prefix = f"{folder.strip('/')}/packhouse-stages/".lstrip("/")
        self._max_bytes, self._warn = max_bytes, warn
        settings = S3Settings()
        self._client = connect(settings, settings.s3_endpoint_url)
        self._is_usable = True

    def download(self, key: str, into: Path) -> bool:
        if not self._is_usable:
            return False
        with self._forgiving():
            try:
                body = self._client.get_object(Bucket=self._name, Key=self._prefix + key)["Body"]
                with body, tarfile.open(fileobj=body, mode="r|") as archive:
                    archive.extractall(into, filter=_plain_files)
            except (self._client.exceptions.NoSuchKey, tarfile.TarError):
                return False
            return True
        return False

    def upload(self, key: str, entry: Path) -> None:
        if not self._is_usable:
            return
        with self._forgiving(), tempfile.TemporaryFile(dir=entry.parent) as file:
            with tarfile.open(fileobj=file, mode="w", dereference=True) as archive:
                archive.add(entry, ".")
            file.seek(0)
            self._client.upload_fileobj(file, self._name, self._prefix + key)
            self._evict(newest=self._prefix + key)

    def _evict(self, newest: str) -> None:
        """Oldest first, as S3 doesn't record reads."""
        pages = self._client.get_paginator("list_objects_v2").paginate(Bucket=self._name, Prefix=self._prefix)
        stored = [each for page in pages for each in page.get("Contents", [])]
        total = 0
        for each in sorted(stored, key=lambda each: (each["Key"] == newest, each["LastModified"]))[::-1]:
            total += each["Size"]
            if total > self._max_bytes:
                self._client.delete_object(Bucket=self._name, Key=each["Key"])

    @contextmanager
    def _forgiving(self) -> Iterator[None]:
        try:
            yield
        except (Boto3Error, BotoCoreError, ClientError) as error:
            self._is_usable = False
            self._warn(f"the cache in s3://{self._name} is not used any further: {error}")


def _plain_files(member: tarfile.TarInfo, destination: str) -> tarfile.TarInfo | None:
    return tarfile.data_filter(member, destination) if member.isfile() or member.isdir() else None
