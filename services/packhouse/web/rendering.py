"""Fills the templates. They escape every value, and none marks a user's text as safe."""

from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from packhouse.web.formatting import FILTERS, NOTHING


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent / "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters |= FILTERS
    environment.globals["nothing"] = NOTHING
    return environment


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(values)
