import pytest

from tests.service.holds import Hold


@pytest.fixture
def hold(tmp_path):
    held = Hold(tmp_path / "hold")
    yield held
    held.release()
