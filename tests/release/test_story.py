"""Real models, from a release file to the bytes that an installed app is given."""

import hashlib

import pytest
from junitparser import JUnitXml

from packhouse_shared.operators.sources import read_package
from tests.release.served import Team
from tests.support.cli import packhouse
from tests.support.service import Service

pytestmark = pytest.mark.slow

NEW_OPERATOR = "aten::cumsum.out"
MODELS = """
import torch

class Sentiment(torch.nn.Module):
    def __init__(self, running):
        super().__init__()
        self.linear, self.running = torch.nn.Linear(8, 4), running

    def forward(self, x):
        scores = self.linear(x)
        return scores.cumsum(1) if self.running else scores

def version1():
    return Sentiment(False).eval(), (torch.randn(1, 8),)

def version2():
    return Sentiment(True).eval(), (torch.randn(1, 8),)
"""


@pytest.fixture
def versions(project):
    (project.folder / "model.py").write_text(MODELS)
    configs = (
        {
            "name": "sentiment",
            "version": each,
            "source": {"python": f"model.py:version{each}"},
            "targets": ["executorch"],
        }
        for each in (1, 2)
    )
    return [{"config": project.write(config)} for config in configs]


def test_with_no_server(project, versions):
    junit, out = project.folder / "junit.xml", project.folder / "out"
    shipped = project.app_build("4.2", "aten::relu.out")
    blocked = packhouse(
        "release", "check", project.release(versions[1], shipped=[shipped]), "--junit", junit, expect=1
    )
    (failed,) = [case for suite in JUnitXml.fromfile(str(junit)) for case in suite if case.is_failure]
    assert (
        "4.2" in failed.name and NEW_OPERATOR in failed.result[0].message and NEW_OPERATOR in blocked.stdout
    )

    file = project.release(versions[1], candidate=project.app_build("4.3", NEW_OPERATOR))
    packhouse("release", "check", file, "--junit", junit, "--out", out)
    assert JUnitXml.fromfile(str(junit)).failures == 0
    assert read_package(out / "android/src/main/assets/packhouse/sentiment/Sentiment.pte").operators == [
        NEW_OPERATOR
    ]


def test_on_the_fleet(project, versions, servers, tmp_path):
    with Service(tmp_path / "fleet", servers, quick=False, allow_unsandboxed=1) as service:
        team, out = Team(service, "pipeline"), project.folder / "out"
        installed = service.http(service.token("deliver", project=team.project))

        def check(model, candidate=None, expect=0):
            build = {
                "build": candidate,
                "format": "executorch",
                "runtime_version": "1.4",
                "from_release": True,
            }
            file = project.release(model, candidate=[build] if candidate else [])
            return team.run("release", "check", file, "--publish", "--out", out, expect=expect).stdout

        def served():
            """The version that each app build is given, and whether its bytes call the new operator."""
            found = {}
            for build in ("4.2", "4.3"):
                offer = installed.get(f"/v1/delivery/apps/notes/{build}/sentiment").json()
                (tmp_path / "got.pte").write_bytes(content := installed.get(offer["files"][0]["url"]).content)
                assert hashlib.sha256(content).hexdigest() == offer["sha256"]
                found[build] = (
                    offer["version"],
                    NEW_OPERATOR in read_package(tmp_path / "got.pte").operators,
                )
            return found

        check(versions[0], candidate="4.2")

        assert f"missing operator {NEW_OPERATOR}" in check(versions[1], expect=1)
        assert team.client.model("sentiment").channels == {"production": ["1"]}

        assert "build 4.2 keeps sentiment 1" in check(versions[1], candidate="4.3")
        assert NEW_OPERATOR in (out / "android/operators/executorch/selected_operators.yaml").read_text()
        assert served() == {"4.2": ("1", False), "4.3": ("2", True)}

        team.run("models", "rollback", "sentiment", "--note", "worse in the field")
        assert served() == {"4.2": ("1", False), "4.3": ("1", False)}
        assert "production: 2 -> 1  by pipeline" in team.run("models", "log", "sentiment").stdout
        (tmp_path / "key.pem").write_text(team.run("release", "key").stdout)
    packhouse("release", "verify", project.lock, "--key", tmp_path / "key.pem", "--out", out, "--published")
