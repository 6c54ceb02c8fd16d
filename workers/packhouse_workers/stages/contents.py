"""Reads from a saved package what it is made of, for pages that never open one."""

from pathlib import Path

from packhouse_shared.errors import InputError
from packhouse_shared.manifest import Contents
from packhouse_shared.readers.describe import describe


def read_contents(path: Path) -> Contents | None:
    """None where the readers can't tell. That says nothing on whether the package is right."""
    try:
        description = describe(path)
    except InputError:
        return None
    contents = Contents.model_validate(description.model_dump(include=set(Contents.model_fields)))
    if delegation := getattr(description, "delegation", None):
        contents.delegated = {name: use.operators or {} for name, use in delegation.backends.items()}
    return contents
