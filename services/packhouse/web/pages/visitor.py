"""Route parameters for who is looking, and for what their form holds."""

from typing import Annotated
from urllib.parse import parse_qsl, unquote

from fastapi import Depends, HTTPException, Query, Request

from packhouse.api.auth import require
from packhouse.api.service import TheService
from packhouse_shared.records.access import Caller, Scope
from packhouse_shared.records.builds import ID_PATTERN

# It holds the token itself, so revoking that signs out everywhere. The REST API never reads it.
COOKIE = "packhouse_token"
_MOST_FIELDS = 20


def _visitor(request: Request, service: TheService) -> Caller:
    caller = service.gate.admit(request, unquote(request.cookies.get(COOKIE, "")) or None)
    request.state.caller, request.state.signed_in = caller, not service.gate.is_open()
    require(caller, Scope.READ, "reading these pages")
    return caller


async def _form(request: Request) -> dict[str, str]:
    try:
        fields = dict(
            parse_qsl((await request.body()).decode(), errors="strict", max_num_fields=_MOST_FIELDS)
        )
    except ValueError:
        raise HTTPException(400, f"a form must be in UTF-8, with at most {_MOST_FIELDS} fields") from None
    if any("\x00" in value for value in fields.values()):
        raise HTTPException(400, "the form holds a NUL")
    return fields


Visitor = Annotated[Caller, Depends(_visitor)]
Form = Annotated[dict[str, str], Depends(_form)]
OptionalId = Annotated[str | None, Query(pattern=ID_PATTERN)]
