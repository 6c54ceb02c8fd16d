"""What every page shares: its headers, the refusal of other sites' forms, and errors as pages."""

import re
from collections.abc import Callable, Coroutine, Mapping
from http import HTTPStatus
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

from fastapi import APIRouter, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, RedirectResponse
from fastapi.routing import APIRoute
from starlette.exceptions import HTTPException

from packhouse.web.pages.assets import VERSION
from packhouse.web.rendering import render
from packhouse_shared.errors import InputError, PackhouseError, RefusedError
from packhouse_shared.logs import log
from packhouse_shared.store import DamagedError

PAGE_SIZE = 50
SUBMIT_FORM = "/builds/new"

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; "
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


async def _to_sign_in(request: Request) -> Response:
    """Signing in leads back to the page that the visitor was on, and never repeats an action."""
    wanted = request.scope["raw_path"].decode() + "?" * bool(request.url.query) + request.url.query
    if request.method != "GET" and request.url.path == SUBMIT_FORM:
        typed = dict(parse_qsl((await request.body()).decode(errors="replace")))
        return sign_in_page(request, 403, wanted, typed, "Your token no longer works. Your config is kept.")
    if request.method != "GET":
        came_from = urlsplit(request.headers.get("referer", ""))
        wanted = came_from._replace(scheme="", netloc="").geturl()
    # A download would leave the browser on the sign-in page.
    wanted = re.sub(r"^(/builds/\w+)/files/.*", r"\1", wanted)
    return redirect(f"/sign-in?{urlencode({'next': wanted})}")


def sign_in_page(
    request: Request, status: int, wanted: str, typed: Mapping[str, str], error: str | None
) -> Response:
    kept = {name: typed[name] for name in ("config", "priority") if name in typed}
    return page(request, "sign_in.html", status, next=wanted, kept=kept, error=error)


def error_page(
    request: Request, status: int, detail: str, headers: Mapping[str, str] | None = None
) -> Response:
    path = request.url.path.rstrip("/")
    if status == HTTPStatus.NOT_FOUND and path != request.url.path and is_local_address(path):
        return redirect(str(request.url.replace(scheme="", netloc="", path=path)))
    title = HTTPStatus(status).phrase
    response = page(request, "error.html", status, title=title, detail="" if detail == title else detail)
    response.headers.update({**(headers or {}), **_HEADERS})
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
                if error.status_code == HTTPStatus.UNAUTHORIZED:
                    response = await _to_sign_in(request)
                else:
                    response = error_page(request, error.status_code, error.detail, error.headers)
            except RequestValidationError as error:
                fault = error.errors()[0]
                response = error_page(request, 422, f"{fault['loc'][-1]}: {fault['msg']}")
            except (InputError, RefusedError) as error:
                response = error_page(request, 422, str(error))
            except DamagedError as error:
                log.warning("request failed", path=request.url.path, error=error.message)
                detail = f"Nothing was sent, as {error.message}. Building the model again stores a new copy."
                response = error_page(request, 500, detail)
            except PackhouseError as error:
                log.warning("request failed", path=request.url.path, error=error.message)
                # What follows the colon can name hosts and users.
                response = error_page(request, 503, error.message.partition(": ")[0])
            response.headers.update(_HEADERS)
            return response

        return framed


def page_router() -> APIRouter:
    return APIRouter(route_class=_PageRoute)
