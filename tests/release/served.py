"""What the tests that use a server share."""

import queue
import secrets
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from packhouse.client.releases import ReleaseClient
from packhouse.release.rest import ReleaseRequest
from packhouse_shared.records import access
from tests.support.service import quick_config


class Team:
    """A new project on a service."""

    def __init__(self, service, name=""):
        self.service, self.project = service, f"p{secrets.token_hex(4)}"
        with service.database.write() as connection:
            self.token = access.create_token(connection, self.project, ["admin"], name)[1]
        self.client = ReleaseClient(service.url, self.token, reconnect_seconds=180)
        self.http = service.http(self.token)
        self.env = {"PACKHOUSE_TOKEN": self.token, "PACKHOUSE_SERVER": service.url}

    def run(self, *arguments, env=None, **options):
        return self.service.run(*arguments, env=self.env | (env or {}), **options)

    def build(self, name="m", version=1, targets=("lite",), **orders):
        return self.client.wait(
            self.client.submit(quick_config(name, targets, **orders) | {"version": version}).id
        ).id

    def start(self, *build_ids, **keys):
        request = {"app": "notes", "models": [{"build_id": each} for each in build_ids]} | keys
        return self.client.start_release(ReleaseRequest.model_validate(request))

    def release(self, *build_ids, **keys):
        return self.client.wait_for_release(self.start(*build_ids, **keys))


@contextmanager
def loopback(handle, tls=None):
    """A server on a free port, whose address is given. `handle` takes each request's handler."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            handle(self)

        do_POST = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


class Inbox:
    """Receives webhooks. It gives each of `answers` once, and then 200; None is no answer until `hang_up`."""

    def __init__(self):
        self.answers, self.hang_up, self._received = [], threading.Event(), queue.Queue()

    def __call__(self, request):
        body = request.rfile.read(int(request.headers["content-length"]))
        status = self.answers.pop(0) if self.answers else 200
        self._received.put((request.path, dict(request.headers), body))
        if status is None:
            self.hang_up.wait(180)
            return
        request.send_response(status)
        request.send_header("Location", "/elsewhere")
        request.end_headers()

    def take(self):
        return self._received.get(timeout=180)
