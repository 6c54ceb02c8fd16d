import os
import subprocess
import sys
import time
from pathlib import Path

import pytest
import yaml

from packhouse_shared.settings.service import ServiceSettings
from packhouse_shared.settings.worker import WorkerSettings
from tests.deploy.files import (
    CHART,
    SETTINGS,
    compose_services,
    images,
    make_secrets,
    parse_command,
    rendered,
    tool,
)

pytestmark = pytest.mark.slow

LEAST = ["--set", "image.registry=registry.example/ml,existingSecret=fleet"]
MOST = [
    *LEAST,
    *("--set", "runner.enabled=true,runner.existingSecret=runner,serviceAccountName=builds"),
    *("--set", "ingress.host=packhouse.example,ingress.className=nginx,ingress.tlsSecret=tls"),
    *("--set", "image.tag=20260101,image.pullSecrets[0].name=pull"),
]


def pods(resources):
    specs = (each["spec"].get("jobTemplate", each)["spec"] for each in resources)
    return {
        spec["template"]["metadata"]["labels"]["app.kubernetes.io/component"]: spec["template"]
        for spec in specs
        if "template" in spec
    }


def variables(pod):
    return {each["name"]: each.get("value") for each in pod["spec"]["containers"][0]["env"]}


@pytest.mark.parametrize(("values", "version", "count"), [(LEAST, "1.25", 6), (MOST, "1.33", 8)])
def test_it_lints_and_fits_kubernetes_schemas(tmp_path, values, version, count):
    tool("helm", "lint", "--strict", CHART, *values)
    (manifests := tmp_path / "all.yaml").write_text(yaml.safe_dump_all(rendered(*values)))
    validator = Path(sys.executable).with_name("kubernetes-validate")
    lines = subprocess.check_output([validator, "--strict", "-k", version, manifests], text=True).splitlines()
    # It only warns of a kind that it doesn't know.
    assert [line.split()[0] for line in lines] == ["INFO"] * count


def test_pods_run_real_commands_as_the_images_user():
    found = pods(rendered(*MOST))
    assert set(found) == {"api", "worker", "runner", "migrate", "gc"}
    for pod in found.values():
        (container,) = pod["spec"]["containers"]
        target, tag = container["image"].removeprefix("registry.example/ml/packhouse-").split(":")
        image = images()[target]
        assert tag == "20260101"
        parse_command(container["args"])
        assert set(variables(pod)) <= SETTINGS
        assert "{runAsUser}:{runAsGroup}".format(**pod["spec"]["securityContext"]) == image.all("USER")[-1]
        for name in ("HOME", "PACKHOUSE_DATA_DIR", "PACKHOUSE_CACHE_DIR", "HF_HOME"):
            path = Path(image.environment[name])
            assert any(path.is_relative_to(mount["mountPath"]) for mount in container["volumeMounts"])
    assert "envFrom" not in found["runner"]["spec"]["containers"][0]


def test_a_worker_is_alive_only_while_it_touches_its_file(tmp_path):
    (container,) = pods(rendered(*LEAST))["worker"]["spec"]["containers"]
    make_secrets(tmp_path / ".env")
    _, *in_compose = compose_services(tmp_path / ".env")["worker"]["healthcheck"]["test"]
    assert container["startupProbe"]["exec"] == container["livenessProbe"]["exec"] == {"command": in_compose}

    def alive():
        command = [sys.executable, *in_compose[1:]]
        return not subprocess.run(
            command, env={"PACKHOUSE_DATA_DIR": tmp_path}, capture_output=True
        ).returncode

    assert not alive()
    (tmp_path / "worker-alive").touch()
    assert alive()
    os.utime(tmp_path / "worker-alive", (0, time.time() - 90))
    assert not alive()


@pytest.mark.parametrize("release", ["test", "packhouse", "x" * 53])
def test_the_ingress_and_the_runner_find_the_api(release):
    resources = rendered(*MOST, release=release)
    service, ingress = (next(r for r in resources if r["kind"] == kind) for kind in ("Service", "Ingress"))
    name, found = service["metadata"]["name"], pods(resources)
    selected = service["spec"]["selector"].items()
    assert [key for key, pod in found.items() if selected <= pod["metadata"]["labels"].items()] == ["api"]
    assert ingress["spec"]["rules"][0]["http"]["paths"][0]["backend"]["service"]["name"] == name
    assert found["runner"]["spec"]["containers"][0]["args"][-1] == f"http://{name}:8400"
    assert max(len(each["metadata"]["name"]) for each in resources) <= 52


def test_settings_reach_the_worker_as_typed(tmp_path, monkeypatch):
    (values := tmp_path / "values.yaml").write_text(
        "settings: {PACKHOUSE_MAX_BLOB_SIZE: 5000000000, PACKHOUSE_ALLOW_UNSANDBOXED: true,\n"
        "  PACKHOUSE_RETENTION_DAYS: 0, NOTE: 'a: \"b\" # $(HOME)'}"
    )
    worker = pods(rendered(*LEAST, "-f", values))["worker"]
    assert variables(worker)["NOTE"] == 'a: "b" # $$(HOME)'
    secret = {
        "PACKHOUSE_DATABASE_URL": "postgresql://db.example/x",
        "PACKHOUSE_REDIS_URL": "redis://q.example",
    }
    monkeypatch.setattr(os, "environ", variables(worker) | secret)
    service, limits = ServiceSettings(), WorkerSettings()
    assert (service.max_blob_size, service.retention_days, limits.allow_unsandboxed) == (5 * 10**9, 0, True)
    assert limits.job_memory == 12 << 30
    assert service.drain_seconds == 600 < worker["spec"]["terminationGracePeriodSeconds"]


@pytest.mark.parametrize(
    ("setting", "named"),
    [
        ("existingSecret=", "existingSecret"),
        ("image.registry=", "image.registry"),
        ("runner.enabled=true", "runner.existingSecret"),
        ("worker.replica=3", "replica"),
        ("settings.PACKHOUSE_JOB_MEMORY=1Gi", "under worker"),
    ],
)
def test_a_missing_or_misplaced_value_is_named(setting, named):
    result = tool("helm", "template", "test", CHART, *LEAST, "--set", setting, check=False)
    assert result.returncode != 0
    assert named in result.stderr
