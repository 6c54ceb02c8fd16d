"""An in-toto statement of what a release holds and how it was judged, in a signed DSSE envelope."""

import base64
import hashlib
import json
from typing import Any

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from packhouse.release.pinned import LOCK_FILE, Lock
from packhouse.release.rest import Envelope, PublicKey, Signature
from packhouse_shared.errors import InputError, RefusedError

PAYLOAD_TYPE = "application/vnd.in-toto+json"
STATEMENT_TYPE = "https://in-toto.io/Statement/v1"
PREDICATE_TYPE = "https://slsa.dev/provenance/v1"
BUILD_TYPE = "urn:packhouse:release:v1"


def _digest(text: str) -> dict[str, str]:
    return {"sha256": hashlib.sha256(text.encode()).hexdigest()}


def statement(
    lock: Lock, parameters: dict[str, Any], judged: dict[str, Any], run: dict[str, Any], key: PublicKey
) -> dict[str, Any]:
    files = [
        {"name": f"{model.name}/{path}", "digest": {"sha256": sha256}}
        for model in lock.models
        for path, sha256 in model.contents.items()
    ]
    sources = [
        {
            "name": model.label,
            "digest": {"sha256": model.source.sha256},
            "annotations": {"build_id": model.build_id, "tools": model.tools}
            | model.source.model_dump(exclude={"sha256"}),
        }
        for model in lock.models
        if model.source
    ]
    definition = {
        "buildType": BUILD_TYPE,
        "externalParameters": parameters,
        "internalParameters": judged,
        "resolvedDependencies": sources,
    }
    details = {"builder": {"id": f"urn:packhouse:server:{key.keyid}"}, "metadata": run}
    return {
        "_type": STATEMENT_TYPE,
        "subject": [{"name": LOCK_FILE, "digest": _digest(lock.to_text())}, *files],
        "predicateType": PREDICATE_TYPE,
        "predicate": {"buildDefinition": definition, "runDetails": details},
    }


def _signed_bytes(payload_type: str, payload: bytes) -> bytes:
    kind = payload_type.encode()
    return b"DSSEv1 %d %b %d %b" % (len(kind), kind, len(payload), payload)


def describe_key(key: Ed25519PublicKey) -> PublicKey:
    pem = key.public_bytes(serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo)
    return PublicKey(keyid=hashlib.sha256(key.public_bytes_raw()).hexdigest(), pem=pem.decode())


def sign(content: dict[str, Any], key: Ed25519PrivateKey) -> Envelope:
    payload = json.dumps(content, separators=(",", ":")).encode()
    signature = Signature(
        keyid=describe_key(key.public_key()).keyid,
        sig=base64.b64encode(key.sign(_signed_bytes(PAYLOAD_TYPE, payload))).decode(),
    )
    return Envelope(
        payloadType=PAYLOAD_TYPE, payload=base64.b64encode(payload).decode(), signatures=[signature]
    )


def parse_public_key(pem: str, name: str) -> Ed25519PublicKey:
    try:
        key = serialization.load_pem_public_key(pem.encode())
    except (ValueError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, Ed25519PublicKey):
        raise InputError(f"{name}: not an Ed25519 public key; `packhouse release key` prints the server's")
    return key


def _signed_by(key: Ed25519PublicKey, envelope: Envelope, signature: Signature) -> bool:
    try:
        signed = _signed_bytes(envelope.payloadType, base64.b64decode(envelope.payload))
        key.verify(base64.b64decode(signature.sig), signed)
    except (InvalidSignature, ValueError):
        return False
    return True


def verify(envelope: Envelope, key: Ed25519PublicKey, lock_text: str) -> dict[str, Any]:
    """Gives the predicate, if this key signed a statement about exactly this lock."""
    if not any(_signed_by(key, envelope, signature) for signature in envelope.signatures):
        raise RefusedError("the provenance was not signed with this key, or was changed since")
    try:
        content = json.loads(base64.b64decode(envelope.payload))
        kinds = (envelope.payloadType, content["_type"], content["predicate"]["buildDefinition"]["buildType"])
    except (ValueError, KeyError, TypeError):
        kinds = None
    if kinds != (PAYLOAD_TYPE, STATEMENT_TYPE, BUILD_TYPE):
        raise RefusedError("what this key signed is not a release's provenance")
    if {"name": LOCK_FILE, "digest": _digest(lock_text)} not in content["subject"]:
        raise RefusedError("the lock is not the one that the provenance was signed for")
    predicate: dict[str, Any] = content["predicate"]
    return predicate
