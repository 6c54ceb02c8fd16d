"""The base of every group of settings: a wrong value is an InputError that names its variable."""

import re
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict, SettingsError

from packhouse_shared.errors import InputError
from packhouse_shared.units import parse_size

PREFIX = "PACKHOUSE_"


def _bytes(value: Any) -> int:
    if (size := parse_size(str(value))) is None:
        raise ValueError("expected a size such as 500 MB or 8 GiB")
    return size


Size = Annotated[int, BeforeValidator(_bytes), Field(gt=0)]


class Settings(BaseSettings):
    """An empty variable counts as unset. Messages never repeat a value, which may be a secret."""

    model_config = SettingsConfigDict(env_prefix=PREFIX, env_ignore_empty=True, str_strip_whitespace=True)

    def __init__(self, **values: Any) -> None:
        try:
            super().__init__(**values)
        except ValidationError as error:
            lines = []
            for problem in error.errors():
                place = f"{PREFIX}{str(problem['loc'][0]).upper()}: " if problem["loc"] else ""
                lines.append(place + problem["msg"].removeprefix("Value error, "))
            raise InputError("\n".join(lines)) from None
        except SettingsError as error:
            field = re.search(r'field "(\w+)"', str(error))
            raise InputError(f"{PREFIX}{field[1].upper()}: expected JSON" if field else str(error)) from None
