"""Requests that outlast a restart of the server, and fail with the project's own errors."""

import re
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Self, TypeVar
from urllib.parse import quote

import httpx
from pydantic import BaseModel, ValidationError

from packhouse import owner_token
from packhouse.client.settings import ClientSettings
from packhouse_shared.errors import InputError, MachineError
from packhouse_shared.rest import Page, Problem

Result = TypeVar("Result")
Model = TypeVar("Model", bound=BaseModel)

TIMEOUT = httpx.Timeout(60, connect=5)
_PASSING = (429, 502, 503, 504)
_LONGEST_PAUSE = 2.0
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


class RequestError(InputError):
    """The server refused the request."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class Interrupted(Exception):
    """A failure that may pass."""


def address(*parts: str) -> str:
    """A path of the API, from names and ids as a user typed them."""
    for part in parts:
        if part in ("", ".", ".."):
            raise InputError(f"{part!r} is neither a name nor an id")
    return "/v1/" + "/".join(quote(part, safe="", errors="replace") for part in parts)


def _parse_url(text: str) -> httpx.URL:
    try:
        url = httpx.URL(text if "://" in text else f"http://{text}")
        if "://" not in text and url.host not in _LOOPBACK and ":" not in text:
            # A bare name would otherwise get the token in the clear, on port 80.
            url = url.copy_with(scheme="https")
        if url.scheme in ("http", "https") and url.host and (url.port or 0) < 2**16:
            return url.copy_with(path=url.path.rstrip("/").removesuffix("/v1"))
    except httpx.InvalidURL:
        pass
    raise InputError(f"{text!r} is not a server's address; write it like http://HOST:PORT")


def connect(url: httpx.URL, **options: Any) -> httpx.Client:
    # Loading certificates takes longer than the rest of a command, and plain HTTP uses none.
    return httpx.Client(
        verify=url.scheme == "https", trust_env=url.host not in _LOOPBACK, timeout=TIMEOUT, **options
    )


class Session:
    """What is left out comes from PACKHOUSE_SERVER, PACKHOUSE_TOKEN and PACKHOUSE_RECONNECT_SECONDS."""

    def __init__(
        self,
        server: str | None = None,
        token: str | None = None,
        *,
        reconnect_seconds: float | None = None,
        notify: Callable[[str], None] = lambda _: None,
    ) -> None:
        settings = ClientSettings()
        url = _parse_url((server or settings.server).strip())
        token = (token or (settings.token.get_secret_value() if settings.token else "")).strip()
        if not (token.isascii() and token.isprintable()):
            raise InputError("the token holds characters that no token has")
        self.url = str(url.copy_with(userinfo=b"")).rstrip("/")
        if not token and (own := owner_token.find(url.host, url.port or 80)):
            url, token = url.copy_with(host=own[0]), own[1]
        self._http = connect(url, base_url=url, headers={"Authorization": f"Bearer {token}"} if token else {})
        self._patience = settings.reconnect_seconds if reconnect_seconds is None else reconnect_seconds
        self._notify = notify
        self._answered = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._http.close()

    def request(self, method: str, path: str, **options: Any) -> httpx.Response:
        """Takes httpx's options. It may be sent more than once, so it must be safe to repeat."""
        return self.persist(lambda: self._check(self._http.request(method, path, **options)))

    def call(self, reply: type[Model], method: str, path: str, **options: Any) -> Model:
        try:
            return reply.model_validate_json(self.request(method, path, **options).content)
        except ValidationError:
            raise MachineError(f"{self.url} does not answer as this release of packhouse does") from None

    def create(self, reply: type[Model], path: str, body: BaseModel | dict[str, Any]) -> Model:
        """Makes one thing, however often the request is repeated."""
        data = body.model_dump(mode="json", exclude_none=True) if isinstance(body, BaseModel) else body
        return self.call(reply, "POST", path, json=data, headers={"Idempotency-Key": secrets.token_hex(16)})

    def pages(self, page: type[Page[Result]], path: str, **query: Any) -> Iterator[Result]:
        """Every item. What is None is left out of the query."""
        query = {key: value for key, value in query.items() if value is not None}
        while True:
            found = self.call(page, "GET", path, params=query)
            yield from found.items
            if found.next_cursor is None:
                return
            query["cursor"] = found.next_cursor

    @contextmanager
    def stream(self, method: str, path: str, **options: Any) -> Iterator[httpx.Response]:
        """One try, for use inside `persist`."""
        with self._http.stream(method, path, **options) as response:
            yield self._check(response)

    def persist(self, attempt: Callable[[], Result]) -> Result:
        """A server that never answered is most likely a wrong address, so only one that has is waited for."""
        deadline, pause = None, 0.1
        while True:
            try:
                return attempt()
            except (httpx.RequestError, Interrupted) as error:
                reason = re.sub(r"\[Errno -?\d+\] ", "", str(error)) or type(error).__name__
            if not self._answered:
                raise MachineError(f"can't reach {self.url}: {reason}; is `packhouse serve` running there?")
            if deadline is None:
                deadline = time.monotonic() + self._patience
                self._notify(f"waiting for {self.url}: {reason}")
            if time.monotonic() >= deadline:
                raise MachineError(f"gave up on {self.url} after {self._patience:g} s: {reason}")
            time.sleep(pause)
            pause = min(_LONGEST_PAUSE, pause * 2)

    def _check(self, response: httpx.Response) -> httpx.Response:
        self._answered = True
        if response.is_success:
            return response
        status = response.status_code
        try:
            detail = Problem.model_validate_json(response.read()).detail
        except ValidationError:
            detail = f"{self.url} answered {status} {response.reason_phrase}"
        if status in _PASSING:
            raise Interrupted(detail)
        if not response.is_client_error:
            raise MachineError(detail)
        if status == 401:
            detail = f"{self.url} needs a valid token; set PACKHOUSE_TOKEN"
        raise RequestError(detail, status)
