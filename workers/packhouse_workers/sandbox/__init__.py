"""Child processes, in which every load, conversion and verification runs."""

from packhouse_workers.sandbox.channel import progress
from packhouse_workers.sandbox.children import Children
from packhouse_workers.sandbox.errand import Errand
from packhouse_workers.sandbox.support import SandboxSupport, sandbox_support

__all__ = ["Children", "Errand", "SandboxSupport", "progress", "sandbox_support"]
