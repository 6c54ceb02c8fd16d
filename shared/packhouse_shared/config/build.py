"""The schema of a model config."""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from packhouse_shared.config.benchmarks import MAX_BENCHMARKS, AnyBenchmark, check_benchmarks
from packhouse_shared.config.gates import Gates
from packhouse_shared.config.inputs import MethodConfig
from packhouse_shared.config.schema import Name, OneOrMore, Section, problem
from packhouse_shared.config.targets import AnyTarget, ExecuTorchTarget, Target, name_targets

MAX_TARGETS = 32

# Windows editors write backslashes.
FilePath = Annotated[
    str, BeforeValidator(lambda path: path.replace("\\", "/") if isinstance(path, str) else path)
]


class Source(Section):
    huggingface: FilePath | None = None
    file: FilePath | None = None
    python: FilePath | None = None
    revision: str | None = None
    # For a causal language model: keeps this many tokens' keys and values as state.
    kv_cache: Annotated[int, Field(ge=2, le=131072)] | None = None
    # What a `python` source reads besides the modules that it imports: weights, data, whole folders.
    files: OneOrMore[FilePath] = []

    @model_validator(mode="after")
    def _exactly_one(self) -> Self:
        if sum(bool(kind) for kind in (self.huggingface, self.file, self.python)) != 1:
            raise problem("give exactly one of huggingface, file and python")
        for key in ("revision", "kv_cache"):
            if getattr(self, key) and not self.huggingface:
                raise problem("applies only to a huggingface source", key)
        if self.files and not self.python:
            raise problem("applies only to a python source", "files")
        if self.python and not (self.python_file.endswith(".py") and self.python_function.isidentifier()):
            raise problem(f"write it as file.py:function, not {self.python!r}", "python")
        return self

    @property
    def python_file(self) -> str:
        return (self.python or "").rpartition(":")[0].strip()

    @property
    def python_function(self) -> str:
        return (self.python or "").rpartition(":")[2].strip()

    @property
    def runs_code(self) -> bool:
        """Hugging Face models load from safetensors and bring no code; any other source may run some."""
        return not self.huggingface


def _method_table(value: Any) -> Any:
    if isinstance(value, str):
        value = [value]
    if isinstance(value, list) and all(isinstance(name, str) for name in value):
        value = dict.fromkeys(value)
    return {name: entry or {} for name, entry in value.items()} if isinstance(value, dict) else value


class BuildConfig(MethodConfig):
    name: Name
    version: Name = "1"
    source: Source
    methods: Annotated[dict[str, MethodConfig], BeforeValidator(_method_table)] = {}
    # Class names in the order of the first output's last axis, or a text file with one a line.
    labels: list[str] | str | None = None
    metadata: dict[str, str] = {}
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    targets: OneOrMore[AnyTarget] = Field(min_length=1, max_length=MAX_TARGETS)
    gates: Gates = Field(default_factory=Gates)
    benchmarks: OneOrMore[AnyBenchmark] = Field(default=[], max_length=MAX_BENCHMARKS)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        name_targets(self.targets)
        check_benchmarks(self.benchmarks, [target.name for target in self.targets])
        for index, target in enumerate(self.targets):
            if isinstance(target, ExecuTorchTarget) and target.min_os and target.backend != "coreml":
                raise problem("applies only with `backend: coreml`", "targets", index, "min_os")
        for name in self.methods:
            if not (name.isidentifier() and name.isascii()):
                raise problem("a method's name is a Python identifier", "methods", name)
        return self

    def target(self, name: str) -> Target:
        return next(target for target in self.targets if target.name == name)

    def gates_for(self, target: Target) -> Gates:
        return target.gates.over(self.gates)

    def to_json(self) -> dict[str, Any]:
        """What `BuildConfig.model_validate` reads back as the same config."""
        return self.model_dump(mode="json", exclude_none=True)
