"""Signing in with a token, and out again."""

from http import HTTPStatus
from urllib.parse import quote

from fastapi import HTTPException, Request, Response

from packhouse.api.auth import require
from packhouse.api.service import TheService
from packhouse.web.pages.frame import SUBMIT_FORM, is_local_address, page_router, redirect, sign_in_page
from packhouse.web.pages.visitor import COOKIE, Form
from packhouse_shared.records.access import Scope

router = page_router()

_SESSION_SECONDS = 14 * 24 * 3600


@router.get("/sign-in")
def sign_in_form(request: Request, service: TheService, next: str = "") -> Response:
    if service.gate.is_open():
        return redirect("/builds")
    return sign_in_page(request, 200, next, {}, None)


@router.post("/sign-in")
def sign_in(request: Request, form: Form, service: TheService) -> Response:
    secret, wanted = form.get("token", "").strip(), form.get("next", "")
    try:
        require(service.gate.admit(request, secret), Scope.READ, "signing in")
    except HTTPException as error:
        status = 403 if error.status_code == 401 else error.status_code
        return sign_in_page(request, status, wanted, form, error.detail)
    response = redirect(wanted if is_local_address(wanted) else "/builds")
    if "config" in form and is_local_address(wanted) and wanted.partition("?")[0] == SUBMIT_FORM:
        # The browser then posts these fields there, and the form shows them.
        response.status_code = HTTPStatus.TEMPORARY_REDIRECT
    # Behind a TLS proxy, only the browser knows the scheme.
    secure = request.headers.get("origin", "").startswith("https:")
    response.set_cookie(COOKIE, quote(secret, safe=""), _SESSION_SECONDS, secure=secure, httponly=True)
    return response


@router.post("/sign-out")
def sign_out() -> Response:
    response = redirect("/sign-in")
    response.delete_cookie(COOKIE, httponly=True)
    return response
