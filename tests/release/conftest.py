import pytest

from tests.release.served import Inbox, Team, loopback
from tests.release.stand_in import Project


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setenv("PACKHOUSE_CACHE_DIR", str(tmp_path / "cache"))
    # These tests may themselves run in a pipeline.
    for name in (
        "PACKHOUSE_SERVER",
        "GITHUB_ACTIONS",
        "GITHUB_STEP_SUMMARY",
        "GITHUB_WORKSPACE",
        "CI_TAG",
        "CI_COMMIT_TAG",
    ):
        monkeypatch.delenv(name, raising=False)
    (tmp_path / "app").mkdir()
    return Project(tmp_path / "app")


@pytest.fixture
def team(service):
    team = Team(service, "pipeline")
    with team.client:
        yield team


@pytest.fixture
def inbox():
    inbox = Inbox()
    with loopback(inbox) as inbox.url:
        yield inbox
        inbox.hang_up.set()
