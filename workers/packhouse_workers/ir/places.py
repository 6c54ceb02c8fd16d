"""Finds the place in the user's code that an exception or a graph node came from."""

import linecache
import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import dropwhile
from pathlib import Path
from unittest import mock

import torch

import packhouse_workers
from packhouse_shared.errors import Cause
from packhouse_workers.ir.annotations import MODULES, SOURCE_LINE
from packhouse_workers.ir.nodes import origin

_NOT_THE_MODEL = (
    str(Path(torch.__file__).parent) + "/",
    str(Path(packhouse_workers.__file__).parent) + "/",
    "<",
)
_FRAME = re.compile(r'File "(?P<file>[^"]+)", line (?P<line>\d+)[^\n]*(?:\n +(?P<code>[^\n]*))?')
_LONGEST_MESSAGE = 400


def summary(error: BaseException) -> str:
    lines = [line.strip() for line in str(error).splitlines() if line.strip()] or [""]
    # The TorchScript interpreter puts the real message last.
    line = lines[-1] if "TorchScript" in lines[0] else lines[0]
    return f"{type(error).__name__}: {line[:_LONGEST_MESSAGE]}"


def _is_model_code(file: str) -> bool:
    return not file.startswith(_NOT_THE_MODEL) and not re.search(r"/(numpy|sympy)/|/contextlib\.py$", file)


@contextmanager
def innermost_lines() -> Iterator[None]:
    """Export records only frames called `forward`, and so would miss a line in a helper or another method."""

    def innermost(_: object, stack: traceback.StackSummary) -> traceback.StackSummary:
        inside = dropwhile(lambda frame: frame.name != "forward", stack)
        return traceback.StackSummary.from_list(
            [each for each in inside if _is_model_code(each.filename)][-1:]
        )

    with mock.patch.object(torch.fx.proxy.TracerBase, "_filter_traceback_frames", innermost):
        yield


def _short(file: str, root: Path) -> str:
    """Without the folders of this machine, which would also make builds differ."""
    path = Path(file)
    if path.is_relative_to(root):
        return path.relative_to(root).as_posix()
    return file.rpartition("site-packages/")[2] if "site-packages/" in file else path.name


def module_path(qualified_name: str) -> str | None:
    """Without the wrapper that capture adds."""
    return re.sub(r"^model(\.|$)", "", qualified_name) or None


def node_module(node: torch.fx.Node) -> str:
    modules = [path for path, _ in MODULES.of(node).values()]
    return (module_path(modules[-1]) if modules else None) or "(top level)"


def node_cause(node: torch.fx.Node, message: str, hint: str | None = None) -> Cause:
    """Points at a node of a captured graph, or at the node that a repair made it from."""
    frame = _FRAME.search(SOURCE_LINE.of(node) or "")
    return Cause(
        message,
        operator=origin(node),
        module=node_module(node),
        source=f"{frame['file']}:{frame['line']}: {frame['code'] or ''}".rstrip(": ") if frame else None,
        hint=hint,
    )


class Places:
    def __init__(self, module: torch.nn.Module, root: Path) -> None:
        self._paths = {id(each): name for name, each in module.named_modules()}
        self._root = root

    def cause(self, error: BaseException, message: str | None = None, hint: str | None = None) -> Cause:
        source, module = None, None
        frames = (
            traceback.walk_tb(error.__traceback__) if error.__traceback__ else getattr(error, "frames", ())
        )
        for frame, line in frames:
            file = frame.f_code.co_filename
            if _is_model_code(file):
                source = f"{_short(file, self._root)}:{line}: {linecache.getline(file, line).strip()}"
            owner = frame.f_locals.get("self")
            if isinstance(owner, torch.nn.Module) and id(owner) in self._paths:
                module = module_path(self._paths[id(owner)])
        return Cause(message or summary(error), module=module or "(top level)", source=source, hint=hint)

    def keep_model_frames(self, graph: torch.fx.Graph) -> None:
        """Cuts each node's stack trace down to the innermost line of the model's own code."""
        for node in graph.nodes:
            frames = [
                each for each in _FRAME.finditer(SOURCE_LINE.of(node) or "") if _is_model_code(each["file"])
            ]
            SOURCE_LINE.put(node, None)
            if frames and node.op == "call_function":
                last = frames[-1]
                file = _short(last["file"], self._root)
                SOURCE_LINE.put(
                    node, f'File "{file}", line {last["line"]}, in forward\n    {last["code"] or ""}'
                )
