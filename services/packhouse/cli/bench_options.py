"""The options that `bench`, `benchmarks` and `runner` share."""

import re
from typing import TYPE_CHECKING, Annotated, Any

import typer

from packhouse_shared.errors import InputError

if TYPE_CHECKING:
    from packhouse_shared.config.benchmarks import BenchmarkConfig

Top = Annotated[int, typer.Option(min=1, help="How many rows each table shows.")]
Patience = Annotated[
    float,
    typer.Option(min=0, help="Seconds to wait while no runner can do the work.", rich_help_panel="Runners"),
]

_FLAGS = {"operators": "operator", "models": "model", "only_dtypes": "only_dtype", "targets": "target"}


def device_name(typed: str, *also: str) -> str:
    if not re.fullmatch(r"cpu|mps|cuda(:\d{1,2})?", name := typed.strip().lower()) and name not in also:
        raise InputError(
            f"--device: unknown device {typed!r}; expected {', '.join(('cpu, cuda, cuda:N, mps', *also))}"
        )
    return name


def read_options(typed: dict[str, Any]) -> "BenchmarkConfig":
    """Flags are read as a config's keys are."""
    from pydantic import ValidationError

    from packhouse_shared.config.benchmarks import BenchmarkConfig

    try:
        return BenchmarkConfig.model_validate(typed)
    except ValidationError as error:
        first = error.errors()[0]
        key = str((*first["loc"], *first.get("ctx", {}).get("below", ()))[0])
        message = re.sub(r"with `of: (\w+)`", r"when timing \1", first["msg"])
        raise InputError(f"--{_FLAGS.get(key, key).replace('_', '-')}: {message}") from None
