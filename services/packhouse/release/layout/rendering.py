"""The files under `sources/`: those that go into an app as they are, and templates."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jinja2 import Environment


class Language:
    def __init__(self, folder: str, quoted: Callable[[str], str]) -> None:
        self._folder, self._quoted = Path(__file__).with_name("sources") / folder, quoted

    def source(self, file: str) -> str:
        return (self._folder / file).read_text(encoding="utf-8")

    def render(self, file: str, **values: Any) -> str:
        """A template writes whatever a user may have named through the filter `literal`."""
        return self._templates.get_template(f"{file}.jinja").render(values)

    def _literal(self, value: bool | int | str) -> str:
        return self._quoted(value) if isinstance(value, str) else str(value).lower()

    @cached_property
    def _templates(self) -> "Environment":
        from jinja2 import Environment, FileSystemLoader, StrictUndefined

        environment = Environment(
            loader=FileSystemLoader(self._folder),
            undefined=StrictUndefined,
            trim_blocks=True,
            keep_trailing_newline=True,
        )
        environment.filters["literal"] = self._literal
        return environment
