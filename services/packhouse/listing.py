"""`packhouse ops list`, apart from the command line's framework."""

import json
import sys
from pathlib import Path

from packhouse_shared.errors import PackhouseError
from packhouse_shared.operators.needs import Needs
from packhouse_shared.operators.sources import read_needs


def try_listing(arguments: list[str]) -> bool:
    """False for anything but a plain call that succeeds: the full command then explains it."""
    files = [argument for argument in arguments if argument != "--json"]
    if len(files) != 1 or files[0].startswith("-"):
        return False
    try:
        print_listing(read_needs(Path(files[0])), as_json=files != arguments)
    except (PackhouseError, OSError):
        return False
    return True


def print_listing(models: list[Needs], *, as_json: bool) -> None:
    names = sorted(
        {
            name
            for each in models
            for name in (*each.operators, *(each.listed.operators if each.listed else ()))
        }
    )
    if as_json:
        details = (
            models[0].to_json() if len(models) == 1 else {"packages": [each.to_json() for each in models]}
        )
        print(json.dumps(details | {"operators": names}, indent=2))
    else:
        print("".join(f"{name}\n" for name in names), end="")
        if backends := sorted({name for each in models for name in each.backends}):
            print(f"backends to link: {', '.join(backends)}", file=sys.stderr)
    if any(each.listed and each.listed.include_all_operators for each in models):
        print("this list selects every operator", file=sys.stderr)
