"""One POST, with no proxy and no redirect, within a time limit that a dripping receiver can't stretch."""

import http.client
import socket
import ssl
import threading
import time
from contextlib import closing, suppress
from functools import cache
from urllib.parse import urlsplit

from packhouse.webhooks.guard import Guard


@cache
def _tls() -> ssl.SSLContext:
    return ssl.create_default_context()


def post(guard: Guard, url: str, body: bytes, headers: dict[str, str], seconds: float) -> int:
    """Gives the status. The answer's body is never read, so a webhook can't be used to read a page."""
    parts, deadline = urlsplit(url), time.monotonic() + seconds
    host, secure = parts.hostname or "", parts.scheme == "https"
    port = parts.port or (443 if secure else 80)
    with guard.connect(host, port, seconds) as plain, plain.dup() as handle:

        def cut() -> None:
            with suppress(OSError):
                handle.shutdown(socket.SHUT_RDWR)

        timer = threading.Timer(deadline - time.monotonic(), cut)
        timer.daemon = True
        timer.start()
        try:
            plain.settimeout(seconds)
            with closing(http.client.HTTPConnection(host, port)) as connection:
                connection.sock = _tls().wrap_socket(plain, server_hostname=host) if secure else plain
                target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
                connection.request(
                    "POST", target, body, {"Host": parts.netloc, "Connection": "close"} | headers
                )
                with connection.getresponse() as response:
                    return response.status
        except (OSError, http.client.HTTPException):
            if time.monotonic() >= deadline:
                raise TimeoutError(f"no answer within {seconds:g} s") from None
            raise
        finally:
            timer.cancel()
