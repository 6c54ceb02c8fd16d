"""The release file."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from packhouse.release.policy import MAX_APP_BUILDS, MAX_MODELS, PLATFORMS, ModelChoice, Policy, ReleaseBuild
from packhouse.release.rest import AppPolicy, RequestedBuild
from packhouse_shared.config import LoadedConfig, load_config
from packhouse_shared.config.editors import also
from packhouse_shared.config.files import locate
from packhouse_shared.config.load import placed
from packhouse_shared.config.schema import FilePath, OneOrMore, problem, validate
from packhouse_shared.documents import Document, load_document, suggestion
from packhouse_shared.errors import InputError
from packhouse_shared.operators.app import read_linked
from packhouse_shared.operators.writing import list_text


class ModelEntry(ModelChoice):
    config: FilePath | None = None

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        self.require_one_of("config")
        return self


class BuildEntry(ReleaseBuild):
    operators: FilePath | None = None

    @model_validator(mode="after")
    def _one_list(self) -> Self:
        if self.from_release and self.operators:
            raise problem("give operators or from_release, not both", "from_release")
        return self


def _config_by_default(value: Any) -> Any:
    return {"config": value} if isinstance(value, str) else value


class ReleaseFile(Policy):
    models: OneOrMore[
        Annotated[ModelEntry, BeforeValidator(_config_by_default), also({"type": "string"})]
    ] = Field(min_length=1, max_length=MAX_MODELS)
    candidate: OneOrMore[BuildEntry] = Field(default=[], max_length=MAX_APP_BUILDS)
    shipped: OneOrMore[BuildEntry] = Field(default=[], max_length=MAX_APP_BUILDS)
    # With no server: the lock of the last release, if that is not the one that the check would replace.
    last_release: FilePath | None = None

    @classmethod
    def needs_value(cls, keys: list[str]) -> bool:
        return keys[-1] not in ("checks", "waivers", "platforms", *PLATFORMS)


@dataclass(frozen=True)
class LoadedRelease:
    policy: AppPolicy
    # Each entry, with its config where it names one.
    models: list[tuple[ModelEntry, LoadedConfig | None]]
    last_release: Path | None
    document: Document

    @property
    def names(self) -> list[str]:
        return [loaded.config.name if loaded else str(entry.name) for entry, loaded in self.models]


def load_release(path: Path) -> LoadedRelease:
    """Finds every mistake that shows without building."""
    document = load_document(path)
    file, root = validate(document, ReleaseFile), path.parent
    models: list[tuple[ModelEntry, LoadedConfig | None]] = []
    for index, entry in enumerate(file.models):
        with placed(document, ("models", index, "config")):
            models.append(
                (entry, load_config(root / Path(entry.config).expanduser()) if entry.config else None)
            )
    builds = {key: _builds(getattr(file, key), key, root, document) for key in ("candidate", "shipped")}
    policy = AppPolicy(**{key: getattr(file, key) for key in Policy.model_fields}, **builds)
    last = locate(root, file.last_release) if file.last_release else None
    release = LoadedRelease(policy, models, last, document)
    _check_names(release)
    return release


def _builds(entries: list[BuildEntry], key: str, root: Path, document: Document) -> list[RequestedBuild]:
    builds = []
    for index, entry in enumerate(entries):
        with placed(document, (key, index, "operators" if entry.operators else "from_release")):
            if entry.from_release and key == "shipped":
                raise InputError("a shipped build was made before this release; give its `operators`")
            linked = read_linked(locate(root, entry.operators), entry.format) if entry.operators else None
        builds.append(RequestedBuild(**dict(entry) | {"operators": linked and list_text(linked)}))
    return builds


def _check_names(release: LoadedRelease) -> None:
    names = release.names
    for index, name in enumerate(names):
        if name in names[:index]:
            raise release.document.error(("models", index), f"the model {name!r} is listed twice")
    for index, waiver in enumerate(release.policy.waivers):
        if waiver.model and waiver.model not in names:
            message = f"the release has no model {waiver.model!r}; {suggestion(waiver.model, names)}"
            raise release.document.error(("waivers", index, "model"), message)
