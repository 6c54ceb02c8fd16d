"""What Redis and S3 providers ask of a client, beyond what our own test servers do."""

import hashlib
import subprocess
from contextlib import suppress

import pytest
import redis
from kombu.exceptions import OperationalError

from packhouse_shared.dispatch import celery_app
from packhouse_shared.settings.service import ServiceSettings
from packhouse_shared.store import Key, open_store
from tests.support.servers import Process, find, free_port
from tests.support.service import Service

pytestmark = pytest.mark.slow


class TlsRedis(Process):
    def __init__(self, folder):
        self.port, self.certificate, key = free_port(), folder / "certificate", folder / "key"
        make = ["req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=test", "-keyout", key]
        names = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", self.certificate]
        subprocess.run([find("openssl"), *make, *names], check=True, capture_output=True)
        tls = ["--tls-cert-file", self.certificate, "--tls-key-file", key, "--tls-auth-clients", "no"]
        place = ["--bind", "127.0.0.1", "--port", 0, "--tls-port", self.port, "--save", "", "--dir", folder]
        super().__init__([find("redis-server"), *place, *tls], folder / "redis.log")

    def answers(self):
        url = f"rediss://127.0.0.1:{self.port}?ssl_ca_certs={self.certificate}"
        with suppress(redis.RedisError), redis.Redis.from_url(url) as client:
            return client.ping()


def test_celery_checks_the_brokers_certificate_and_name(tmp_path):
    def connect(url):
        settings = ServiceSettings(redis_url=url, database_url="postgresql://unused", s3_bucket="unused")
        with celery_app(settings).connection_for_write() as connection:
            return connection.ensure_connection(max_retries=0).connected

    server = TlsRedis(tmp_path)
    server.start()
    try:
        trust = f"?ssl_ca_certs={server.certificate}"
        assert connect(f"rediss://127.0.0.1:{server.port}/0{trust}")
        for url in (f"rediss://127.0.0.1:{server.port}/0", f"rediss://localhost:{server.port}/0{trust}"):
            with pytest.raises(OperationalError, match="CERTIFICATE_VERIFY_FAILED"):
                connect(url)
    finally:
        server.stop()


def test_all_parts_of_an_object_but_the_last_are_of_one_size(servers, tmp_path):
    settings = Service(tmp_path, servers).settings
    store = open_store(settings)
    store.create()
    chunks = [bytes([size]) * (size * 1_000_003) for size in (3, 7, 18, 1)]
    key = Key("default", hashlib.sha256(b"".join(chunks)).hexdigest())
    upload = store.upload(key)
    for chunk in chunks:
        upload.write(chunk)
    client = servers.s3.client()
    (begun,) = client.list_multipart_uploads(Bucket=settings.s3_bucket)["Uploads"]
    parts = client.list_parts(Bucket=settings.s3_bucket, Key=begun["Key"], UploadId=begun["UploadId"])
    assert [part["Size"] for part in parts["Parts"]] == [8 << 20] * 3
    upload.commit()
    assert b"".join(store.read(key)) == b"".join(chunks)
