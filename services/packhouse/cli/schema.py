"""`packhouse schema`: a JSON Schema for editors."""

from typing import Annotated

import typer

from packhouse.schemas import Kind, schema_text


def schema(kind: Annotated[Kind, typer.Argument(help="The kind of file.")] = "config") -> None:
    """Print the JSON Schema of a model config or a release file, for editors."""
    print(schema_text(kind), end="")
