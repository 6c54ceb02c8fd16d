"""Model versions as the registry keeps them and as `packhouse.lock` pins them."""

from collections.abc import Callable, Mapping
from pathlib import PurePosixPath
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, Field, model_validator

from packhouse.release.policy import PlatformName
from packhouse_shared.config.schema import Name
from packhouse_shared.hashing import hash_listing
from packhouse_shared.interface import Method
from packhouse_shared.manifest import Manifest, SourceRecord, Verification
from packhouse_shared.operators.lists import OperatorList
from packhouse_shared.operators.manifests import recorded_needs
from packhouse_shared.operators.needs import Needs, PackageNeeds
from packhouse_shared.rest import Blob, Sha256

LOCK_FILE = "packhouse.lock"


def _relative(path: str) -> str:
    if "\\" in path or ":" in path or not path.isprintable() or {"", ".", ".."} & set(path.split("/")):
        raise ValueError(f"{path!r} is not a plain relative path")
    return path


RelativePath = Annotated[str, AfterValidator(_relative)]


class PinnedPackage(BaseModel):
    target: Name
    format: str
    path: RelativePath
    sha256: Sha256
    size_bytes: int
    # In a lock: the platforms whose app carries it.
    platforms: list[PlatformName] = []
    files: dict[RelativePath, Blob] = Field(description="Its own, and those that travel with it.")
    operator_list: str | None = None
    verification: Verification
    methods: list[Method]
    needs: PackageNeeds

    @model_validator(mode="after")
    def _files_make_the_package(self) -> Self:
        inside = {
            path.removeprefix(f"{self.path}/"): file.sha256
            for path, file in self.files.items()
            if path.startswith(f"{self.path}/")
        }
        if self.sha256 != (self.files[self.path].sha256 if self.path in self.files else hash_listing(inside)):
            raise ValueError(f"the files of {self.path} don't have the package's hash")
        return self

    def requirements(self) -> Needs:
        return Needs(**vars(self.needs))

    def shipped_files(self) -> dict[str, Blob]:
        """What goes in an app, by path from the package's own folder."""
        folder = f"{PurePosixPath(self.path).parent}/"
        kept = {path: file for path, file in self.files.items() if path != self.operator_list}
        return {path.removeprefix(folder): file for path, file in kept.items()}

    @property
    def file_name(self) -> str:
        return PurePosixPath(self.path).name


class PinnedModel(BaseModel):
    name: Name
    version: Name
    build_id: str | None = Field(default=None, description="Null for a model that was built with no server.")
    source: SourceRecord | None = None
    tools: dict[str, str] = {}
    packages: list[PinnedPackage]

    @property
    def label(self) -> str:
        return f"{self.name} {self.version}"

    @property
    def contents(self) -> dict[str, str]:
        """Two builds are the same version if these agree."""
        return {path: file.sha256 for package in self.packages for path, file in package.files.items()}

    @classmethod
    def of(
        cls,
        manifest: Manifest,
        files: Mapping[str, Blob],
        read_list: Callable[[str], OperatorList],
        build_id: str | None = None,
    ) -> Self:
        """`files` has every file of a build that passed. `read_list` takes the hash of an operator list."""
        packages = []
        for package in manifest.packages:
            listed = read_list(files[package.operator_list].sha256) if package.operator_list else None
            own = {
                path: Blob(sha256=file.sha256, size_bytes=file.size_bytes)
                for path, file in sorted(files.items())
                if path in package.files or f"{path}/".startswith(f"{package.path}/")
            }
            needs = vars(recorded_needs(manifest, package, listed))
            facts = {key: getattr(package, key) for key in _FROM_MANIFEST}
            packages.append(
                PinnedPackage(
                    files=own,
                    verification=_figures_of(package.verification),
                    needs=PackageNeeds(**{key: value for key, value in needs.items() if key != "listed"}),
                    **facts,
                )
            )
        identity = manifest.model_dump(include={"name", "version", "source", "tools"})
        return cls(build_id=build_id, packages=packages, **identity)


def _figures_of(verification: Verification) -> Verification:
    """Without the samples that a report shows, which are the user's data and would fill the lock."""
    task = verification.task and verification.task.model_copy(update={"examples": []})
    return verification.model_copy(update={"outputs": [], "task": task})


_FROM_MANIFEST = ("target", "format", "path", "sha256", "size_bytes", "operator_list", "methods")


class Lock(BaseModel):
    """It holds no time and no release's id, so that it changes only when what ships does."""

    schema_version: Literal[1] = 1
    app: Name
    # The lowest system of each platform, where the release gives one.
    platforms: dict[PlatformName, str | None]
    models: list[PinnedModel]

    def to_text(self) -> str:
        return self.model_dump_json(indent=1) + "\n"

    def model(self, name: str) -> PinnedModel | None:
        return next((model for model in self.models if model.name == name), None)

    def on(self, platform: PlatformName) -> list[tuple[PinnedModel, PinnedPackage]]:
        return [
            (model, each) for model in self.models for each in model.packages if platform in each.platforms
        ]

    def total_size(self, platform: PlatformName) -> int:
        files = (file for _, package in self.on(platform) for file in package.shipped_files().values())
        return sum(file.size_bytes for file in files)
