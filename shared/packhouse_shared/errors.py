"""The one exception tree. Each kind carries the exit code that the command line gives it."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, ClassVar


@dataclass(frozen=True)
class Cause:
    """One reason why a model can't be packaged, with its place in the user's code."""

    message: str
    operator: str | None = None
    module: str | None = None
    source: str | None = None
    hint: str | None = None

    def __str__(self) -> str:
        details = {"operator": self.operator, "module": self.module, "at": self.source, "try": self.hint}
        return "\n".join([self.message, *(f"  {label}: {text}" for label, text in details.items() if text)])


class PackhouseError(Exception):
    """A failure whose message is complete: it is shown without a traceback."""

    exit_code: ClassVar[int] = 3

    def __init__(self, message: str, causes: Sequence[Cause] = ()) -> None:
        super().__init__(message)
        self.message = message
        self.causes = list(causes)

    def __str__(self) -> str:
        return "\n".join([self.message, *(f"- {cause}" for cause in self.causes)])

    def to_json(self) -> dict[str, Any]:
        kind = next(base for base in type(self).__mro__ if base.__name__ in _KINDS)
        return {"kind": kind.__name__, "message": self.message, "causes": [asdict(c) for c in self.causes]}

    @staticmethod
    def from_json(data: dict[str, Any]) -> "PackhouseError":
        kind = _KINDS.get(data["kind"], PackhouseError)
        return kind(str(data["message"]), [Cause(**cause) for cause in data["causes"]])


class RefusedError(PackhouseError):
    """The model can't be packaged, run or verified. Trying again would not help."""

    exit_code = 1


class LimitError(RefusedError):
    """The model passed its limit on memory, time or disk."""


class InputError(PackhouseError):
    """A file, argument or request is wrong."""

    exit_code = 2


class MachineError(PackhouseError):
    """The service or the machine failed. Trying again may help."""


class CancelledError(PackhouseError):
    """The work was stopped on request."""


def unreadable(path: object, error: OSError) -> InputError:
    return InputError(f"{path}: {(error.strerror or str(error)).lower()}")


_KINDS: dict[str, type[PackhouseError]] = {
    kind.__name__: kind
    for kind in (PackhouseError, RefusedError, LimitError, InputError, MachineError, CancelledError)
}
