"""App builds as people write them in YAML."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from packhouse.operators.check import AppBuild
from packhouse_shared.config.load import placed
from packhouse_shared.config.schema import FilePath, Name, OneOrMore, Section, problem, spelled, validate
from packhouse_shared.documents import Document, canonical_key, load_document
from packhouse_shared.errors import InputError
from packhouse_shared.formats import SPELLINGS, FormatName
from packhouse_shared.operators.app import read_linked
from packhouse_shared.operators.lists import OperatorList
from packhouse_shared.operators.versions import ios_release, release


def _parsed_by(parse: Callable[[str], object]) -> AfterValidator:
    def validator(text: str) -> str:
        try:
            parse(text)
        except InputError as error:
            raise problem(error.message) from None
        return text

    return AfterValidator(validator)


class BuildFacts(Section):
    """All of an app build but its name and its operator list."""

    format: Annotated[FormatName, spelled(FormatName, **SPELLINGS)]
    runtime_version: Annotated[str, _parsed_by(release)] | None = None
    backends: Annotated[OneOrMore[Name], Field(max_length=100)] | None = None
    min_os: Annotated[str, _parsed_by(ios_release)] | None = None
    bytecode_version: Annotated[int, Field(ge=1, le=1000)] | None = None
    operator_version: Annotated[int, Field(ge=1, le=1000)] | None = None

    def app_build(self, build: str, operators: OperatorList | None) -> AppBuild:
        return AppBuild(build, operators=operators, **self.model_dump(include=set(BuildFacts.model_fields)))


class AppBuildConfig(BuildFacts):
    build: Name
    operators: FilePath | None = None

    def load(self, root: Path) -> AppBuild:
        """`root` is the folder that `operators` is relative to."""
        linked = read_linked(root / self.operators, self.format) if self.operators else None
        return self.app_build(self.build, linked)


class _Builds(Section):
    shipped: OneOrMore[AppBuildConfig] = Field(min_length=1)

    @classmethod
    def needs_value(cls, keys: list[str]) -> bool:
        return True


def read_builds(path: Path) -> list[AppBuild]:
    """A list of builds, or any file with such a list under `shipped`."""
    document = load_document(path)
    data: Any = document.data
    lines = {("shipped", *location): line for location, line in document.lines.items()}
    if isinstance(data, dict) and (keys := [key for key in data if canonical_key(key) == "shipped"]):
        data, lines = data[keys[0]], document.lines
    document = Document(document.name, data and {"shipped": data}, lines)
    builds = []
    for index, config in enumerate(validate(document, _Builds).shipped):
        with placed(document, ("shipped", index, "operators")):
            builds.append(config.load(path.parent))
    return builds
