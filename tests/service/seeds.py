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


def _benchmark(client):
    log = "Operator: aten.relu.default\ncnt: 1, ((T([4], f32),), {})"
    benchmark = client.request("POST", "/v1/benchmarks", json={"logs": {"model.txt": log}}).json()
    runner = client.request("POST", "/v1/runners", json={"name": "idle", "devices": []}).json()
    return {"benchmark_id": benchmark["id"], "runner_id": runner["id"]}


# Each makes things in the client's project, and gives the values of the parameters that name them.
SEEDS = [
    _build,
    _blob,
    _benchmark,
]


def seed(client):
    return {name: value for make in SEEDS for name, value in make(client).items()}
