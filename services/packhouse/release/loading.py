"""Which package of a model an app build can load, and whether its code can still call it."""

from collections.abc import Iterable, Iterator, Sequence

from packhouse.operators.check import AppBuild, Verdict, check
from packhouse.release.pinned import PinnedModel, PinnedPackage
from packhouse.release.policy import PLATFORMS, PlatformName
from packhouse_shared.formats import FORMATS
from packhouse_shared.interface import Dimension, Method, Port, Range, admits, format_shape
from packhouse_shared.operators.versions import ios_release, system_level

_APPLE_BACKENDS = ("CoreMLBackend", "MPSBackend")


def runs_on(package: PinnedPackage, platform: PlatformName | None) -> bool:
    if platform == "android" and any(each in _APPLE_BACKENDS for each in package.needs.backends):
        return False
    return platform is None or platform in FORMATS[package.format].floors


def lowest_system(package: PinnedPackage, platform: PlatformName) -> int | None:
    """The iOS release or Android API level that the package and its runtime need."""
    own = system_level(package.needs.min_os) if package.needs.min_os and platform == "ios" else None
    return max(filter(None, [own, FORMATS[package.format].floors.get(platform)]), default=None)


def platform_of(build: AppBuild) -> PlatformName | None:
    if build.min_os:
        return "android" if ios_release(build.min_os) is None else "ios"
    able = [name for name in PLATFORMS if not build.format or name in FORMATS[build.format].floors]
    return able[0] if len(able) == 1 else None


def offered(model: PinnedModel, platform: PlatformName | None) -> list[PinnedPackage]:
    return [package for package in model.packages if runs_on(package, platform)] or model.packages


def best_package(packages: Sequence[PinnedPackage], build: AppBuild) -> tuple[PinnedPackage, Verdict]:
    """The first that the build loads, or else the one of its format that it comes closest to loading."""
    tried = [(package, check(package.requirements(), build)) for package in packages]
    # Unless the build is known to be Apple's, a package that runs anywhere is the safer one.
    anywhere: PlatformName = platform_of(build) or "android"
    return min(
        tried,
        key=lambda pair: (
            pair[0].format != build.format,
            len(pair[1].missing),
            not runs_on(pair[0], anywhere),
        ),
    )


def first_usable(
    versions: Iterable[PinnedModel], build: AppBuild, built_against: PinnedModel | None
) -> tuple[PinnedModel, PinnedPackage, Verdict] | None:
    """`built_against` is the version that the app build shipped with, where that is known."""
    for model in versions:
        package, verdict = best_package(offered(model, platform_of(build)), build)
        if (
            verdict.loads
            and runs_on(package, platform_of(build))
            and not (built_against and interface_changes(built_against, package))
        ):
            return model, package, verdict
    return None


def interface_changes(before: PinnedModel, package: PinnedPackage) -> list[str]:
    """What would break code that calls `before`. New methods and wider input shapes break nothing."""
    old = min(
        before.packages, key=lambda each: (each.target != package.target, each.format != package.format)
    )
    methods = {method.name: method for method in package.methods}
    changes = []
    for method in old.methods:
        if method.name in methods:
            found = _method_changes(method, methods[method.name], old.format == package.format)
            changes += [f"{method.name}: {change}" for change in found]
        else:
            changes.append(f"the method {method.name} is gone")
    return changes


def _method_changes(old: Method, new: Method, same_format: bool) -> Iterator[str]:
    for side, before, after in (("input", old.inputs, new.inputs), ("output", old.outputs, new.outputs)):
        names = [[port.name for port in ports] for ports in (before, after)]
        if names[0] != names[1]:
            yield f"the {side}s were ({', '.join(names[0])}) and are now ({', '.join(names[1])})"
        earlier = {port.name: port for port in before}
        for port in after:
            if port.name in earlier and (change := _port_change(earlier[port.name], port, side, same_format)):
                yield f"the {side} {port.name} {change}"


def _port_change(old: Port, new: Port, side: str, same_format: bool) -> str | None:
    def fits(before: list[Dimension], after: list[Dimension]) -> bool:
        return before == after or (
            side == "input" and len(before) == len(after) and all(map(_covers, after, before))
        )

    if old.dtype != new.dtype or not fits(old.shape, new.shape):
        return f"was {old.dtype}{format_shape(old.shape)} and is now {new.dtype}{format_shape(new.shape)}"
    # An app's code deals with the package's own features, which may differ from the source's tensors.
    was, now = old.feature, new.feature
    if was and now and (was.name, was.dtype) == (now.name, now.dtype) and fits(was.shape, now.shape):
        return None
    if same_format and was != now:
        shown = [
            f"{each.name} {each.dtype}{format_shape(each.shape)}" if each else "unused" for each in (was, now)
        ]
        return f"was {shown[0]} in the package and is now {shown[1]}"
    return None


def _covers(new: Dimension, old: Dimension) -> bool:
    if old is None or new is None:
        return new is None
    if isinstance(old, Range):
        return isinstance(new, Range) and new.min <= old.min and old.max <= new.max
    return all(admits(new, size) for size in (old if isinstance(old, list) else [old]))
