"""The stages of a build, as the parent process sees them. It never loads a model, and never imports torch."""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from packhouse_shared.config import BuildConfig
from packhouse_shared.manifest import CaptureRecord, TargetResult
from packhouse_workers.pipeline.cache import StageCache
from packhouse_workers.pipeline.capturing import capture
from packhouse_workers.pipeline.context import PRELOAD, Context
from packhouse_workers.pipeline.keys import tool_versions
from packhouse_workers.pipeline.local import run
from packhouse_workers.pipeline.packaging import package

__all__ = ["PRELOAD", "Context", "Pipeline", "StageCache", "capture", "package", "run", "tool_versions"]


class Pipeline(Protocol):
    """What a worker calls: this module, or the one that stands in for it in the service's tests."""

    PRELOAD: Sequence[str]

    def capture(self, config: BuildConfig, root: Path, folder: Path, context: Context) -> CaptureRecord: ...

    def package(
        self, config: BuildConfig, target_name: str, capture_folder: Path, out: Path, context: Context
    ) -> TargetResult: ...
