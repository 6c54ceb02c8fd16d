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


def _app(client):
    package = {"format": "lite", "name": "m", "operators": ["aten::relu"]}
    client.request("POST", "/v1/apps", json={"name": "notes"})
    client.request("PUT", "/v1/apps/notes/models/m", json={"packages": [package]})
    client.request("PUT", "/v1/apps/notes/builds/4.2", json={"format": "lite", "from_app": True})
    return {"app_name": "notes", "app_model": "m", "app_build": "4.2", "app_file": "selected_operators.yaml"}


def _release(client):
    build = client.wait(client.submit(quick_config("m", ["lite"])).id)
    request = {"app": "notes", "models": [{"build_id": build.id}], "publish": True}
    release = client.request("POST", "/v1/releases", json=request).json()
    stored = {"app": "notes", "models": [{"name": "m", "channel": "production"}]}
    webhook = client.request("POST", "/v1/webhooks", json={"url": "https://receiver.invalid/"}).json()
    return {
        "release_id": release["id"],
        "model_name": "m",
        "model_version": "1",
        "model_channel": "production",
        "model_file": client.artifacts(build.id)[0].sha256,
        "trigger_id": client.request("POST", "/v1/triggers", json=stored).json()["id"],
        "webhook_id": webhook["id"],
        "delivery_id": client.request("POST", f"/v1/webhooks/{webhook['id']}/ping").json()["id"],
    }


# Each makes things in the client's project, and gives the values of the parameters that name them.
SEEDS = [
    _build,
    _blob,
    _app,
    _benchmark,
    _release,
]


def seed(client):
    return {name: value for make in SEEDS for name, value in make(client).items()}
