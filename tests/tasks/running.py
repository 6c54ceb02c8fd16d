"""Builds a checkpoint in this process, and asks the package for answers."""

import tempfile
from pathlib import Path

from packhouse_shared.config.sample_files import Item
from packhouse_workers.formats import load_runtime
from packhouse_workers.sources.samples.stock import stock_items
from packhouse_workers.tasks import load_task
from packhouse_workers.tasks.protocol import Query
from tests.compression.harness import Captured


def captured(folder, **keys):
    work = Path(tempfile.mkdtemp(dir=folder.parent))
    return Captured(work, {"huggingface": str(folder)}, folder, **{"samples": None} | keys)


def asker(capture, built, format="coreml"):
    task, runtime = load_task(capture.folder.assets), load_runtime(built.path, format)
    return lambda content: task.answer(runtime, Query(Item(task.takes, content, "a test")))


def missed(built):
    return [gate.name for gate in built.gates if not gate.passed]


def photograph(tmp_path):
    """It is wider than it is tall."""
    return stock_items("image", tmp_path)[1].content
