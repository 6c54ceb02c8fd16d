"""Where file contents live: a folder or an S3 bucket, addressed by project and hash."""

from packhouse_shared.settings.service import ServiceSettings
from packhouse_shared.store.base import DamagedError, HashMismatchError, Key, Store, Upload
from packhouse_shared.store.folder import FolderStore

__all__ = ["DamagedError", "FolderStore", "HashMismatchError", "Key", "Store", "Upload", "open_store"]


def open_store(settings: ServiceSettings) -> Store:
    if not settings.fleet:
        return FolderStore(settings.data_dir / "blobs")
    from packhouse_shared.store.s3 import S3Store

    return S3Store(settings)
