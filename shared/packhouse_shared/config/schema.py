"""Parts for schemas of files that people type: forgiving spelling, and errors with a place."""

import difflib
import re
import unicodedata
from collections.abc import Iterator
from typing import Annotated, Any, Self, TypeVar, get_args

from annotated_types import GroupedMetadata
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ModelWrapValidatorHandler,
    ValidationError,
    model_validator,
)
from pydantic_core import ErrorDetails, InitErrorDetails, PydanticCustomError

from packhouse_shared.config.editors import SCHEMA_KEY, Typed, either, only, text, words
from packhouse_shared.documents import Document, Location, canonical_key, suggestion
from packhouse_shared.errors import InputError
from packhouse_shared.units import SIZE_PATTERN, parse_size

_MOST_ERRORS_SHOWN = 10


def problem(message: str, *below: str | int) -> PydanticCustomError:
    """A validation error, placed at the key path `below` the value being validated."""
    return PydanticCustomError("packhouse", "{message}", {"message": message, "below": below})


class Section(BaseModel):
    """A mapping whose keys may be in any case. An empty value means the default, unless `needs_value`."""

    model_config = ConfigDict(
        extra="forbid", coerce_numbers_to_str=True, allow_inf_nan=False, defer_build=True
    )

    @model_validator(mode="wrap")
    @classmethod
    def _known_keys(cls, data: Any, handler: ModelWrapValidatorHandler[Self]) -> Self:
        """Reports unknown keys together with the mistakes under the known ones."""
        if not isinstance(data, dict):
            return handler(data)
        entries: dict[str, Any] = {}
        faults: list[InitErrorDetails] = []
        meant: set[Location] = set()
        for typed, value in data.items():
            key = canonical_key(str(typed))
            if key not in cls.model_fields:
                meant |= {(name,) for name in difflib.get_close_matches(key, cls.model_fields, n=1)}
                fault = problem(f"unknown key; {suggestion(key, cls.model_fields)}", typed)
                faults.append({"type": fault, "input": value})
            elif key in entries:
                faults.append({"type": problem(f"the key {key!r} appears twice", typed), "input": value})
            else:
                entries[key] = value
        given = {key: value for key, value in entries.items() if value is not None}
        if not faults:
            return handler(given)
        try:
            handler(given)
        except ValidationError as error:
            faults += (
                {"type": problem(_message(each), *_location(each)), "input": each["input"]}
                for each in error.errors()
                if not (each["type"] == "missing" and each["loc"] in meant)
            )
        raise ValidationError.from_exception_data(cls.__name__, faults)

    @classmethod
    def needs_value(cls, keys: list[str]) -> bool:
        """Whether an empty value at this place of the file, as from an unset variable, turns a check off."""
        return False


def _empty_values(data: Any, location: Location = ()) -> Iterator[Location]:
    if isinstance(data, dict | list):
        for key, value in data.items() if isinstance(data, dict) else enumerate(data):
            yield from _empty_values(value, (*location, key))
    elif data is None or not str(data).strip():
        yield location


def _squashed(word: str) -> str:
    return re.sub(r"[\s_-]", "", word.lower())


def match_word(value: Any, words: tuple[str, ...], **aliases: str) -> str:
    """The one of `words` that `value` spells, whatever its case and separators."""
    known = {_squashed(word): word for word in words} | aliases
    typed = _squashed(str(value).lower().removeprefix("torch."))
    if typed not in known:
        raise problem(f"unknown value {value!r}; {suggestion(typed, words)}")
    return known[typed]


class _Spelled(GroupedMetadata):
    def __init__(self, known: tuple[str, ...], aliases: dict[str, str]) -> None:
        self._known, self._aliases = known, aliases

    def __iter__(self) -> Iterator[object]:
        yield BeforeValidator(lambda value: match_word(value, self._known, **self._aliases))
        yield only(words(self._known, self._aliases, prefix=r"(torch\.)?"))


def spelled(literal: Any, **aliases: str) -> GroupedMetadata:
    return _Spelled(get_args(literal), aliases)


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


_SIZE_ADVICE = "like 70 MB, 1.5 GiB or 500000"


def _bytes(value: Any) -> int:
    if (size := parse_size(str(value))) is None:
        raise problem(f"{value!r} is not a size; write it {_SIZE_ADVICE}")
    return size


_NAME = r"\w(\w|[ .+-]){0,99}(?<![ .])"
_NAME_ADVICE = "up to 100 letters, digits, spaces and . _ + -"


def _safe_name(value: Any) -> Any:
    # macOS writes an accented letter as two characters.
    value = unicodedata.normalize("NFC", value) if isinstance(value, str) else value
    if isinstance(value, str) and not re.fullmatch(_NAME, value):
        raise problem(f"{value!r} can't name a file; use {_NAME_ADVICE}")
    return value


Item = TypeVar("Item")
OneOrMore = Annotated[list[Item], BeforeValidator(_listed), Typed(lambda many: either(many, many["items"]))]
Size = Annotated[
    int,
    Field(gt=0),
    BeforeValidator(_bytes),
    only(text(SIZE_PATTERN, f"Write it {_SIZE_ADVICE}.") | {"type": ["string", "number"], "minimum": 1}),
]
# An editor's patterns have no class for the letters of every script, so all but ASCII is let through.
_TYPED_NAME = text(_NAME.replace(r"\w", r"(\w|[^ -~])"), f"Use {_NAME_ADVICE}")
Name = Annotated[str, BeforeValidator(_safe_name), Typed(lambda usual: _TYPED_NAME | usual)]

# Windows editors write backslashes.
FilePath = Annotated[
    str, BeforeValidator(lambda path: path.replace("\\", "/") if isinstance(path, str) else path)
]

Schema = TypeVar("Schema", bound=BaseModel)


def validate(document: Document, schema: type[Schema]) -> Schema:
    if document.data is None:
        raise InputError(f"{document.name}: the file is empty")
    data = document.data
    if isinstance(data, dict):
        data = {key: value for key, value in data.items() if key != SCHEMA_KEY}
    for location in _empty_values(data):
        keys = [canonical_key(part) for part in location if isinstance(part, str)]
        if keys and issubclass(schema, Section) and schema.needs_value(keys):
            raise document.error(location, "this is empty; give it a value, or remove the key")
    try:
        return schema.model_validate(data)
    except ValidationError as error:
        details = sorted(error.errors(), key=lambda each: document.line(_location(each)) or 0)[
            :_MOST_ERRORS_SHOWN
        ]
        lines = (f"{document.place(_location(detail))}: {_message(detail)}" for detail in details)
        raise InputError("\n".join(dict.fromkeys(lines))) from None


def _location(detail: ErrorDetails) -> Location:
    return (*detail["loc"], *detail.get("ctx", {}).get("below", ()))


def _message(detail: ErrorDetails) -> str:
    if detail["type"] == "packhouse":
        return detail["msg"]
    if detail["type"] == "missing":
        return "this key is required"
    if detail["type"] in ("model_type", "dict_type"):
        expected = "expected keys and values"
    else:
        expected = detail["msg"].replace("Input should be", "expected").split(", unable")[0]
    found = detail["input"]
    return expected + (f", not {found[:60]!r}" if isinstance(found, str) else "")
