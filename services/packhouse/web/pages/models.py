"""Models, by the name in their configs: how they changed over versions, and two builds side by side."""

import difflib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from fastapi import HTTPException, Request, Response
from sqlalchemy import Connection

from packhouse.api.builds import own_build
from packhouse.api.models import Part
from packhouse.api.service import TheService
from packhouse.records import browsing
from packhouse.records.registry import StoredModel
from packhouse.web import formatting
from packhouse.web.build_view import as_yaml
from packhouse.web.charts import Axis, Dot, Plot, Series, plot
from packhouse.web.pages.frame import PAGE_SIZE, page, page_router
from packhouse.web.pages.visitor import Visitor
from packhouse.web.versions import version_builds
from packhouse_shared import rest
from packhouse_shared.config.schema import Name
from packhouse_shared.errors import InputError
from packhouse_shared.figures import FIGURES
from packhouse_shared.interface import format_shape
from packhouse_shared.manifest import Manifest, Package
from packhouse_shared.records import benchmarks
from packhouse_shared.records.access import Caller

router = page_router()

_MOST_VERSIONS = 12


@dataclass
class _Measured:
    package: Package
    # In microseconds, by method, compute unit and runner. Figures of different runners are never mixed.
    latencies: dict[str, float]

    def features(self) -> dict[str, set[str]]:
        package = self.package
        ports = (
            f"{method.name} {side} {port.name}: {port.dtype} {format_shape(port.shape)}"
            for method in package.methods
            for side, own in (("takes", method.inputs), ("gives", method.outputs))
            for port in own
        )
        return {
            "Interface": set(ports),
            "Operators": set(package.operators),
            "Backends": set(package.backends),
            "Repairs": {repair.name for repair in package.repairs},
        }


@dataclass
class _Version:
    build: rest.Build
    manifest: Manifest
    targets: dict[str, _Measured]

    @classmethod
    def read(cls, connection: Connection, caller: Caller, build_id: str) -> "_Version":
        build = own_build(connection, caller, build_id)
        if build.manifest is None:
            raise InputError(f"the build {build.id} has no manifest: its status is {build.status}")
        targets = {}
        for package in build.manifest.packages:
            results = benchmarks.package_results(connection, caller.project, package.sha256)
            latencies = {
                " ".join(filter(None, (each.method, each.compute_units, f"on {each.runner}"))): each.median_us
                for each in results
                if each.status == "ok" and each.median_us
            }
            targets[package.target] = _Measured(package, latencies)
        return cls(build, build.manifest, targets)

    def settings(self) -> list[str]:
        source = self.manifest.source and self.manifest.source.model_dump(exclude_none=True)
        facts = {"config": self.manifest.config, "source": source, "tools": self.manifest.tools}
        return as_yaml(facts).splitlines()


@router.get("/models")
def list_models(
    request: Request, caller: Visitor, service: TheService, cursor: Name | None = None
) -> Response:
    with service.database.read() as connection:
        rows = browsing.built_models(connection, caller.project, PAGE_SIZE + 1, cursor)
        latest = {each.name: each for each in browsing.summaries(connection, [row.latest for row in rows])}
        models = [
            (row, latest[row.name], StoredModel(connection, caller.project, row.name).describe().channels)
            for row in rows[:PAGE_SIZE]
            if row.name in latest
        ]
    following = rows[PAGE_SIZE - 1].name if len(rows) > PAGE_SIZE else None
    return page(request, "models.html", models=models, following=following, cursor=cursor)


Figures = Callable[[_Measured], Iterable[tuple[str, float | None]]]


def _history(versions: list[_Version], axis: Axis, figures: Figures) -> Plot | None:
    series: dict[str, Series] = {}
    by_target: dict[str, list[Series]] = {target: [] for version in versions for target in version.targets}
    for index, version in enumerate(versions):
        for target, measured in version.targets.items():
            for label, value in figures(measured):
                name = f"{target} {label}".strip()
                if value is not None:
                    dot = Dot(index, value, f"{name}, version {version.build.version}: {axis.write(value)}")
                    if name not in series:
                        by_target[target].append(series.setdefault(name, Series(name)))
                    series[name].dots.append(dot)
    # Colours go by place, so each target has the same one in every plot, even where it has no figures.
    firsts = [own.pop(0) if own else Series("") for own in by_target.values()]
    ordered = firsts + [each for own in by_target.values() for each in own]
    return plot(Axis("version", labels=[each.build.version for each in versions]), axis, ordered)


def _accuracy(versions: list[_Version]) -> Plot | None:
    """By the latest version's task, and with no task by PSNR."""
    tasks = (each.package.verification.task for version in versions[-1:] for each in version.targets.values())
    name = next((name for task in tasks if task for name in task.figures if name in FIGURES), None)
    if name is None:
        axis = Axis("PSNR", formatting.decibels)
        return _history(versions, axis, lambda each: [("", each.package.verification.psnr_db)])

    def figure(each: _Measured) -> list[tuple[str, float | None]]:
        task = each.package.verification.task
        return [("", task.figures.get(name) if task else None)]

    return _history(
        versions, Axis(FIGURES[name].title, lambda value: format(value, FIGURES[name].form)), figure
    )


@router.get("/models/{name}")
def show_model(name: Part, request: Request, caller: Visitor, service: TheService) -> Response:
    with service.database.read() as connection:
        if not browsing.built_names(connection, caller.project, [name]):
            raise HTTPException(404, "this project has no build of such a model")
        model = StoredModel(connection, caller.project, name)
        channels, log = model.describe().channels, model.log(20, None).items
        current = {stack[0] for stack in channels.values()}
        shown = version_builds(model, _MOST_VERSIONS, current)
        versions = [_Version.read(connection, caller, each) for each in shown.values()]
    size = Axis("size", formatting.size, from_zero=True)
    latency = Axis("latency", formatting.microseconds, from_zero=True)
    plots = {
        "Size": _history(versions, size, lambda each: [("", each.package.size_bytes)]),
        "Accuracy": _accuracy(versions),
        "Latency": _history(versions, latency, lambda each: each.latencies.items()),
    }
    return page(
        request, "model.html", name=name, versions=versions[::-1], plots=plots, channels=channels, log=log
    )


def _changed_lines(before: list[str], after: list[str]) -> Iterator[str]:
    return (line for line in list(difflib.unified_diff(before, after, n=2))[2:] if line[0] != "@")


@router.get("/models/{name}/compare")
def compare(
    name: Part, before: str, after: str, request: Request, caller: Visitor, service: TheService
) -> Response:
    with service.database.read() as connection:
        old, new = (_Version.read(connection, caller, each) for each in (before, after))
    if {old.build.name, new.build.name} != {name}:
        raise HTTPException(404, "this model has no such build")
    targets = {key: (old.targets.get(key), new.targets.get(key)) for key in old.targets | new.targets}
    changes = list(_changed_lines(old.settings(), new.settings()))
    return page(request, "compare.html", name=name, old=old, new=new, targets=targets, changes=changes)
