"""The interface that packhouse keeps inside its .pte and .ptl files."""

from pathlib import Path

from pydantic import ValidationError

from packhouse_shared.errors import InputError
from packhouse_shared.interface import INTERFACE_KEY, Interface


def parse_interface(stored: object, path: Path) -> Interface | None:
    if stored is None:
        return None
    try:
        return Interface.model_validate_json(stored if isinstance(stored, bytes) else str(stored))
    except ValidationError as error:
        problem = error.errors()[0]["msg"]
        raise InputError(
            f"{path}: its {INTERFACE_KEY} is damaged or from a later release: {problem}"
        ) from None
