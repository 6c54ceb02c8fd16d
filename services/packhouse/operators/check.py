"""Says whether an app build can load a package, and exactly what it lacks."""

import re
from dataclasses import dataclass, field
from pathlib import PurePath

from packhouse_shared.formats import FORMATS, FormatName
from packhouse_shared.operators.changes import Item, Kind, missing_dtypes, missing_kernels
from packhouse_shared.operators.kernels import kernel_list
from packhouse_shared.operators.lists import ROOT, OperatorList, base_name
from packhouse_shared.operators.names import is_always_there
from packhouse_shared.operators.needs import Needs
from packhouse_shared.operators.versions import ios_release, lite_limits, release

_MOST_NAMES_SHOWN = 8
_LITE_VERSIONS: tuple[Kind, ...] = ("bytecode_version", "operator_version")


@dataclass(frozen=True)
class AppBuild:
    """What a build of an app links. Its operators must be known; whatever else is None goes unchecked."""

    build: str
    format: FormatName | None = None
    runtime_version: str | None = None
    operators: OperatorList | None = None
    backends: list[str] | None = None
    min_os: str | None = None
    # PyTorch Mobile: the newest that the runtime loads. By default they follow from `runtime_version`.
    bytecode_version: int | None = None
    operator_version: int | None = None

    def __post_init__(self) -> None:
        if self.runtime_version is not None:
            release(self.runtime_version)
        if self.min_os is not None:
            ios_release(self.min_os)


@dataclass
class Verdict:
    model: str
    asset: str | None
    build: str
    # The build's operators are known, and nothing that was checked is missing.
    loads: bool = True
    missing: list[Item] = field(default_factory=list)
    # Why nobody can tell which operators the build has.
    unknown: str | None = None
    unchecked: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @property
    def title(self) -> str:
        if self.asset and PurePath(self.asset).stem == self.model:
            return self.asset
        return f"{self.model} ({self.asset})" if self.asset else self.model

    @property
    def obstacles(self) -> list[str]:
        return [*(f"missing {item}" for item in self.missing), *filter(None, [self.unknown])]

    @property
    def notes(self) -> list[str]:
        return [
            *(f"warning: {each}" for each in self.warnings),
            *(f"unchecked {each}" for each in self.unchecked),
        ]


def check(needs: Needs, build: AppBuild) -> Verdict:
    verdict = Verdict(needs.label, needs.asset, build.build)
    if build.format not in (None, needs.format):
        verdict.missing.append(Item("format", needs.format, f"the build runs {build.format}"))
    else:
        row = FORMATS[needs.format]
        if not row.is_in_system:
            _operators(needs, build.operators, verdict)
            _backends(needs, build.backends, verdict)
        if row.release_matters:
            _runtime_version(needs, build, verdict)
        if needs.format == "lite":
            _lite_versions(needs, build, verdict)
        if row.is_in_system or needs.min_os or "coreml" in map(_backend_word, needs.backends):
            _opset(needs, build, verdict)
    verdict.loads = not verdict.obstacles
    return verdict


def check_all(packages: list[Needs], build: AppBuild) -> list[Verdict]:
    """A model with packages in several formats is judged by those in the build's own, where it has any."""

    def is_own(needs: Needs) -> bool:
        if build.format:
            return needs.format == build.format
        row, linked = FORMATS[needs.format], build.operators
        if linked is None:
            return True
        # An operator list says nothing about the system, or about runtimes with another kind of list.
        if row.is_in_system:
            return build.min_os is not None
        if row.lists_kernels:
            return linked.include_all_operators or needs.format in linked.kernels
        return bool(linked.operators) or not linked.kernels

    served = {needs.label for needs in packages if is_own(needs)}
    return [check(each, build) for each in packages if is_own(each) or each.label not in served]


def _operators(needs: Needs, linked: OperatorList | None, verdict: Verdict) -> None:
    if linked is None:
        verdict.unknown = "its operators are not known: give its operator list, or `all` for a whole runtime"
        return
    if linked.include_all_operators:
        return
    if FORMATS[needs.format].lists_kernels:
        verdict.missing += missing_kernels(
            kernel_list([needs]).kernels[needs.format], linked.kernels.get(needs.format, {})
        )
        return
    keys = needs.listed.et_kernel_metadata if needs.listed else needs.kernel_keys
    for name in needs.operators:
        if is_always_there(name, needs.format):
            continue
        # Code generators write the code that a model's file calls only for root operators.
        if not (linked.flags(name) or 0) & ROOT:
            verdict.missing.append(_absent(name, linked))
        elif needs.format == "executorch" and linked.et_kernel_metadata:
            have = linked.et_kernel_metadata.get(name, frozenset())
            if keys.get(name) or not have:
                verdict.missing += missing_dtypes(name, frozenset(keys.get(name, ())), have)
    if needs.format == "lite":
        _beneath_roots(needs, linked, verdict)


def _absent(name: str, linked: OperatorList) -> Item:
    siblings = [other for other in linked.roots if base_name(other) == base_name(name)]
    if siblings:
        return Item("overload", name, f"the build has only {', '.join(siblings)}")
    if linked.flags(name) is not None:
        return Item("operator", name, "it is linked for other operators' use, but not as a root")
    return Item("operator", name)


def _beneath_roots(needs: Needs, linked: OperatorList, verdict: Verdict) -> None:
    trace = needs.trace
    if trace:
        called = sorted(trace.all_operators - set(needs.operators))
        absent = [name for name in called if linked.flags(name) is None and not is_always_there(name, "lite")]
        if absent and trace.traced_on == "worker":
            shown = ", ".join(absent[:_MOST_NAMES_SHOWN]) + (
                ", ..." if len(absent) > _MOST_NAMES_SHOWN else ""
            )
            verdict.warnings.append(
                f"on the worker it also ran {len(absent)} operators that the list lacks: {shown}"
            )
        else:
            verdict.missing += [Item("operator", name, "the model's trace runs it") for name in absent]
    if linked.include_all_non_op_selectives:
        return
    # A runtime with no dtype at all could run nothing, so such a list wasn't used to choose them.
    if not (linked.kernel_metadata or linked.custom_classes):
        verdict.unchecked.append("dtypes and custom classes: the list names none")
        return
    verdict.missing += [
        Item("custom_class", name) for name in needs.custom_classes if name not in linked.custom_classes
    ]
    if not trace or trace.kernel_dtypes is None:
        verdict.unchecked.append("dtypes: the list selects some, and the model's are not known")
        return
    verdict.missing += [
        Item("build_feature", name) for name in trace.build_features if name not in linked.build_features
    ]
    for tag, dtypes in trace.kernel_dtypes.items():
        have = linked.kernel_metadata.get(tag, frozenset())
        verdict.missing += [Item("dtype", f"{dtype} of {tag}") for dtype in dtypes if dtype not in have]


def _backend_word(name: str) -> str:
    """`XnnpackBackend`, `xnnpack_backend` and `XNNPACK` are one backend."""
    return re.sub(r"[\s_-]", "", name.lower()).removesuffix("backend").removeprefix("backend")


def _backends(needs: Needs, linked: list[str] | None, verdict: Verdict) -> None:
    if linked is not None:
        words = set(map(_backend_word, linked))
        verdict.missing += [
            Item("backend", name) for name in needs.backends if _backend_word(name) not in words
        ]
    elif needs.backends:
        verdict.unchecked.append(
            f"backends: the build gives none, and the package needs {', '.join(needs.backends)}"
        )


def _runtime_version(needs: Needs, build: AppBuild, verdict: Verdict) -> None:
    row = FORMATS[needs.format]
    if not build.runtime_version:
        verdict.unchecked.append("runtime_version: the build gives none")
    elif not needs.exporter_version:
        verdict.unchecked.append(
            f"runtime_version: a {row.suffix} doesn't say what wrote it; check its manifest.json"
        )
    else:
        runtime, exporter = release(build.runtime_version), release(needs.exporter_version)
        if runtime < exporter:
            detail = f"the build has {row.title} {build.runtime_version}, older than the exporter"
            verdict.missing.append(Item("runtime_version", needs.exporter_version, detail))
        elif needs.format == "executorch" and runtime > (exporter[0], exporter[1] + 1):
            verdict.warnings.append(
                f"ExecuTorch promises to load a file from {needs.exporter_version} only through the next "
                f"minor release, and the build has {build.runtime_version}"
            )


def _lite_versions(needs: Needs, build: AppBuild, verdict: Verdict) -> None:
    limits = lite_limits(build.runtime_version) if build.runtime_version else None
    for kind in _LITE_VERSIONS:
        needed, newest = getattr(needs, kind), getattr(build, kind) or getattr(limits, kind, None)
        if newest is None:
            verdict.unchecked.append(f"{kind}: the build gives no runtime_version")
        elif needed is None:
            verdict.unchecked.append(f"{kind}: only the .ptl itself has it")
        elif needed > newest:
            verdict.missing.append(Item(kind, str(needed), f"the build loads up to {newest}"))


def _opset(needs: Needs, build: AppBuild, verdict: Verdict) -> None:
    row = FORMATS[needs.format]
    if not needs.min_os:
        verdict.unchecked.append("min_os: the package doesn't state its opset")
    elif not build.min_os and row.is_in_system:
        verdict.unknown = (
            f"its operators are not known: give its min_os, as {row.title}'s come with the system"
        )
    elif not build.min_os:
        verdict.unchecked.append("min_os: the build gives none")
    elif (ios_release(build.min_os) or 0) < (ios_release(needs.min_os) or 0):
        verdict.missing.append(Item("opset", needs.min_os, f"the build runs on {build.min_os}"))
