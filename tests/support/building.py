"""Builds small models with the real pipeline, from one warm parent that pays for the imports once."""

import tempfile
import textwrap
from dataclasses import dataclass, field
from pathlib import Path

import pytest
import yaml

import packhouse
from packhouse_shared.config import load_config
from packhouse_shared.manifest import Manifest
from packhouse_shared.settings.worker import WorkerSettings
from packhouse_workers import pipeline
from packhouse_workers.sandbox import Children

HEADER = "import torch\nfrom torch import nn\nfrom torch.nn import functional as F\n"
BOTH = ["coreml", "executorch"]


@dataclass
class Built:
    manifest: Manifest
    out: Path
    events: list

    def package(self, target):
        return next(each for each in self.manifest.packages if each.target == target)

    def path(self, target):
        return self.out / self.package(target).path

    def passed(self):
        if not self.manifest.passed:
            pytest.fail("\n".join(f"{each.target}: {each.message}" for each in self.manifest.failures))
        return self

    def run(self, target, method=None, **inputs):
        return self.session(target, method)(**inputs)

    def session(self, target, method=None):
        """A function that calls the saved package, and keeps its state between calls."""
        from packhouse_workers.formats import load_runtime
        from packhouse_workers.verify.runtime import call, find_method

        runtime = load_runtime(self.path(target), self.package(target).format)
        return lambda **inputs: call(runtime, find_method(runtime, method), inputs)


@dataclass
class Builder:
    children: Children
    folder: Path
    builds: int = field(default=0, init=False)

    def __call__(self, code=None, *, cache=None, **config):
        """`code` is a model.py that defines `build`."""
        if code:
            (self.folder / "model.py").write_text(HEADER + textwrap.dedent(code))
        config = {"name": "model", "source": {"python": "model.py:build"}, "targets": BOTH} | config
        (self.folder / "model.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
        loaded, events = load_config(self.folder / "model.yaml"), []
        self.builds += 1
        out = self.folder / f"out{self.builds}"
        context = pipeline.Context(self.children, events.append, print, cache=cache)
        return Built(packhouse.build(loaded, out, context), out, events)


@pytest.fixture(scope="session")
def warm_children():
    with Children(WorkerSettings(), confine=False) as children:
        yield children


@pytest.fixture
def build(warm_children, tmp_path):
    return Builder(warm_children, tmp_path)


@pytest.fixture(scope="session", autouse=True)
def own_folders(tmp_path_factory):
    """Keeps tests out of the user's cache, and removes what libraries and killed processes leave."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PACKHOUSE_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        # Not in pytest's folder, which Postgres's user can't enter, and whose path is too long for a socket.
        with tempfile.TemporaryDirectory(prefix="packhouse-tests-", ignore_cleanup_errors=True) as folder:
            Path(folder).chmod(0o755)
            patch.setenv("TMPDIR", folder)
            patch.setattr(tempfile, "tempdir", folder)
            yield
