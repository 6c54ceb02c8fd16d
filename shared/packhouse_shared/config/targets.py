"""The `targets` key."""

from collections import Counter
from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self, Union, get_args

from pydantic import (
    BeforeValidator,
    Field,
    SerializeAsAny,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_validator,
)
from pydantic_core import PydanticCustomError

from packhouse_shared.config.editors import Typed, also, either, only, text, typed_as, words
from packhouse_shared.config.gates import Gates
from packhouse_shared.config.schema import Name, OneOrMore, Section, match_word, problem, spelled
from packhouse_shared.config.schemes import (
    AUTO,
    Compression,
    Scheme,
    SchemeName,
    core_ml_objection,
    executorch_objection,
    parse_scheme,
)
from packhouse_shared.documents import canonical_key, suggestion
from packhouse_shared.formats import FORMATS, SPELLINGS, named
from packhouse_shared.interface import Dimension
from packhouse_shared.repair_names import REPAIRS

# The folder and the file that a build writes beside its targets' folders.
REJECTED_FOLDER = "rejected"
MANIFEST_FILE = "manifest.json"

RepairName = Annotated[
    str, BeforeValidator(lambda value: match_word(value, (*REPAIRS, "all"))), only(words([*REPAIRS, "all"]))
]


class Target(Section):
    format: Annotated[str, only({"type": "string"})]
    name: Name = Field("", description="Its folder, and its `target` in the manifest. By default its format.")
    compression: Compression = Field("none", description="A scheme, or `auto` to choose one for each layer.")
    overrides: dict[str, SchemeName] = Field(
        {}, max_length=10_000, description="Other schemes for the layers that match a pattern."
    )
    correct_bias: bool = Field(
        False, description="Makes up for each compressed weight's average error. `auto` always does."
    )
    correct_rounding: bool = Field(
        False, description="Rounds each weight to make up for the others' errors, on the calibration samples."
    )
    gates: Gates = Field(default_factory=Gates, description="These win over the config's.")
    skip_repairs: OneOrMore[RepairName] = []

    @property
    def schemes(self) -> set[Scheme]:
        """Every scheme that it names."""
        return {parse_scheme(name) for name in (self.compression, *self.overrides.values()) if name != AUTO}

    @property
    def is_lossy(self) -> bool:
        """Half floats don't count, as they are what Core ML computes in."""
        return self.compression == AUTO or not self.schemes <= {Scheme(), Scheme("fp16")}

    def objection(self, scheme: str) -> str | None:
        """Why its runtime can't use a scheme, or `auto`."""
        return (
            None if scheme in ("none", "int8") else f"a {self.format} package can be compressed only to int8"
        )

    @classmethod
    def shape_objection(cls, shape: Sequence[Dimension]) -> str | None:
        """Why its packages can't take an input of this shape."""
        return None

    @model_validator(mode="after")
    def _can_run_its_schemes(self) -> Self:
        named = {("overrides", pattern): scheme for pattern, scheme in self.overrides.items()}
        for place, scheme in [(("compression",), self.compression), *named.items()]:
            if objection := self.objection(scheme):
                raise problem(objection, *place)
        return self


MinOs = Literal["ios15", "ios16", "ios17", "ios18", "ios26"]
_IOS = [name.removeprefix("ios") for name in get_args(MinOs)]
_IOS_NUMBER = rf"(ios ?)?({'|'.join(_IOS)})(\.0)?"
TypedMinOs = Annotated[
    MinOs,
    spelled(MinOs, macos12="ios15", macos13="ios16", macos14="ios17", macos15="ios18", macos26="ios26"),
    BeforeValidator(lambda value: f"ios{found[2]}" if (found := typed_as(_IOS_NUMBER, value)) else value),
    also({"enum": list(map(int, _IOS))}, text(_IOS_NUMBER, "Write it like ios17.")),
]
Precision = Literal["fp16", "fp32"]


class CoreMLTarget(Target):
    min_os: TypedMinOs | None = Field(
        None, description="By default ios17, or ios18 where the model or its compression needs that."
    )
    precision: Annotated[Precision, spelled(Precision, float16="fp16", float32="fp32")] = "fp16"

    def objection(self, scheme: str) -> str | None:
        return core_ml_objection(scheme, self.min_os)


Backend = Literal["xnnpack", "portable", "coreml"]


class ExecuTorchTarget(Target):
    backend: Annotated[Backend, spelled(Backend)] = "xnnpack"
    min_os: TypedMinOs | None = Field(None, description="For the Core ML backend only.")

    def objection(self, scheme: str) -> str | None:
        if self.backend == "coreml":
            return core_ml_objection(scheme, self.min_os)
        return executorch_objection(scheme, self.backend)


class LiteTarget(Target):
    bytecode_version: int = Field(
        8, ge=4, le=9, description="4 to 7 are for older runtimes, and 9 is a FlatBuffer."
    )

    @model_validator(mode="after")
    def _one_scheme(self) -> Self:
        for key in ("overrides", "correct_bias", "correct_rounding"):
            if getattr(self, key):
                raise problem("does not apply to lite targets", key)
        return self


class OnnxTarget(Target):
    def objection(self, scheme: str) -> str | None:
        asked = parse_scheme("int8" if scheme == AUTO else scheme)
        if asked.kind == "palette" or asked.pruned:
            return f"ONNX Runtime has no kernels for {asked}; use fp16, int8, int8-static or int4"
        if asked.block not in (0, 16, 32, 64, 128, 256):
            return f"ONNX Runtime can't run {asked}: its blocks are of 16, 32, 64, 128 or 256"
        return None


class LiteRTTarget(Target):
    def objection(self, scheme: str) -> str | None:
        asked = parse_scheme("int8" if scheme == AUTO else scheme)
        if asked.kind == "palette" or asked.pruned or asked.activations == "static":
            return f"a litert package can't be {asked}; use fp16, int8 or int4"
        if asked.block and (asked.bits != 4 or asked.block % 32):
            return f"LiteRT can't run {asked}: its blocks are of int4, in multiples of 32"
        return None

    @classmethod
    def shape_objection(cls, shape: Sequence[Dimension]) -> str | None:
        if all(isinstance(size, int | list) for size in shape):
            return None
        return "LiteRT's converter takes no range of sizes; list those that the app needs, like [32, 128]"


class CoreAITarget(Target):
    def objection(self, scheme: str) -> str | None:
        asked = parse_scheme("int8" if scheme == AUTO else scheme)
        if asked.kind == "palette" or asked.pruned or asked.activations:
            return f"a coreai package can't be {asked}; use fp16, int8 or int4"
        return None


TARGET_TYPES: dict[str, type[Target]] = {name: named(row.target) for name, row in FORMATS.items()}


def _by_format(value: Any, handler: ValidatorFunctionWrapHandler) -> Any:
    if isinstance(value, str):
        value = {"format": value}
    if not isinstance(value, dict):
        return handler(value)
    key = next((key for key in value if canonical_key(str(key)) == "format"), None)
    if key is None:
        known = dict.fromkeys(name for kind in TARGET_TYPES.values() for name in kind.model_fields)
        for typed in value:
            if canonical_key(str(typed)) not in known:
                raise problem(f"unknown key; {suggestion(str(typed), known)}", typed)
        raise problem(f"this key is required; one of: {', '.join(TARGET_TYPES)}", "format")
    try:
        format_name = match_word(value[key], tuple(TARGET_TYPES), **SPELLINGS)
    except PydanticCustomError as error:
        raise problem(error.message(), key) from None
    return TARGET_TYPES[format_name].model_validate(value | {key: format_name})


def _keys_by_format(union: dict[str, Any]) -> dict[str, Any]:
    """With `if`, an editor reports a mistake in this format's keys, not that no format fits."""
    cases = [
        {
            "if": {"properties": {"format": words([name], FORMATS[name].spellings)}, "required": ["format"]},
            "then": keys,
        }
        for name, keys in zip(TARGET_TYPES, union["anyOf"], strict=True)
    ]
    formats = words(TARGET_TYPES, SPELLINGS)
    return either(
        {"type": "object", "properties": {"format": formats}, "required": ["format"], "allOf": cases}, formats
    )


AnyTarget = Annotated[
    SerializeAsAny[Target],
    WrapValidator(_by_format, json_schema_input_type=Union[*TARGET_TYPES.values()]),
    Typed(_keys_by_format),
]


_NOT_IN_NAMES = {"format", "gates", "skip_repairs", "overrides", "correct_bias", "correct_rounding"}


def name_targets(targets: list[Target]) -> None:
    """A target is called by its format, and where that is shared, by the options that set it apart."""
    formats = Counter(target.format for target in targets if not target.name)
    given = {target.name.lower() for target in targets}
    taken = {REJECTED_FOLDER, MANIFEST_FILE}
    for index, target in enumerate(targets):
        if not target.name:
            options = target.model_dump(exclude_defaults=True, exclude=_NOT_IN_NAMES)
            shared = formats[target.format] > 1 or target.format in given
            target.name = "-".join([target.format, *(map(str, options.values()) if shared else ())])
        if target.name.lower() in taken:
            raise problem(
                f"the name {target.name!r} is taken; give this target another `name`", "targets", index
            )
        taken.add(target.name.lower())
