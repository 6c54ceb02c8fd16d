"""The stages of a build, as the parent process sees them. It never loads a model, and never imports torch."""

from packhouse_workers.pipeline.cache import StageCache, tool_versions
from packhouse_workers.pipeline.capturing import capture
from packhouse_workers.pipeline.context import PRELOAD, Context
from packhouse_workers.pipeline.local import run
from packhouse_workers.pipeline.packaging import package

__all__ = ["PRELOAD", "Context", "StageCache", "capture", "package", "run", "tool_versions"]
