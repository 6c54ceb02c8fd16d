"""What a model is for. Each task is one module, named as on the Hugging Face hub, that has a `PACKER`."""

from importlib import import_module
from pathlib import Path
from typing import get_args

from packhouse_shared.config.tasks import TaskName
from packhouse_shared.task_file import read_task_file
from packhouse_workers.sources.model import SourceModel
from packhouse_workers.tasks.protocol import Packer, Task


def packer_of(name: TaskName) -> type[Packer]:
    packer: type[Packer] = import_module(f"{__name__}.{name.replace('-', '_')}").PACKER
    return packer


def suitable_task(source: SourceModel) -> TaskName | None:
    names = get_args(TaskName) if source.folder else ()
    return next((name for name in names if packer_of(name).suits(source)), None)


def load_task(assets: Path) -> Task | None:
    """None for a package of plain tensors."""
    file = read_task_file(assets)
    return packer_of(file.task).task_class(file, assets) if file else None
