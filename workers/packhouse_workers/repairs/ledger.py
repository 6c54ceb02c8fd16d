"""Which repairs a target allows, and which were made."""

from collections import Counter
from collections.abc import Iterable

from packhouse_shared.manifest import Repair
from packhouse_shared.repair_names import REPAIRS


class Ledger:
    def __init__(self, skipped: Iterable[str] = ()) -> None:
        self.skipped = frozenset(skipped)
        self._operators: dict[str, Counter[str]] = {}
        self._details: dict[str, str] = {}

    def allows(self, name: str) -> bool:
        return not {name, "all"} & self.skipped

    def note(self, name: str, operator: str, detail: str | None = None) -> None:
        self._operators.setdefault(name, Counter())[operator] += 1
        self._details[name] = detail or REPAIRS[name]

    def add(self, other: "Ledger") -> None:
        for name, operators in other._operators.items():
            self._operators.setdefault(name, Counter()).update(operators)
        self._details |= other._details

    def repairs(self) -> list[Repair]:
        return [
            Repair(name=name, detail=self._details[name], operators=sorted(self._operators[name]))
            for name in REPAIRS
            if name in self._operators
        ]
