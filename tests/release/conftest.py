import pytest

from tests.release.stand_in import Project


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setenv("PACKHOUSE_CACHE_DIR", str(tmp_path / "cache"))
    # These tests may themselves run in a pipeline.
    for name in (
        "PACKHOUSE_SERVER",
        "PACKHOUSE_TOKEN",
        "GITHUB_ACTIONS",
        "GITHUB_STEP_SUMMARY",
        "GITHUB_WORKSPACE",
    ):
        monkeypatch.delenv(name, raising=False)
    (tmp_path / "app").mkdir()
    return Project(tmp_path / "app")
