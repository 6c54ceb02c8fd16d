"""Which operators each operator may call. As in PyTorch, the graph knows families, not overloads."""

from collections import deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from packhouse_shared.operators.lists import base_name
from packhouse_shared.operators.names import qualified, table_rows

# What every build needs, and what the full JIT, and so training, calls from C++.
BASE = "__BASE__"
FULL_JIT = "__ROOT__"


@dataclass(frozen=True)
class Graph:
    # `quantized::*` stands for each operator of that namespace.
    edges: Mapping[str, Iterable[str]]

    def _callers(self, starts: Iterable[str]) -> dict[str, str | None]:
        """Each family that is reached, with its caller on a shortest chain."""
        callers: dict[str, str | None] = dict.fromkeys(sorted({base_name(name) for name in starts}))
        queue = deque(callers)
        while queue:
            caller = queue.popleft()
            shared = self.edges.get(f"{caller.partition('::')[0]}::*", ())
            for name in (*self.edges.get(caller, ()), *shared):
                if name not in callers:
                    callers[name] = caller
                    queue.append(name)
        return callers

    def closure(self, roots: Iterable[str], *, train: bool = False) -> set[str]:
        """Empty for no roots."""
        roots = list(roots)
        special = [BASE, FULL_JIT] if train else [BASE]
        return self._callers([*roots, *special]).keys() - {BASE, FULL_JIT} if roots else set()

    def chain(self, roots: Iterable[str], operator: str) -> list[str] | None:
        """The families from one of `roots` to `operator`."""
        callers = self._callers(roots)
        chain = [base_name(operator)]
        if chain[0] not in callers:
            return None
        while caller := callers[chain[0]]:
            chain.insert(0, caller)
        return chain


@cache
def builtin_graph() -> Graph:
    return Graph({row[0]: [qualified(name) for name in row[1:]] for row in table_rows("dependencies.txt")})


def load_graph(source: str | None) -> Graph:
    """A file from PyTorch's code analyzer, `none` for no edges, or by default the built-in graph."""
    if source is None:
        return builtin_graph()
    if source == "none":
        return Graph({})
    from packhouse_shared.operators.reading import read_dependencies

    return Graph(read_dependencies(Path(source)))
