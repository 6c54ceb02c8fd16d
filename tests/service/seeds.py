"""Something real for every path parameter of the API, so that tests can walk all of its routes."""

import hashlib

from tests.support.service import quick_config


def _build(client):
    build = client.wait(client.submit(quick_config()).id)
    return {"build_id": build.id, "path": client.artifacts(build.id)[0].path}


def _blob(client):
    sha256 = hashlib.sha256(b"private").hexdigest()
    client.request("PUT", f"/v1/blobs/{sha256}", content=b"private")
    return {"sha256": sha256}


# Each makes things in the client's project, and gives the values of the parameters that name them.
SEEDS = [
    _build,
    _blob,
]


def seed(client):
    return {name: value for make in SEEDS for name, value in make(client).items()}
