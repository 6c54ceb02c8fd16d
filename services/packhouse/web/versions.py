"""Which versions of a model the pages show, and in what order."""

import re
from collections.abc import Collection

from packhouse.records import browsing
from packhouse.records.registry import StoredModel


def version_builds(model: StoredModel, latest: int, in_use: Collection[str]) -> dict[str, str]:
    """The latest and those in use, oldest first. Each is its registered build, or its last that passed."""
    passed = browsing.passed_versions(model.connection, model.project, model.name)
    versions = list(passed)
    if all(re.fullmatch(r"v?[0-9]+(\.[0-9]+)*", each) for each in versions):
        versions.sort(key=lambda each: [int(part) for part in each.removeprefix("v").split(".")])
    shown = (each for each in versions if each in in_use or each in versions[-latest:])
    return {each: found.build_id if (found := model.version(each)) else passed[each] for each in shown}
