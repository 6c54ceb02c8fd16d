"""The `benchmarks` key: what to time once a build has passed."""

from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from packhouse_shared.bench.arguments import DTYPE_SPELLINGS
from packhouse_shared.bench.cases import Case, dtype_name, select, with_float_type
from packhouse_shared.bench.results import Cache, ComputeUnits, Method, Mode
from packhouse_shared.bench.schedule import DEFAULT_TIMEOUT_SECONDS, Limits, parse_duration
from packhouse_shared.config.editors import DECIMAL, also, only, text, words
from packhouse_shared.config.schema import Name, OneOrMore, Section, problem, spelled
from packhouse_shared.documents import suggestion
from packhouse_shared.errors import InputError

MAX_BENCHMARKS = 16

Subject = Literal["packages", "operators"]
TimedDevice = Literal["cpu", "cuda", "mps"]
FloatType = Literal["float16", "bfloat16", "float32", "float64"]

_FOR_PACKAGES = ("targets", "compute_units")
_FOR_BOTH = ("name", "of", "runner")


def _checked(read: Callable[[str], Any]) -> Callable[[Any], Any]:
    def check(value: Any) -> Any:
        try:
            return read(value) if isinstance(value, str) else value
        except InputError as error:
            raise problem(error.message) from None

    return check


Duration = Annotated[
    float,
    Field(gt=0, le=1e9),
    BeforeValidator(_checked(parse_duration)),
    also(text(f"({DECIMAL} *(ms|min|sec|h|m|s) *)+({DECIMAL})?", "Write it like 100s, 10m or 1h30m.")),
]
_FLOATS = [spelling for spelling, name in DTYPE_SPELLINGS.items() if name in get_args(FloatType)]
_TypedFloat = Annotated[
    FloatType, BeforeValidator(_checked(dtype_name)), only(words(get_args(FloatType), _FLOATS, r"(torch\.)?"))
]
Patterns = Annotated[OneOrMore[Annotated[str, Field(max_length=200)]], Field(max_length=200)]


class BenchmarkConfig(Section):
    name: Name | None = None
    of: Annotated[Subject, spelled(Subject, package="packages", ops="operators")] = "packages"
    runner: Name | None = Field(None, description="Only runners of this name may do it.")

    targets: OneOrMore[Name] = []
    compute_units: OneOrMore[Annotated[ComputeUnits, spelled(ComputeUnits, cpu="cpu_only")]] = Field(
        default=list(get_args(ComputeUnits)), min_length=1
    )

    device: Annotated[TimedDevice, spelled(TimedDevice)] = "cpu"
    mode: Annotated[Mode, spelled(Mode)] = "eager"
    cache: Annotated[Cache, spelled(Cache)] = "warm"
    precision: Annotated[float, Field(ge=0.001, le=0.5)] = Method.precision
    dtype: _TypedFloat | None = None
    operators: Patterns = []
    models: Patterns = []
    only_dtypes: OneOrMore[Annotated[str, AfterValidator(_checked(dtype_name))]] = []
    budget: Duration | None = None
    skip_slower_than: Duration | None = None
    timeout: Duration = DEFAULT_TIMEOUT_SECONDS
    fresh: bool = False

    @model_validator(mode="after")
    def _fits_its_subject(self) -> Self:
        for key, field in BenchmarkConfig.model_fields.items():
            subject = "packages" if key in _FOR_PACKAGES else "operators"
            if key not in _FOR_BOTH and subject != self.of and getattr(self, key) != field.default:
                raise problem(f"applies only with `of: {subject}`", key)
        return self

    @property
    def method(self) -> Method:
        return Method(self.mode, self.cache, self.precision)

    @property
    def limits(self) -> Limits:
        return Limits(self.budget, self.skip_slower_than, self.timeout, self.fresh)

    def choose(self, cases: Sequence[Case]) -> list[Case]:
        chosen = select(cases, self.operators, self.models, self.only_dtypes)
        return with_float_type(chosen, self.dtype) if self.dtype else chosen


# An entry may be just its subject: `benchmarks: [packages, operators]`.
AnyBenchmark = Annotated[
    BenchmarkConfig,
    BeforeValidator(lambda value: {"of": value} if isinstance(value, str) else value),
    also(words(get_args(Subject), ["package", "ops"])),
]


def check_benchmarks(benchmarks: Sequence[BenchmarkConfig], targets: Sequence[str]) -> None:
    """Also names each one that has no name."""
    taken: set[str] = set()
    for index, benchmark in enumerate(benchmarks):
        for target in benchmark.targets:
            if target not in targets:
                message = f"no target is called {target!r}; {suggestion(target, targets)}"
                raise problem(message, "benchmarks", index, "targets")
        place = benchmark.runner or (benchmark.device if benchmark.of == "operators" else None)
        benchmark.name = benchmark.name or "-".join(filter(None, (benchmark.of, place)))[:100]
        if benchmark.name.lower() in taken:
            raise problem(
                f"the name {benchmark.name!r} is taken; give it another `name`", "benchmarks", index
            )
        taken.add(benchmark.name.lower())
