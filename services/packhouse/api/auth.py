"""Route parameters that give the caller, once their token is found to have a scope."""

from typing import Annotated

from fastapi import Depends, HTTPException, Request, Security
from fastapi.concurrency import run_in_threadpool
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer, SecurityScopes

from packhouse.api.gate import Gate
from packhouse_shared.records.access import Caller, Scope

_BEARER = HTTPBearer(auto_error=False, scheme_name="token", description="Made with `packhouse token create`.")


def require(caller: Caller, scope: Scope, purpose: str = "this") -> None:
    if scope in caller.withheld:
        raise HTTPException(
            403,
            f"{purpose} needs a token, as this server has no sandbox. "
            "Run `packhouse submit` as the user who started it: that sends their token",
        )
    if not caller.may(scope):
        raise HTTPException(403, f"{purpose} needs a token with the {scope} scope")


async def _caller(
    request: Request,
    needed: SecurityScopes,
    bearer: Annotated[HTTPAuthorizationCredentials | None, Depends(_BEARER)],
) -> Caller:
    gate: Gate = request.app.state.service.gate
    secret = bearer.credentials if bearer else None
    caller = gate.admit_known(secret) or await run_in_threadpool(gate.admit, request, secret)
    for scope in needed.scopes:
        require(caller, Scope(scope))
    return caller


Reader = Annotated[Caller, Security(_caller, scopes=[Scope.READ])]
Builder = Annotated[Caller, Security(_caller, scopes=[Scope.BUILD])]
Runner = Annotated[Caller, Security(_caller, scopes=[Scope.RUNNER])]
Releaser = Annotated[Caller, Security(_caller, scopes=[Scope.RELEASE])]
Installed = Annotated[Caller, Security(_caller, scopes=[Scope.DELIVER])]
Admin = Annotated[Caller, Security(_caller, scopes=[Scope.ADMIN])]
