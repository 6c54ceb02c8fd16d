"""A webhook's one request, to receivers that the tests start on loopback. Names go to a stand-in resolver."""

import ssl
import threading
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from ipaddress import ip_network

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from packhouse.webhooks import transport
from packhouse.webhooks.guard import Guard
from tests.release.served import Inbox, loopback

HOST = "receiver.invalid"
GUARD = Guard([ip_network("127.0.0.1/32")], resolve=lambda host, port: ["127.0.0.1"])


def write_certificate(file):
    key, name, now = (
        ec.generate_private_key(ec.SECP256R1()),
        x509.Name.from_rfc4514_string(f"CN={HOST}"),
        datetime.now(UTC),
    )
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName(HOST)]), critical=False)
    pem = serialization.Encoding.PEM
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    file.write_bytes(secret + builder.sign(key, hashes.SHA256()).public_bytes(pem))
    return file


def test_the_certificate_must_be_for_the_name_not_the_address(tmp_path, monkeypatch):
    certificate, inbox = write_certificate(tmp_path / "receiver.pem"), Inbox()
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate)
    with loopback(inbox, tls) as url:
        assert transport.post(GUARD, url.replace("127.0.0.1", HOST), b"{}", {}, 120) == 200
        with pytest.raises(ssl.SSLCertVerificationError):
            transport.post(GUARD, url.replace("127.0.0.1", "other.invalid"), b"{}", {}, 120)
    path, headers, body = inbox.take()
    assert (path, headers["Host"].partition(":")[0], body) == ("/", HOST, b"{}")


def test_a_receiver_that_drips_its_answer_is_cut_off():
    done = threading.Event()

    def drip(request):
        with suppress(OSError):
            while not done.wait(0.05):
                request.wfile.write(b"H")

    with loopback(drip) as url, pytest.raises(TimeoutError):
        try:
            transport.post(GUARD, url, b"{}", {}, 0.5)
        finally:
            done.set()
