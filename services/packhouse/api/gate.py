"""Decides who a request comes from, and whether they ask too often."""

import hmac
import math
import threading
import time
from collections import OrderedDict
from dataclasses import replace
from ipaddress import ip_address
from urllib.parse import urlsplit

from fastapi import HTTPException, Request
from sqlalchemy import Connection

from packhouse_shared.records import access
from packhouse_shared.records.access import DEFAULT_PROJECT, Caller, Scope
from packhouse_shared.records.database import Database
from packhouse_shared.settings.service import ServiceSettings

_OPERATOR = Caller("operator", DEFAULT_PROJECT, frozenset({Scope.ADMIN}))
_OTHER_USER = replace(_OPERATOR, withheld=frozenset({Scope.RUN_CODE}))
_BURST_SECONDS = 5
_MAX_BUCKETS = 10_000


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ip_address(host or "").is_loopback
    except ValueError:
        return False


class Gate:
    def __init__(self, settings: ServiceSettings, database: Database) -> None:
        self._settings, self._database = settings, database
        self._owner_hash: str | None = None
        self._operator_hash = settings.token and access.hash_token(settings.token.get_secret_value())
        self._locked = False
        self._known: dict[str, tuple[Caller, float]] = {}
        self._rate = _Rate(settings.requests_per_second)

    def is_open(self) -> bool:
        """An embedded server needs no token until the first one is made."""
        if not self._locked:
            with self._database.read() as connection:
                self._locked = not access.is_open(connection, self._settings)
        return not self._locked

    def keep_code_for(self, owner_token: str) -> None:
        """While the server is open, nobody else may submit a source that can run code."""
        self._owner_hash = access.hash_token(owner_token)

    def still_admits(self, connection: Connection, caller: Caller) -> bool:
        """For an answer that goes on long after its request was admitted."""
        if caller.id == _OPERATOR.id:
            return bool(self._operator_hash) or access.is_open(connection, self._settings)
        return access.is_live(connection, caller.id)

    def admit_known(self, secret: str | None) -> Caller | None:
        """Admits a token that was found good a moment ago. Never waits."""
        caller, until = self._known.get(access.hash_token(secret or ""), (None, 0.0))
        if caller is None or time.monotonic() > until:
            return None
        self._rate.spend(caller.id)
        return caller

    def admit(self, request: Request, secret: str | None) -> Caller:
        """May wait for the database."""
        if self.is_open():
            _require_local(request)
            # On one's own machine there is nobody to be fair to, unless a rate was asked for.
            if "requests_per_second" in self._settings.model_fields_set:
                self._rate.spend(_OPERATOR.id)
            if self._owner_hash and not hmac.compare_digest(
                access.hash_token(secret or ""), self._owner_hash
            ):
                return _OTHER_USER
            return _OPERATOR
        caller = self._find(access.hash_token(secret)) if secret else None
        if caller is None:
            self.throttle(request)
            reason = "the token is unknown, expired or revoked" if secret else "a bearer token is needed"
            raise HTTPException(401, reason, {"WWW-Authenticate": "Bearer"})
        self._rate.spend(caller.id)
        return caller

    def throttle(self, request: Request) -> None:
        """For a request that has no good token."""
        self._rate.spend(f"from {request.client and request.client.host}")

    def _find(self, token_hash: str) -> Caller | None:
        until = time.monotonic() + access.REMEMBERED_SECONDS
        caller: Caller | None = _OPERATOR
        if not (self._operator_hash and hmac.compare_digest(token_hash, self._operator_hash)):
            with self._database.read() as connection:
                caller = access.find_caller(connection, token_hash)
        if caller:
            self._known[token_hash] = (caller, until)
        return caller


def _require_local(request: Request) -> None:
    """A web page can make a browser call loopback, under its own site's name or from its own origin."""
    host = request.headers.get("host", "")
    try:
        local = is_loopback(urlsplit(f"//{host}").hostname)
    except ValueError:
        local = False
    if not local or not is_loopback(request.client and request.client.host):
        raise HTTPException(403, "without a token, this server answers only its own machine, as localhost")
    site = request.headers.get("sec-fetch-site", "none")
    followed_link = request.method == "GET" and request.headers.get("sec-fetch-dest") == "document"
    origin = request.headers.get("origin", f"http://{host}")
    if origin != f"http://{host}" or (site not in ("none", "same-origin") and not followed_link):
        raise HTTPException(403, "without a token, this server refuses requests from other sites")


class _Rate:
    """A token bucket for each caller."""

    def __init__(self, per_second: int) -> None:
        self._per_second = per_second
        self._buckets: OrderedDict[str, tuple[float, float]] = OrderedDict()
        self._lock = threading.Lock()

    def spend(self, who: str) -> None:
        burst = self._per_second * _BURST_SECONDS
        with self._lock:
            now = time.monotonic()
            left, then = self._buckets.pop(who, (burst, now))
            left = min(burst, left + (now - then) * self._per_second)
            self._buckets[who] = (left - 1 if left >= 1 else left, now)
            if len(self._buckets) > _MAX_BUCKETS:
                self._buckets.popitem(last=False)
        if left < 1:
            wait = math.ceil((1 - left) / self._per_second)
            raise HTTPException(
                429, f"over the limit of {self._per_second} requests a second", {"Retry-After": str(wait)}
            )
