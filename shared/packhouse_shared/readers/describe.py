"""Describes a package of any format, which it tells by content."""

from pathlib import Path

from packhouse_shared.readers.description import Description
from packhouse_shared.readers.sniffing import Format, sniff


def describe(path: Path) -> Description:
    match package_format(path):
        case "executorch":
            from packhouse_shared.readers.pte import describe_pte

            return describe_pte(path)
        case "lite":
            from packhouse_shared.readers.ptl import describe_ptl

            return describe_ptl(path)
    from packhouse_shared.readers.mil.containers import read_any_model
    from packhouse_shared.readers.mil.report.description import describe_coreml

    return describe_coreml(read_any_model(path))


def package_format(path: Path) -> Format:
    """Core ML's reader takes text too, and so explains a file of no known kind."""
    return sniff(path) or "coreml"
