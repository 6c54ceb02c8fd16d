"""What every store does. Hashes are checked here, as some S3 servers accept a wrong checksum."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from packhouse_shared.errors import InputError, MachineError

CHUNK_BYTES = 1 << 20


class Key(NamedTuple):
    project: str
    sha256: str

    def __str__(self) -> str:
        return f"{self.project}/{self.sha256[:2]}/{self.sha256}"


class HashMismatchError(InputError):
    """What was sent is not what its hash names."""


class DamagedError(MachineError):
    """The store answered, but has lost or changed an object. Waiting would not help."""


class Upload(ABC):
    """An object on its way in. Nobody can read it before `commit`."""

    def __init__(self, key: Key) -> None:
        self.key = key
        self.size = 0
        self._hash = hashlib.sha256()

    def write(self, chunk: bytes) -> None:
        self._hash.update(chunk)
        self.size += len(chunk)
        self._write(chunk)

    def commit(self) -> None:
        if (found := self._hash.hexdigest()) != self.key.sha256:
            raise HashMismatchError(f"the content's SHA-256 is {found}, not {self.key.sha256}")
        self._commit()

    @abstractmethod
    def close(self) -> None:
        """Drops whatever was not committed."""

    @abstractmethod
    def _write(self, chunk: bytes) -> None: ...

    @abstractmethod
    def _commit(self) -> None: ...


class Store(ABC):
    @abstractmethod
    def upload(self, key: Key) -> Upload: ...

    @abstractmethod
    def delete(self, key: Key) -> None: ...

    @abstractmethod
    def drop_unfinished(self, older_than_seconds: float) -> None:
        """Removes what uploads left behind when their process was killed."""

    @abstractmethod
    def check(self) -> None:
        """Raises MachineError if the store can't be used."""

    @abstractmethod
    def _read(self, key: Key) -> Iterator[bytes]: ...

    def create(self) -> None:
        """Makes the folder or the bucket if it is missing."""
        self.check()

    def link(self, key: Key) -> str | None:
        """A short-lived URL that needs no token, where the store can give one."""
        return None

    def write(self, key: Key, chunks: Iterable[bytes]) -> int:
        upload = self.upload(key)
        try:
            for chunk in chunks:
                upload.write(chunk)
            upload.commit()
        finally:
            upload.close()
        return upload.size

    def read(self, key: Key) -> Iterator[bytes]:
        """The last chunk is held back until the hash is right, so no reader gets a damaged object whole."""
        digest = hashlib.sha256()
        held = b""
        for chunk in self._read(key):
            digest.update(chunk)
            if held:
                yield held
            held = chunk
        if digest.hexdigest() != key.sha256:
            raise DamagedError(f"the stored file {key.sha256} is damaged")
        yield held
