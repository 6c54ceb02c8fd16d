"""A build's output folder: which of its files are an earlier build's, and how a new one takes their place."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from packhouse_shared import publishing
from packhouse_shared.config import BuildConfig
from packhouse_shared.config.targets import MANIFEST_FILE, REJECTED_FOLDER
from packhouse_shared.errors import InputError
from packhouse_shared.formats import FORMATS

REPORT_FILE = "report.html"
REPORT_MARK = "<!doctype html><!-- packhouse report "

# Given the folder of a finished build and the one that it is about to move to, adds the report to the first.
Reporter = Callable[[Path, Path], None]


def file_stem(name: str) -> str:
    """Xcode names a Swift class after the file."""
    stem = "".join(word[0].upper() + word[1:] for word in re.findall(r"[^\W_]+", name))
    return stem if stem[:1].isalpha() else f"Model{stem}"


def benchmark_file(name: str) -> str:
    return f"benchmark-{name}.json"


@contextmanager
def claim(out: Path, config: BuildConfig | None = None) -> Iterator["Output"]:
    """For the whole of a build. With its config, finds out before any work whether the folder can take it."""
    with publishing.claim(out, wait=False) as folder:
        earlier = _Build.read(out)
        if config:
            earlier.require_model(config.name)
            folder.require_ours(_wanted(out, config), earlier.files)
        yield Output(folder)


@dataclass(frozen=True)
class Output:
    folder: publishing.Folder

    def require_model(self, name: str) -> None:
        _Build.read(self.folder.path).require_model(name)

    def publish(self, staged: Path, reporter: Reporter | None = None) -> None:
        out = self.folder.path
        if reporter:
            with self.folder.writing():
                reporter(staged, out)
        earlier, new = _Build.read(out), _Build.read(staged)
        earlier.require_model(new.name)
        self.folder.publish({name: staged / name for name in new.files}, set(earlier.files))


def is_report(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(REPORT_MARK)) == REPORT_MARK.encode()


@dataclass(frozen=True)
class _Build:
    folder: Path
    name: str
    has_packages: bool
    # The manifest comes last.
    files: list[str]

    @classmethod
    def read(cls, folder: Path) -> "_Build":
        manifest = folder / MANIFEST_FILE
        reports = [REPORT_FILE] if is_report(folder / REPORT_FILE) else []
        if not manifest.exists():
            return cls(folder, "", False, reports)
        try:
            data = json.loads(manifest.read_bytes())
            listed = [name for entry in data["packages"] for name in (entry["path"], *entry["files"])]
            listed += [benchmark_file(each["name"]) for each in data["config"].get("benchmarks", [])]
            outside = [name for name in listed if folder.resolve() not in (folder / name).resolve().parents]
            name = data["name"]
        except (ValueError, KeyError, TypeError, AttributeError, OSError):
            raise InputError(
                f"{manifest} is not a packhouse manifest; move it, or choose another --out"
            ) from None
        if outside:
            raise InputError(f"{manifest} names {outside[0]}, which is outside its folder")
        files = [file for each in listed for file in _files_in(folder, folder / each)]
        return cls(folder, name, bool(data["packages"]), [*files, *reports, MANIFEST_FILE])

    def require_model(self, name: str) -> None:
        if self.has_packages and self.name != name:
            raise InputError(
                f"{self.folder} holds the packages of another model, {self.name!r}; "
                "choose another --out, or delete them first"
            )


def _files_in(folder: Path, path: Path) -> list[str]:
    found = sorted(path.rglob("*")) if path.is_dir() else [path]
    return [each.relative_to(folder).as_posix() for each in found if each.is_file()]


def _wanted(out: Path, config: BuildConfig) -> Iterator[str]:
    """The names that are known before the build. Publishing checks the rest."""
    yield from (benchmark_file(str(each.name)) for each in config.benchmarks)
    for target in config.targets:
        for folder in (target.name, f"{REJECTED_FOLDER}/{target.name}"):
            package = f"{folder}/{file_stem(config.name)}{FORMATS[target.format].suffix}"
            yield from _files_in(out, out / package)
            if not (out / package).is_dir():
                yield package
            if operator_list := FORMATS[target.format].operator_list:
                yield f"{folder}/{operator_list}"
