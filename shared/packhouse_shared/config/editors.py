"""JSON Schemas for editors. They describe what people may type, where pydantic's describe what is kept."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, GetJsonSchemaHandler
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import CoreSchema, core_schema

# The key by which a JSON file names its schema.
SCHEMA_KEY = "$schema"
DECIMAL = r"\d+(\.\d+)?"


@dataclass(frozen=True)
class Typed:
    """Goes beside a validator, to say what it takes. Only the schemas for editors heed it."""

    rewrite: Callable[[JsonSchemaValue], JsonSchemaValue]

    def __get_pydantic_json_schema__(self, schema: CoreSchema, handler: GetJsonSchemaHandler) -> Any:
        for_editors = isinstance(getattr(handler, "generate_json_schema", None), _ForEditors)
        return self.rewrite(handler(schema)) if for_editors else handler(schema)


def either(*forms: JsonSchemaValue) -> JsonSchemaValue:
    return {"anyOf": [each for form in forms for each in (form["anyOf"] if [*form] == ["anyOf"] else [form])]}


def also(*forms: JsonSchemaValue) -> Typed:
    return Typed(lambda usual: either(usual, *forms))


def only(form: JsonSchemaValue) -> Typed:
    return Typed(lambda _: form)


def text(pattern: str, advice: str, after_letter: str = "") -> JsonSchemaValue:
    """Text that matches in any case. Letters can't stand in the pattern's character classes."""

    def any_case(letter: re.Match[str]) -> str:
        return letter[0] if letter[0][0] == "\\" else f"[{letter[0]}{letter[0].upper()}]{after_letter}"

    # JSON Schema's patterns take no flags.
    pattern = re.sub(r"\\.|[a-z]", any_case, pattern)
    return {"type": "string", "pattern": f"^({pattern})$", "patternErrorMessage": advice}


def typed_as(pattern: str, value: object) -> re.Match[str] | None:
    """A validator's side of `text`: with one pattern for both, editors take what packhouse does."""
    return re.fullmatch(pattern, " ".join(str(value).split()), re.IGNORECASE | re.ASCII)


def words(offered: Iterable[str], aliases: Iterable[str] = (), prefix: str = "") -> JsonSchemaValue:
    """Editors offer the first, and accept both in any case and with any separators."""
    offered = list(offered)
    spellings = "|".join(re.sub("[_-]", "", word) for word in (*offered, *aliases))
    return either({"enum": offered}, text(f"{prefix}({spellings})", f"Use {', '.join(offered)}.", "[ _-]?"))


class _ForEditors(GenerateJsonSchema):
    """Every scalar is read as its text, so quotes make no difference, and an empty value is the default."""

    def str_schema(self, schema: core_schema.StringSchema) -> JsonSchemaValue:
        return super().str_schema(schema) | {"type": ["string", "number", "boolean"]}

    def int_schema(self, schema: core_schema.IntSchema) -> JsonSchemaValue:
        return either(super().int_schema(schema), text(r"\d+", "Write a whole number."))

    def float_schema(self, schema: core_schema.FloatSchema) -> JsonSchemaValue:
        return either(super().float_schema(schema), text(rf"-?{DECIMAL}(e[+-]?\d+)?", "Write a number."))

    def bool_schema(self, schema: core_schema.BoolSchema) -> JsonSchemaValue:
        return either({"type": "boolean"}, text("true|false|yes|no|on|off", "Write true or false."))

    def tuple_schema(self, schema: core_schema.TupleSchema) -> JsonSchemaValue:
        usual = super().tuple_schema(schema)
        return {("items" if key == "prefixItems" else key): value for key, value in usual.items()}

    def nullable_schema(self, schema: core_schema.NullableSchema) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        shown = {"default": schema["default"]} if schema.get("default") else {}
        return either(self.generate_inner(schema["schema"]), {"type": "null"}) | shown

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def editor_schema(model: type[BaseModel], title: str) -> JsonSchemaValue:
    """In draft 7, which every editor reads."""
    schema = model.model_json_schema(ref_template="#/definitions/{model}", schema_generator=_ForEditors)
    schema["properties"][SCHEMA_KEY] = {"type": "string"}
    schema["definitions"] = schema.pop("$defs")
    return {SCHEMA_KEY: "http://json-schema.org/draft-07/schema#"} | schema | {"title": title}
