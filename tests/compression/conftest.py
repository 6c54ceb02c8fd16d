import pytest

import packhouse_workers.formats.coreml.quick_import  # noqa: F401
from tests.compression.harness import Captured


@pytest.fixture(scope="module")
def captured(tmp_path_factory):
    """Captures each of the models in models.py once."""
    done = {}

    def capture(name):
        if name not in done:
            done[name] = Captured(tmp_path_factory.mktemp(name), name)
        return done[name]

    return capture
