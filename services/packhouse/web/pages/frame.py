"""What every page shares: its headers, the refusal of other sites' forms, and errors as pages."""

from collections.abc import Callable, Coroutine, Mapping
from http import HTTPStatus
from typing import Any
from urllib.parse import urlencode, urlsplit

from fastapi import APIRouter, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, RedirectResponse
from fastapi.routing import APIRoute
from starlette.exceptions import HTTPException

from packhouse.web.pages.assets import VERSION
from packhouse.web.rendering import render
from packhouse_shared.errors import InputError, PackhouseError, RefusedError
from packhouse_shared.logs import log

PAGE_SIZE = 50

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; frame-ancestors 'none'; base-uri 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def page(request: Request, template: str, status_code: int = 200, /, **values: Any) -> Response:
    def with_query(**changes: str) -> str:
        query = {key: value for key, value in request.query_params.items() if key != "cursor"} | changes
        return "?" + urlencode({key: value for key, value in query.items() if value})

    text = render(
        template,
        assets=VERSION,
        section=request.url.path.split("/")[1],
        visitor=getattr(request.state, "caller", None),
        signed_in=getattr(request.state, "signed_in", False),
        server=str(request.base_url).rstrip("/"),
        with_query=with_query,
        **values,
    )
    return HTMLResponse(text, status_code)


def redirect(address: str) -> Response:
    return RedirectResponse(address, HTTPStatus.SEE_OTHER)


def _require_own_form(request: Request) -> None:
    """Browsers set both headers themselves. They send the first only to HTTPS and to localhost."""
    site, origin = request.headers.get("sec-fetch-site"), request.headers.get("origin", "")
    own_origins = (f"{scheme}://{request.headers.get('host')}" for scheme in ("http", "https"))
    if not (site == "same-origin" if site else origin in own_origins):
        raise HTTPException(403, "this form came from another site")


def is_local_address(address: str) -> bool:
    plain = address.isascii() and address.isprintable() and "\\" not in address
    return plain and address.startswith("/") and not address.startswith("//") and not urlsplit(address).netloc


def _error(request: Request, status: int, detail: str, headers: Mapping[str, str] | None = None) -> Response:
    if status == HTTPStatus.UNAUTHORIZED:
        wanted = request.scope["raw_path"].decode() + "?" * bool(request.url.query) + request.url.query
        return redirect("/sign-in" + (f"?{urlencode({'next': wanted})}" if request.method == "GET" else ""))
    response = page(request, "error.html", status, title=HTTPStatus(status).phrase, detail=detail)
    response.headers.update(headers or {})
    return response


class _PageRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def framed(request: Request) -> Response:
            try:
                if request.method != "GET":
                    _require_own_form(request)
                response = await handle(request)
            except HTTPException as error:
                response = _error(request, error.status_code, error.detail, error.headers)
            except RequestValidationError as error:
                fault = error.errors()[0]
                response = _error(request, 422, f"{fault['loc'][-1]}: {fault['msg']}")
            except (InputError, RefusedError) as error:
                response = _error(request, 422, str(error))
            except PackhouseError as error:
                log.warning("request failed", path=request.url.path, error=error.message)
                # What follows the colon can name hosts and users.
                response = _error(request, 503, error.message.partition(": ")[0])
            response.headers.update(_HEADERS)
            return response

        return framed


def page_router() -> APIRouter:
    return APIRouter(route_class=_PageRoute)
