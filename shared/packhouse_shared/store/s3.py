"""A store in an S3 bucket."""

import base64
import hashlib
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from packhouse_shared.errors import MachineError
from packhouse_shared.settings.service import S3Settings, ServiceSettings
from packhouse_shared.store.base import CHUNK_BYTES, DamagedError, Key, Store, Upload

# S3 takes 10,000 parts, so this allows objects of 78 GiB.
PART_BYTES = 8 << 20
LINK_SECONDS = 900
_PREFIX = "blobs/"


@contextmanager
def _service() -> Iterator[None]:
    try:
        yield
    except ClientError as error:
        code = error.response["Error"].get("Code")
        if code == "NoSuchKey":
            raise DamagedError("a stored file is missing from the bucket") from error
        raise MachineError(f"the object store refused {error.operation_name}: {code}") from error
    except BotoCoreError as error:
        raise MachineError(f"the object store is unavailable: {type(error).__name__}") from error


def connect(settings: S3Settings, endpoint: str | None) -> Any:
    secret = settings.s3_secret_key
    return boto3.session.Session().client(
        "s3",
        endpoint_url=endpoint,
        region_name=settings.s3_region,
        aws_access_key_id=settings.s3_access_key,
        aws_secret_access_key=secret and secret.get_secret_value(),
        config=Config(
            signature_version="s3v4",
            s3={"addressing_style": "path" if endpoint else "auto"},
            connect_timeout=3,
            read_timeout=15,
            # Callers ride out an outage themselves, and can be cancelled while they do.
            retries={"total_max_attempts": 2, "mode": "standard"},
            max_pool_connections=40,
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
        ),
    )


class S3Store(Store):
    def __init__(self, settings: ServiceSettings) -> None:
        self._bucket = settings.s3_bucket
        self._region = settings.s3_region
        self._client = connect(settings, settings.s3_endpoint_url)
        # A signature covers the host, so links are signed for the address that clients use.
        self._signer = connect(settings, settings.s3_public_url) if settings.s3_public_url else None

    def _address(self, key: Key) -> dict[str, Any]:
        return {"Bucket": self._bucket, "Key": f"{_PREFIX}{key}"}

    def upload(self, key: Key) -> Upload:
        return _ObjectUpload(key, self._client, self._address(key))

    def delete(self, key: Key) -> None:
        with _service():
            self._client.delete_object(**self._address(key))

    def drop_unfinished(self, older_than_seconds: float) -> None:
        with _service():
            pages = self._client.get_paginator("list_multipart_uploads")
            for page in pages.paginate(Bucket=self._bucket, Prefix=_PREFIX):
                for upload in page.get("Uploads", []):
                    address = {"Bucket": self._bucket, "Key": upload["Key"], "UploadId": upload["UploadId"]}
                    # SeaweedFS gives no start time, but does date the parts.
                    parts = self._client.list_parts(**address).get("Parts", [])
                    times = [upload.get("Initiated"), *(part["LastModified"] for part in parts)]
                    latest = max((moment.timestamp() for moment in times if moment), default=time.time())
                    if latest < time.time() - older_than_seconds:
                        self._client.abort_multipart_upload(**address)

    def check(self) -> None:
        with _service():
            self._client.head_bucket(Bucket=self._bucket)

    def create(self) -> None:
        with _service():
            try:
                self._client.head_bucket(Bucket=self._bucket)
            except ClientError as error:
                if error.response["Error"].get("Code") not in ("404", "NoSuchBucket"):
                    raise
                # S3 refuses to be told its default region.
                place = {"CreateBucketConfiguration": {"LocationConstraint": self._region}}
                self._client.create_bucket(
                    Bucket=self._bucket, **({} if self._region == "us-east-1" else place)
                )

    def link(self, key: Key) -> str | None:
        if self._signer is None:
            return None
        with _service():
            return str(self._signer.generate_presigned_url("get_object", self._address(key), LINK_SECONDS))

    def _read(self, key: Key) -> Iterator[bytes]:
        with _service(), closing(self._client.get_object(**self._address(key))["Body"]) as body:
            yield from body.iter_chunks(CHUNK_BYTES)


class _ObjectUpload(Upload):
    """One request for a small object, and parts for a large one."""

    def __init__(self, key: Key, client: Any, address: dict[str, Any]) -> None:
        super().__init__(key)
        self._client = client
        self._address = address
        self._buffer = bytearray()
        self._upload_id: str | None = None
        self._parts: list[dict[str, Any]] = []

    def _write(self, chunk: bytes) -> None:
        self._buffer += chunk
        while len(self._buffer) >= PART_BYTES:
            self._send_part()

    def _take_body(self) -> dict[str, Any]:
        # Cloudflare R2 wants every part but the last to be of one size.
        body = self._buffer[:PART_BYTES]
        del self._buffer[:PART_BYTES]
        digest = hashlib.md5(body, usedforsecurity=False).digest()
        return {"Body": body, "ContentMD5": base64.b64encode(digest).decode()}

    def _send_part(self) -> None:
        with _service():
            if self._upload_id is None:
                self._upload_id = self._client.create_multipart_upload(**self._address)["UploadId"]
            number = len(self._parts) + 1
            reply = self._client.upload_part(
                **self._address, UploadId=self._upload_id, PartNumber=number, **self._take_body()
            )
        self._parts.append({"PartNumber": number, "ETag": reply["ETag"]})

    def _commit(self) -> None:
        with _service():
            if self._upload_id is None:
                self._client.put_object(**self._address, **self._take_body())
                return
            if self._buffer:
                self._send_part()
            self._client.complete_multipart_upload(
                **self._address, UploadId=self._upload_id, MultipartUpload={"Parts": self._parts}
            )
        self._upload_id = None

    def close(self) -> None:
        if self._upload_id is not None:
            with suppress(MachineError), _service():
                self._client.abort_multipart_upload(**self._address, UploadId=self._upload_id)
