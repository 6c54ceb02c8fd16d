"""Typer's help gives a flag the type `<bool>`, as if it took a value."""

from typing import Any

import typer
from typer.core import TyperGroup, TyperOption


class BareFlags(TyperGroup):
    def main(self, *arguments: Any, **options: Any) -> Any:
        commands: list[Any] = [self]
        for command in commands:
            commands += getattr(command, "commands", {}).values()
            for parameter in command.get_params(typer.Context(command)):
                if isinstance(parameter, TyperOption) and parameter.is_flag:
                    parameter.metavar = ""
        return super().main(*arguments, **options)
