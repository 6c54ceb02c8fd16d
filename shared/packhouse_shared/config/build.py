"""The schema of a model config."""

import re
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, ConfigDict, Field, model_validator

from packhouse_shared.config.benchmarks import MAX_BENCHMARKS, AnyBenchmark, check_benchmarks
from packhouse_shared.config.editors import Typed, either, only, text, typed_as
from packhouse_shared.config.gates import Gates
from packhouse_shared.config.hub_address import read_hub_address
from packhouse_shared.config.inputs import MethodConfig
from packhouse_shared.config.schema import FilePath, Name, OneOrMore, Section, problem
from packhouse_shared.config.targets import AnyTarget, ExecuTorchTarget, Target, name_targets
from packhouse_shared.config.tasks import WRITING_TASKS, TaskConfig, TypedTask

MAX_TARGETS = 32
_CALIBRATION_TOKENS = 4096
# Half floats stay far below this, and a fault that compression's limit would hide does not.
_MAX_KL_UNCOMPRESSED = 0.01

_KINDS = ("huggingface", "file", "python")
_FUNCTION = r".+\.py *: *[^ .:/]+"
_Function = Annotated[FilePath, only(text(_FUNCTION, "Write it as file.py:function."))]
COMMIT = re.compile("[0-9a-f]{40}")


class Source(Section):
    model_config = ConfigDict(
        json_schema_extra={
            "oneOf": [
                {"required": [kind], "properties": {kind: {"not": {"type": "null"}}}} for kind in _KINDS
            ]
        }
    )

    huggingface: FilePath | None = Field(None, description="A hub id, or a folder with safetensors weights.")
    file: FilePath | None = Field(None, description="A torch.export archive, TorchScript, or an .mlpackage.")
    python: _Function | None = Field(
        None, description="file.py:function, which returns a module, or (module, example_inputs)."
    )
    revision: str | None = Field(None, description="A branch, tag or commit on the hub.")
    kv_cache: Annotated[int, Field(ge=2, le=131072)] | None = Field(
        None, description="A causal language model keeps this many tokens' keys and values as state."
    )
    files: OneOrMore[FilePath] = Field(
        [], description="What a `python` source reads besides the modules that it imports."
    )

    @model_validator(mode="after")
    def _from_address(self) -> Self:
        if address := read_hub_address(self.huggingface or ""):
            if address[1] and self.revision not in (None, address[1]):
                raise problem(f"the address names another revision, {address[1]!r}", "revision")
            self.huggingface, self.revision = address[0], self.revision or address[1]
        return self

    @model_validator(mode="after")
    def _exactly_one(self) -> Self:
        if sum(bool(getattr(self, kind)) for kind in _KINDS) != 1:
            raise problem("give exactly one of huggingface, file and python")
        for key in ("revision", "kv_cache"):
            if getattr(self, key) and not self.huggingface:
                raise problem("applies only to a huggingface source", key)
        if self.files and not self.python:
            raise problem("applies only to a python source", "files")
        if self.python and not (typed_as(_FUNCTION, self.python) and self.python_function.isidentifier()):
            raise problem(f"write it as file.py:function, not {self.python!r}", "python")
        return self

    @property
    def is_pinned(self) -> bool:
        """Whether `revision` is a commit, which can't move as a branch or tag can."""
        return bool(COMMIT.fullmatch(self.revision or ""))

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


def _or_names(table: dict[str, Any]) -> dict[str, Any]:
    entry, name = either(table["additionalProperties"], {"type": "null"}), {"type": "string"}
    return either(table | {"additionalProperties": entry}, {"type": "array", "items": name}, name)


class BuildConfig(MethodConfig):
    name: Name = Field(description="The model's name, which also names its packages.")
    version: Name = Field("1", description="The text as typed: 1.10 stays 1.10.")
    source: Source
    task: TypedTask | None = Field(
        None, description="What the model is for. Without it, a package gives the model's plain tensors."
    )
    methods: Annotated[dict[str, MethodConfig], BeforeValidator(_method_table), Typed(_or_names)] = Field(
        {}, description="Names of methods, or for each its own inputs, outputs and samples."
    )
    labels: list[str] | str | None = Field(
        None, description="Class names for the first output's last axis, or a file with one a line."
    )
    metadata: dict[str, str] = Field({}, description="Text to store in each package.")
    seed: int = Field(0, ge=0, lt=2**32, description="For generated samples, and weights left random.")
    targets: OneOrMore[AnyTarget] = Field(min_length=1, max_length=MAX_TARGETS)
    gates: Gates = Field(default_factory=Gates, description="What each package must meet.")
    benchmarks: OneOrMore[AnyBenchmark] = Field(
        default=[], max_length=MAX_BENCHMARKS, description="What to time once the build has passed."
    )

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        name_targets(self.targets)
        check_benchmarks(self.benchmarks, [target.name for target in self.targets])
        for index, target in enumerate(self.targets):
            if isinstance(target, ExecuTorchTarget) and target.min_os and target.backend != "coreml":
                raise problem("applies only with `backend: coreml`", "targets", index, "min_os")
            methods: dict[tuple[str, ...], MethodConfig] = {(): self}
            methods |= {("methods", name): each for name, each in self.methods.items()}
            for place, method in methods.items():
                for name, each in method.inputs.items():
                    if objection := target.shape_objection(each.shape or ()):
                        raise problem(objection, *place, "inputs", name, "shape")
        for name, method in self.methods.items():
            if self.task and method.samples:
                raise problem("a task takes the top-level `samples`", "methods", name, "samples")
            if not (name.isidentifier() and name.isascii()):
                raise problem("a method's name is a Python identifier", "methods", name)
        if self.task and self.task.name in WRITING_TASKS:
            self._fit_to_writing(self.task)
        return self

    def _fit_to_writing(self, task: TaskConfig) -> None:
        if self.source.kv_cache:
            raise problem("a task has its own cache; set `task.context` instead", "source", "kv_cache")
        if not self.source.huggingface:
            raise problem(f"{task.name} needs a huggingface source", "task")
        for key in ("inputs", "outputs", "methods", "labels"):
            if getattr(self, key):
                raise problem(f"{task.name} sets the package's interface itself, as its runners need it", key)
        for index, target in enumerate(self.targets):
            if any(scheme.activations == "static" for scheme in target.schemes):
                raise problem(f"for {task.name}, use int8 or int4", "targets", index, "compression")
            if target.correct_bias:
                raise problem(f"doesn't apply to {task.name}", "targets", index, "correct_bias")
            if target.format not in ("coreml", "executorch") or getattr(target, "backend", "") == "coreml":
                raise problem(f"{task.name} is for coreml, and executorch on the CPU", "targets", index)
        if task.name == "text-generation" and task.calibration_tokens is None:
            # The model takes a while to write them, so only where a target will read them.
            is_wanted = any(target.is_lossy for target in self.targets)
            task.calibration_tokens = _CALIBRATION_TOKENS if is_wanted else 0

    @classmethod
    def needs_value(cls, keys: list[str]) -> bool:
        return keys[0] in ("gates", "targets") and "gates" in keys[:-1]

    def target(self, name: str) -> Target:
        return next(target for target in self.targets if target.name == name)

    def gates_for(self, target: Target) -> Gates:
        gates = target.gates.over(self.gates)
        if (
            self.task
            and self.task.name.endswith("-generation")
            and not target.is_lossy
            and gates.max_kl is None
        ):
            gates.max_kl = _MAX_KL_UNCOMPRESSED
        return gates

    def to_json(self) -> dict[str, Any]:
        """What `BuildConfig.model_validate` reads back as the same config."""
        return self.model_dump(mode="json", exclude_none=True)
