"""Adds what only a build's manifest knows about a package: its model, version and exporter."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import cast

from pydantic import ValidationError

from packhouse_shared.errors import InputError
from packhouse_shared.formats import FORMATS, FormatName
from packhouse_shared.hashing import hash_path
from packhouse_shared.manifest import Manifest, Package
from packhouse_shared.operators.lists import OperatorList
from packhouse_shared.operators.needs import Needs, Trace
from packhouse_shared.operators.sources import read_package, with_hash


def package_needs(manifest: Manifest, package: Package, folder: Path) -> Needs:
    """`folder` is the one that holds the manifest."""
    path = folder / package.path
    if not path.resolve().is_relative_to(folder.resolve()):
        raise InputError(f"the manifest names {package.path}, which is outside its folder")
    needs = with_hash(read_package(path), path)
    if hash_path(path) != package.sha256:
        raise InputError(f"{path} is not the file that its manifest describes: the hash differs")
    return _named(needs, manifest, package)


def recorded_needs(manifest: Manifest, package: Package, listed: OperatorList | None) -> Needs:
    """Without opening the package: from its entry, and from the operator list beside it."""
    details = package.details
    traced = details.get("traced_operators")
    keys = listed.kernels.get(package.format, listed.et_kernel_metadata) if listed else {}
    needs = Needs(
        format=cast(FormatName, package.format),
        name=manifest.name,
        operators=package.operators,
        backends=package.backends,
        kernel_keys={name: sorted(each) for name, each in keys.items()},
        bytecode_version=details.get("bytecode_version"),
        operator_version=details.get("operator_version"),
        custom_classes=details.get("custom_classes", []),
        trace=Trace(traced, traced_on=details.get("traced_on")) if traced else None,
        min_os=details.get("min_os"),
    )
    return _named(needs, manifest, package)


def _named(needs: Needs, manifest: Manifest, package: Package) -> Needs:
    row = FORMATS[needs.format]
    exporter = manifest.tools.get(row.tools[0]) if row.release_matters else None
    return replace(
        needs, name=manifest.name, version=manifest.version, asset=package.path, exporter_version=exporter
    )


def read_manifest_needs(path: Path, text: str, on_left_out: Callable[[str], None] | None) -> list[Needs]:
    """A build with a target that did not pass is refused, unless `on_left_out` is there to be told."""
    try:
        manifest = Manifest.model_validate_json(text)
    except ValidationError as error:
        detail = error.errors()[0]
        place = ".".join(map(str, detail["loc"]))
        raise InputError(f"{path}: not a packhouse manifest: {place}: {detail['msg']}") from None
    passed = [package for package in manifest.packages if package.verification.passed]
    if not passed:
        raise InputError(f"{path}: no package of this build passed")
    rejected = [package.target for package in manifest.packages if not package.verification.passed]
    if left_out := ", ".join(dict.fromkeys([*rejected, *(each.target for each in manifest.failures)])):
        message = f"{path}: the build's target {left_out} was rejected, and would be left out"
        if on_left_out is None:
            others = ", ".join(str(path.parent / package.path) for package in passed)
            raise InputError(f"{message}; mend or drop the target, or give only what passed: {others}")
        on_left_out(message)
    return [package_needs(manifest, package, path.parent) for package in passed]
