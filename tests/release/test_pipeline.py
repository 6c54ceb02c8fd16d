"""The commands and templates as a pipeline runs them, against a server with the stand-in pipeline."""

import base64
import hashlib
import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import yaml
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import load_pem_public_key
from securesystemslib.dsse import Envelope
from securesystemslib.signer import SSlibKey

from packhouse.client.releases import ReleaseClient
from packhouse.release.fetch import fetch
from packhouse.release.lockfile import read_lock
from packhouse.release.pinned import Lock
from packhouse.release.provenance import describe_key
from packhouse.release.remote import outcome_of
from packhouse.release.verify import verify_files, verify_signature
from packhouse_shared.errors import RefusedError
from tests.release.served import loopback
from tests.release.stand_in import snapshot
from tests.service.holds import Hold
from tests.support.cli import packhouse
from tests.support.servers import find
from tests.support.service import Service, quick_config

pytestmark = pytest.mark.slow

TEMPLATES = Path(__file__).parents[2] / "deploy/templates"
ACTION = yaml.safe_load((TEMPLATES / "github/action.yml").read_text())


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with Service(tmp_path_factory.mktemp("service")) as running:
        yield running


def config(project, name="m", **orders):
    (project.folder / "model.py").write_text("def build(): ...")
    return project.write(quick_config(name, ["lite"], **orders) | {"source": {"python": "model.py:build"}})


def test_a_check_rides_out_a_restart_and_always_runs_a_python_source(team, service, project):
    hold = Hold(project.folder.parent / "hold")
    file = project.release(config(project, lite=hold.order))
    # The stand-in's source hash takes in the names of the files beside the config.
    check = ("release", "check", file, "--lock", project.folder.parent / "packhouse.lock")
    with ThreadPoolExecutor() as pool:
        first = pool.submit(team.run, *check, "--json")
        hold.wait()
        service.api.stop()
        hold.release()
        service.api.start()
        assert json.loads(first.result().stdout)["passed"]
    lock = check[-1].read_text()
    assert "1 of 1 models to build" in team.run(*check).stderr
    assert check[-1].read_text() == lock


def test_a_source_that_cannot_change_is_built_once(team, project):
    pinned = {"source": {"huggingface": "org/model", "revision": "a" * 40}}
    file = project.release(project.write(quick_config("m", ["lite"]) | pinned))
    assert "1 of 1 models to build" in team.run("release", "check", file).stderr
    lock = snapshot(project.folder)["packhouse.lock"]
    assert "0 of 1 models to build" in team.run("release", "check", file).stderr
    assert snapshot(project.folder)["packhouse.lock"] == lock


@pytest.mark.parametrize(("order", "code"), [("miss", 1), ("raise InputError", 2), ("raise MachineError", 3)])
def test_exit_codes(team, project, order, code):
    file = project.release(config(project, **{"lite" if code == 1 else "capture": order}))
    assert "FAILED build: m" in team.run("release", "check", file, expect=code).stdout
    assert not project.lock.exists()


def test_provenance(team, project):
    key, signed = project.folder / "key.pem", project.folder / "packhouse.intoto.jsonl"
    key.write_text(team.client.public_key().pem)
    waiver = {"check": "size", "reason": "agreed", "expires": "2999-01-01"}
    outcome_of(team.release(team.build(), checks={"max_size": 1}, waivers=[waiver])).save(project.lock)

    envelope = Envelope.from_dict(json.loads(signed.read_text()))
    envelope.verify(
        [SSlibKey.from_crypto(load_pem_public_key(key.read_bytes()), team.client.public_key().keyid)], 1
    )
    subjects = {each["digest"]["sha256"] for each in json.loads(envelope.payload)["subject"]}
    lock, text = read_lock(project.lock)
    assert subjects == {
        hashlib.sha256(project.lock.read_bytes()).hexdigest(),
        *lock.models[0].contents.values(),
    }

    project.lock.write_text(text, newline="\r\n")
    assert "waived: size: m (lite)" in packhouse("release", "verify", project.lock, "--key", key).stdout
    with pytest.raises(RefusedError, match="was not published"):
        verify_signature(project.lock, text, key, True)
    with pytest.raises(RefusedError, match="not the one"):
        verify_signature(project.lock, text.replace('"notes"', '"other"'), key, False)
    other = project.folder / "other.pem"
    other.write_text(describe_key(Ed25519PrivateKey.generate().public_key()).pem)
    with pytest.raises(RefusedError, match="not signed with this key"):
        verify_signature(project.lock, text, other, False)
    forged = envelope.payload.replace(b'"published":false', b'"published":true')
    signed.write_text(
        json.dumps(json.loads(signed.read_text()) | {"payload": base64.b64encode(forged).decode()})
    )
    with pytest.raises(RefusedError, match="changed since"):
        verify_signature(project.lock, text, key, True)


def test_a_download_resumes_and_a_tampered_one_is_refused(team, project):
    out, ranges, fault = project.folder / "out", [], "cut"

    def relay(request):
        ranges.append(request.headers["range"])
        reply = team.http.get(request.path, headers={"Range": ranges[-1]} if ranges[-1] else {})
        request.send_response(reply.status_code)
        request.send_header("Content-Length", len(reply.content))
        request.end_headers()
        request.wfile.write(reply.content[:3000] if fault == "cut" else reply.content[::-1])

    locks = [Lock.model_validate_json(team.release(team.build(name)).lock) for name in "ab"]
    with loopback(relay) as url, ReleaseClient(url) as client:
        fetch(locks[0], out, client.resume)
        assert ranges == [None, "bytes=3000-"]
        verify_files(locks[0], out)
        before, fault = snapshot(out), "tamper"
        project.lock.write_text(locks[1].to_text())
        refused = packhouse("release", "fetch", project.lock, "--out", out, "--server", url, expect=1)
    assert "not what the lock pins" in refused.stderr and snapshot(out) == before


def test_actionlint_passes_the_workflow_and_the_actions_own_steps(tmp_path):
    if not find("actionlint"):
        pytest.skip("needs actionlint: python -m tests.support.servers install")
    workflows = tmp_path / ".github/workflows"
    workflows.mkdir(parents=True)
    (tmp_path / ".git").mkdir()
    shutil.copytree(TEMPLATES / "github", tmp_path / ".packhouse-source/deploy/templates/github")
    shutil.copy(TEMPLATES / "github/workflow.yml", workflows)
    # actionlint reads the steps of workflows only.
    inputs = {name: {"type": "string"} for name in ACTION["inputs"]}
    job = {"runs-on": "ubuntu-latest", "steps": ACTION["runs"]["steps"]}
    (workflows / "steps.yml").write_text(
        yaml.safe_dump({"on": {"workflow_call": {"inputs": inputs}}, "jobs": {"action": job}})
    )
    linted = subprocess.run([find("actionlint")], cwd=tmp_path, capture_output=True, text=True)
    assert linted.returncode == 0, linted.stdout + linted.stderr


def run_script(team, project, shell, script, **variables):
    (project.folder / "packhouse.pub").write_text(team.client.public_key().pem)
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    env = os.environ | team.env | {"PATH": path} | variables
    return subprocess.run([shell, "-ec", script], cwd=project.folder, env=env, capture_output=True, text=True)


def test_the_action_annotates_a_blocked_release_and_fetches_one_that_passes(team, project):
    step, summary = ACTION["runs"]["steps"][-1], project.folder / "summary.md"
    inputs = {name: spec.get("default") for name, spec in ACTION["inputs"].items()}
    inputs |= {
        "server": team.service.url,
        "token": team.token,
        "key": "packhouse.pub",
        "publish": "true",
        "out": "a $(b)",
    }
    variables = {name: inputs[value.split(".")[1].rstrip(" }")] for name, value in step["env"].items()}
    variables |= {
        "RUNNER_TEMP": str(project.folder),
        "GITHUB_ACTIONS": "true",
        "GITHUB_STEP_SUMMARY": str(summary),
    }
    project.release(config(project), checks={"max_size": 1})
    blocked = run_script(team, project, "bash", step["run"], **variables)
    assert (
        blocked.returncode == 1
        and "::error file=release.yaml,line=3,title=size%3A m (lite)::" in blocked.stderr
    )
    assert "notes is blocked" in summary.read_text()
    project.release(config(project))
    passed = run_script(team, project, "bash", step["run"], **variables)
    assert passed.returncode == 0 and "was published" in passed.stdout, passed.stderr
    assert (project.folder / "a $(b)/ios/Package.swift").exists()


def test_the_gitlab_and_xcode_cloud_scripts_publish_only_tags(team, project):
    project.release(config(project))
    job = yaml.safe_load((TEMPLATES / "gitlab/packhouse.gitlab-ci.yml").read_text())["models"]
    gitlab = run_script(team, project, "sh", "\n".join(job["script"]))
    assert gitlab.returncode == 0 and "was published" not in gitlab.stdout, gitlab.stderr
    artifacts = [*job["artifacts"]["paths"], job["artifacts"]["reports"]["junit"]]
    assert all((project.folder / path).exists() for path in artifacts)
    script = (TEMPLATES / "xcode-cloud/ci_post_clone.sh").read_text()
    xcode = run_script(
        team, project, "sh", script, CI_PRIMARY_REPOSITORY_PATH=str(project.folder), CI_TAG="v1"
    )
    assert xcode.returncode == 0 and "was published" in xcode.stdout, xcode.stderr
