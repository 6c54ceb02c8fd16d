"""Loads and repairs a capture once for all the variants of a format."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from packhouse_shared.config import Target
from packhouse_workers.formats import FORMATS
from packhouse_workers.pipeline.context import CONVERT, converter_imports
from packhouse_workers.sandbox import Children, HeadStart


def shared_repair(target: Target, capture: Path) -> HeadStart | None:
    """Equal for targets that start from the same repaired graphs."""
    kind = FORMATS["coreml" if getattr(target, "backend", None) == "coreml" else target.format]
    arguments = (kind.name, str(capture.absolute()), *sorted(target.skip_repairs))
    return HeadStart(f"{CONVERT}:repair_ahead", arguments) if kind.repairs_graphs else None


@contextmanager
def repairing_once(targets: Iterable[Target], capture: Path, children: Children) -> Iterator[None]:
    with ExitStack() as stack:
        for start, count in Counter(shared_repair(each, capture) for each in targets).items():
            if start and count > 1:
                stack.enter_context(children.ahead(start, converter_imports(start.arguments[0])))
        yield
