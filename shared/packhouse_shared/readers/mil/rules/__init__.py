"""What Core ML is known to get wrong on a device, and whether a saved program would meet it."""

from packhouse_shared.readers.mil.rules.findings import Finding, check, ruled_out, usable_units
from packhouse_shared.readers.mil.rules.table import RULES, Rule

__all__ = ["RULES", "Finding", "Rule", "check", "ruled_out", "usable_units"]
