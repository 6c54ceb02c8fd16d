"""What the tests of runners share."""

from sqlalchemy import update

from packhouse.client.benchmarks import BenchmarkClient
from packhouse_shared.records.database import NOW
from packhouse_shared.records.tables import runners
from tests.support.service import Command


def log_of(sizes):
    return "Operator: aten.relu.default\n" + "".join(
        f"cnt: 2, ((T([{size}], f32),), {{}})\n" for size in sizes
    )


def user_of(service, token):
    return BenchmarkClient(service.url, token, reconnect_seconds=180)


def make_lost(service, runner_id):
    """As if it had been silent for an hour."""
    with service.database.write() as connection:
        connection.execute(update(runners).filter_by(id=runner_id).values(seen_at=NOW - 3600))


def runner_process(service, token, name):
    """With the server's address and a token, and none of the service's own settings."""
    folder = service.folder / name
    folder.mkdir()
    env = {"PACKHOUSE_TOKEN": token, "PACKHOUSE_CACHE_DIR": str(folder), "PACKHOUSE_ALLOW_UNSANDBOXED": "1"}
    arguments = ["runner", "--server", service.url, "--name", name, "--threads", 1]
    return Command(arguments, folder / "log", env, "attached as").launch()
