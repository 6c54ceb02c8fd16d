"""Child processes, in which every load, conversion and verification runs."""

from packhouse_workers.execution.children.channel import progress
from packhouse_workers.execution.children.runner import Children
from packhouse_workers.execution.children.support import SandboxSupport, sandbox_support
from packhouse_workers.execution.children.task import HeadStart, Task

__all__ = ["Children", "HeadStart", "SandboxSupport", "Task", "progress", "sandbox_support"]
