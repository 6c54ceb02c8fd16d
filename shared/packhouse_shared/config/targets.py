"""The `targets` and `gates` keys."""

import re
from collections import Counter
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, SerializeAsAny, ValidatorFunctionWrapHandler, WrapValidator
from pydantic_core import PydanticCustomError

from packhouse_shared.config.schema import Name, OneOrMore, Section, Share, Size, match_word, problem, spelled
from packhouse_shared.documents import canonical_key, suggestion
from packhouse_shared.repair_names import REPAIRS

DEFAULT_MIN_PSNR_DB = 30.0
DEFAULT_MIN_INTEGER_AGREEMENT = 0.99
DEFAULT_MIN_TOP1_AGREEMENT = 0.95

# The folder and the file that a build writes beside its targets' folders.
REJECTED_FOLDER = "rejected"
MANIFEST_FILE = "manifest.json"

Decibels = Annotated[float, Field(ge=0), BeforeValidator(lambda value: re.sub(r"(?i)\s*db$", "", str(value)))]


class Gates(Section):
    min_psnr_db: Decibels | None = None
    max_size: Size | None = None
    min_top1_agreement: Share | None = None
    min_integer_agreement: Share | None = None

    def over(self, defaults: "Gates") -> "Gates":
        return defaults.model_copy(update=self.model_dump(exclude_none=True))


RepairName = Annotated[str, BeforeValidator(lambda value: match_word(value, (*REPAIRS, "all")))]
Compression = Literal["none", "int8"]


class Target(Section):
    format: str
    name: Name = ""
    compression: Annotated[Compression, spelled(Compression)] = "none"
    gates: Gates = Field(default_factory=Gates)
    skip_repairs: OneOrMore[RepairName] = []


MinOs = Literal["ios15", "ios16", "ios17", "ios18", "ios26"]
TypedMinOs = Annotated[
    MinOs,
    spelled(MinOs, macos12="ios15", macos13="ios16", macos14="ios17", macos15="ios18", macos26="ios26"),
    BeforeValidator(lambda value: re.sub(r"^(?=\d)", "ios", str(value).removesuffix(".0"))),
]
Precision = Literal["fp16", "fp32"]


class CoreMLTarget(Target):
    # By default ios17, or ios18 for a model with state or several methods.
    min_os: TypedMinOs | None = None
    precision: Annotated[Precision, spelled(Precision, float16="fp16", float32="fp32")] = "fp16"


Backend = Literal["xnnpack", "portable", "coreml"]


class ExecuTorchTarget(Target):
    backend: Annotated[Backend, spelled(Backend)] = "xnnpack"
    # For the Core ML backend only.
    min_os: TypedMinOs | None = None


class LiteTarget(Target):
    # 4 to 7 are for older runtimes, and 9 is a FlatBuffer.
    bytecode_version: Annotated[int, Field(ge=4, le=9)] = 8


TARGET_TYPES: dict[str, type[Target]] = {
    "coreml": CoreMLTarget,
    "executorch": ExecuTorchTarget,
    "lite": LiteTarget,
}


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
        format_name = match_word(value[key], tuple(TARGET_TYPES))
    except PydanticCustomError as error:
        raise problem(error.message(), key) from None
    return TARGET_TYPES[format_name].model_validate(value | {key: format_name})


AnyTarget = Annotated[SerializeAsAny[Target], WrapValidator(_by_format)]


def name_targets(targets: list[Target]) -> None:
    """A target is called by its format, and where that is shared, by the options that set it apart."""
    formats = Counter(target.format for target in targets if not target.name)
    given = {target.name.lower() for target in targets}
    taken = {REJECTED_FOLDER, MANIFEST_FILE}
    for index, target in enumerate(targets):
        if not target.name:
            options = target.model_dump(exclude_defaults=True, exclude={"format", "gates", "skip_repairs"})
            shared = formats[target.format] > 1 or target.format in given
            target.name = "-".join([target.format, *(map(str, options.values()) if shared else ())])
        if target.name.lower() in taken:
            raise problem(
                f"the name {target.name!r} is taken; give this target another `name`", "targets", index
            )
        taken.add(target.name.lower())
