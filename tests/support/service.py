"""Runs the service as its operator would, embedded or as a fleet, and gives tests fixtures for it."""

import json
import secrets
import sys
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import httpx
import pytest

from packhouse.client import Client
from tests.support.cli import packhouse, python_path
from tests.support.servers import Process, Servers, free_port

QUICK_PIPELINE = {
    "PACKHOUSE_PIPELINE": "tests.support.quick_pipeline",
    "PYTHONPATH": python_path(Path(__file__).resolve().parents[2]),
}
MODES = ("embedded", "fleet")


def quick_config(name=None, targets=("coreml",), **orders):
    """`orders` steer the stand-in pipeline. Without a name, no other build is like it."""
    name = name or f"model-{secrets.token_hex(4)}"
    return {
        "name": name,
        "source": {"huggingface": "org/model"},
        "targets": list(targets),
        "metadata": orders,
    }


class Command(Process):
    def __init__(self, arguments, log, env, ready):
        super().__init__([sys.executable, "-m", "packhouse", *arguments], log, env)
        self._ready, self._starts = ready, 0

    def launch(self):
        self._starts += 1
        return super().launch()

    def answers(self):
        return self.output().count(self._ready) >= self._starts

    def entries(self):
        """Its log, every whole line of which must be JSON."""
        return [json.loads(line) for line in self.output().split("\n")[:-1]]


class Service:
    """With `servers` it is a fleet. Other keywords are settings, such as `lease_seconds=3`."""

    def __init__(self, folder, servers=None, *, workers=1, quick=True, **settings):
        self.folder, self.fleet = folder, servers is not None
        self.env = {"PACKHOUSE_DATA_DIR": str(folder / "data"), "PACKHOUSE_CACHE_DIR": str(folder / "cache")}
        # A fuzzer makes webhooks to any address, so none is sent unless a test asks for it.
        self.env["PACKHOUSE_WEBHOOK_SENDERS"] = "0"
        self.env |= (QUICK_PIPELINE if quick else {}) | (servers.new_fleet() if servers else {})
        self.env |= {f"PACKHOUSE_{name.upper()}": str(value) for name, value in settings.items()}
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        self.api = Command(["serve", "--port", port], folder / "api.log", self.env, '"listening"')
        self.workers, self._clients = [], []
        self._first_workers = workers if self.fleet else 0

    def __enter__(self):
        self.folder.mkdir(exist_ok=True)
        try:
            if self.fleet:
                self.run("migrate")
            for process in [self.api.launch(), *(self.add_worker() for _ in range(self._first_workers))]:
                process.wait_until_ready()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for process in (self.api, *self.workers):
            process.stop()
        for client in self._clients:
            client.__exit__()
        with suppress(KeyError):
            vars(self)["database"].close()

    def add_worker(self, *arguments):
        log = self.folder / f"worker{len(self.workers)}.log"
        self.workers.append(Command(["worker", *arguments], log, self.env, '"worker ready"').launch())
        return self.workers[-1]

    def run(self, *arguments, env=None, **options):
        """A `packhouse` command with this service's settings and address."""
        return packhouse(*arguments, env=self.env | {"PACKHOUSE_SERVER": self.url} | (env or {}), **options)

    @cached_property
    def settings(self):
        from packhouse_shared.settings.service import ServiceSettings

        values = {name.removeprefix("PACKHOUSE_").lower(): value for name, value in self.env.items()}
        return ServiceSettings(
            **{name: values[name] for name in values.keys() & ServiceSettings.model_fields}
        )

    @cached_property
    def database(self):
        from packhouse_shared.records.database import Database

        return Database(self.settings)

    def token(self, *scopes, project=None):
        """By default with every scope, in a new project."""
        from packhouse_shared.records import access

        with self.database.write() as connection:
            return access.create_token(
                connection, project or f"p{secrets.token_hex(4)}", scopes or ["admin"]
            )[1]

    def client(self, token=None):
        self._clients.append(Client(self.url, token, reconnect_seconds=180))
        return self._clients[-1]

    def http(self, token=None):
        """For requests that the typed client would not make, or would repeat."""
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        client = httpx.Client(base_url=self.url, headers=headers, timeout=120, trust_env=False, verify=False)
        self._clients.append(client)
        return client


@pytest.fixture(scope="session")
def servers():
    with Servers() as started:
        yield started


@pytest.fixture(scope="module", params=MODES)
def backend(request):
    """What `Service` takes as `servers`, for each mode in turn."""
    return request.getfixturevalue("servers") if request.param == "fleet" else None


@pytest.fixture(scope="module")
def service(backend, tmp_path_factory):
    """A running service with the stand-in pipeline, in each mode in turn."""
    with Service(
        tmp_path_factory.mktemp("service"), backend, workers=2, requests_per_second=100_000
    ) as running:
        yield running


@pytest.fixture
def token(service):
    return service.token()


@pytest.fixture
def client(service, token):
    return service.client(token)


@pytest.fixture
def http(service, token):
    return service.http(token)
