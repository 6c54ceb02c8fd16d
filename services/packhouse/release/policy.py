"""What a release asks of its models. The release file and `POST /v1/releases` share these keys."""

import re
from datetime import date
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, TypeAdapter, model_validator

from packhouse.operators.builds import BuildFacts
from packhouse_shared.bench.results import ComputeUnits
from packhouse_shared.config.benchmarks import Duration
from packhouse_shared.config.editors import DECIMAL, Typed, either, only, text, words
from packhouse_shared.config.gates import Decibels, Portion
from packhouse_shared.config.schema import Name, OneOrMore, Section, Size, match_word, problem, spelled
from packhouse_shared.errors import InputError
from packhouse_shared.formats import SPELLINGS, FormatName
from packhouse_shared.operators.versions import ios_release

MAX_MODELS = 500
MAX_APP_BUILDS = 200
DEFAULT_CHANNEL = "production"

PlatformName = Literal["ios", "android"]
PLATFORMS: tuple[PlatformName, ...] = ("ios", "android")

Waivable = Literal[
    "accuracy", "calibration", "size", "growth", "total_size", "total_growth", "interface", "min_os",
    "shipped", "device", "latency", "memory", "regression", "decoding", "prompt",
]  # fmt: skip
CheckName = Waivable | Literal["build", "version", "rollback", "name", "platform", "candidate"]

_PERCENT = re.compile(r"(\d{1,6}(?:\.\d{1,6})?)\s*%")


def _percentage(text: str) -> str:
    if not (found := _PERCENT.fullmatch(text.strip())):
        raise problem(f"{text[:60]!r} is not a percentage; write it like 10%")
    return f"{found[1]}%"


def _growth(text: str) -> str:
    if "%" in text:
        return _percentage(text)
    if not text.strip()[-1:].isalpha():
        raise problem(f"{text[:60]!r} needs a unit; write it like 10% or 5 MB")
    TypeAdapter(Size).validate_python(text)
    return text.strip()


def share_of(percentage: str) -> float:
    return float(percentage.removesuffix("%")) / 100


def allowed_growth(limit: str, before: int) -> float:
    """In bytes."""
    return (
        before * share_of(limit) if limit.endswith("%") else float(TypeAdapter(Size).validate_python(limit))
    )


def _with_unit(value: Any) -> Any:
    if isinstance(value, str) and not value.strip()[-1:].isalpha():
        raise problem(f"{value[:60]!r} needs a unit; write it like 20ms or 1.5s")
    return value


def _day(value: Any) -> Any:
    if isinstance(value, date):
        return value
    # Only a date that starts with its year reads the same everywhere.
    if found := re.fullmatch(r"(\d{4})[-/.](\d{1,2})[-/.](\d{1,2})([T ][\d:.+Z -]+)?", str(value).strip()):
        try:
            return date(*map(int, found.groups()[:3]))
        except ValueError:
            pass
    raise problem(f"{str(value)[:60]!r} is not a date; write it as year-month-day, like 2030-01-31")


def _reason(text: str) -> str:
    if not text.strip():
        raise problem("a waiver needs a reason")
    return text.strip()


Percentage = Annotated[str, AfterValidator(_percentage), only(text(_PERCENT.pattern, "Write it like 10%."))]
Growth = Annotated[
    str,
    Field(max_length=40),
    AfterValidator(_growth),
    only(text(f"{DECIMAL} *(%|b|(k|m|g|t)i?b?)", "Write it like 10% or 5 MB.")),
]
Latency = Annotated[
    Duration,
    BeforeValidator(_with_unit),
    only(text(f"({DECIMAL} *(ms|min|sec|h|m|s) *)+", "Write it like 20ms or 1.5s.")),
]
Channel = Annotated[Name, AfterValidator(str.lower)]
Names = Annotated[OneOrMore[Name], Field(max_length=100)]
TypedFormat = Annotated[FormatName, spelled(FormatName, **SPELLINGS)]


class PackageFilter(Section):
    format: TypedFormat | None = None
    targets: Names = []

    def admits(self, format_name: str, target: str) -> bool:
        return self.format in (None, format_name) and (not self.targets or target in self.targets)


# The key that sets each check of a runner's.
RUNNER_LIMITS: dict[CheckName, str] = {
    "latency": "max_latency",
    "memory": "max_memory",
    "regression": "max_regression",
    "decoding": "min_tokens_per_second",
    "prompt": "min_prompt_tokens_per_second",
}


class RunnerLimits(PackageFilter):
    name: Name
    compute_units: Annotated[ComputeUnits, spelled(ComputeUnits, cpu="cpu_only")] = "all"
    max_latency: Latency | None = None
    max_memory: Size | None = None
    max_regression: Percentage | None = None
    min_tokens_per_second: Annotated[float, Field(gt=0, le=1e9)] | None = None
    min_prompt_tokens_per_second: Annotated[float, Field(gt=0, le=1e9)] | None = None

    @model_validator(mode="after")
    def _has_a_limit(self) -> Self:
        if not any(getattr(self, key) for key in RUNNER_LIMITS.values()):
            raise problem(f"give at least one of {', '.join(RUNNER_LIMITS.values())}")
        return self


class ModelChecks(Section):
    """Limits on each package. A model's own take the place of the release's, key by key."""

    min_psnr_db: Decibels | None = None
    min_top1_agreement: Portion | None = None
    real_inputs: bool | None = None
    max_size: Size | None = None
    max_growth: Growth | None = None
    on_device: bool | None = None
    runners: Annotated[OneOrMore[RunnerLimits], Field(max_length=16)] | None = None

    def over(self, defaults: "ModelChecks") -> "ModelChecks":
        return defaults.model_copy(update={key: value for key, value in self if value is not None})


class Checks(ModelChecks):
    max_total_size: Size | None = None
    max_total_growth: Growth | None = None


class Platform(PackageFilter):
    min_os: Annotated[str, Field(max_length=40)] | None = None
    max_total_size: Size | None = None


class Waiver(Section):
    check: Annotated[Waivable, spelled(Waivable)]
    reason: Annotated[str, Field(max_length=1000), AfterValidator(_reason)]
    # The last day on which it holds, in UTC.
    expires: Annotated[
        date,
        BeforeValidator(_day),
        only(text(r"\d{4}[-/.]\d\d?[-/.]\d\d?((t| ).+)?", "Write it like 2030-01-31.")),
    ]
    model: Name | None = None
    target: Name | None = None
    # An app build, a platform or a runner.
    on: Name | None = None


class ReleaseBuild(BuildFacts):
    """All of an app build but its operator list, which is a path in a file and a text in a request."""

    build: Name
    platform: Annotated[PlatformName, spelled(PlatformName)] | None = None
    # It links what `release fetch` writes for this release.
    from_release: bool = False


class ModelChoice(Section):
    name: Name | None = None
    version: Name | None = None
    channel: Channel | None = None
    checks: ModelChecks = Field(default_factory=ModelChecks)

    def require_one_of(self, other: str) -> None:
        """`other` is the key that names a model which is not in the registry."""
        if getattr(self, other):
            if extra := next((key for key in ("name", "version", "channel") if getattr(self, key)), None):
                raise problem(f"applies only to a model from the registry, not with `{other}`", extra)
        elif not self.name or bool(self.version) == bool(self.channel):
            raise problem(f"give `{other}`, or else `name` with one of `version` and `channel`")


def _platform_table(value: Any) -> Any:
    if isinstance(value, str):
        value = value.split(",")
    if isinstance(value, list):
        entries = [each.items() if isinstance(each, dict) else [(str(each), None)] for each in value]
        value = dict(pair for pairs in entries for pair in pairs)
    if not isinstance(value, dict):
        return value
    return {match_word(name, PLATFORMS): entry or {} for name, entry in value.items()}


def _or_names(table: dict[str, Any]) -> dict[str, Any]:
    entry = either(table["additionalProperties"], {"type": "null"})
    table = {"type": "object", "propertyNames": words(PLATFORMS), "additionalProperties": entry}
    names = text(f"(({'|'.join(PLATFORMS)})[, ]*)+", "Name ios, android or both.")
    return either(table, {"type": "array", "items": either(words(PLATFORMS), table)}, names)


class Policy(Section):
    app: Name
    # Where publishing puts the models, and where shipped builds find the versions that they keep.
    channel: Channel = DEFAULT_CHANNEL
    platforms: Annotated[
        dict[PlatformName, Platform], BeforeValidator(_platform_table), Typed(_or_names)
    ] = {}
    checks: Checks = Field(default_factory=Checks)
    waivers: OneOrMore[Waiver] = Field(default=[], max_length=MAX_MODELS)
    # How long to wait for a runner that can do a measurement.
    runner_timeout: Duration = 600.0

    @model_validator(mode="after")
    def _systems_match(self) -> Self:
        for name, platform in self.platforms.items():
            if not platform.min_os:
                continue
            if name == "android" and platform.min_os.isdigit():
                platform.min_os = f"android{platform.min_os}"
            try:
                matches = (ios_release(platform.min_os) is None) == (name == "android")
            except InputError as error:
                raise problem(error.message, "platforms", name, "min_os") from None
            if not matches:
                raise problem(f"{platform.min_os!r} is not a release of {name}", "platforms", name, "min_os")
        return self
