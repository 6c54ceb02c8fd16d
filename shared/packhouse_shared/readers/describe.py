"""Describes a package of any format, which it tells by content."""

from pathlib import Path

from packhouse_shared.formats import named
from packhouse_shared.readers.description import Description
from packhouse_shared.readers.sniffing import package_format


def describe(path: Path) -> Description:
    description: Description = named(package_format(path).describe)(path)
    return description
