"""A server's clients. Each loads its own bodies' models, so a command takes only the one that it needs."""

from typing import TYPE_CHECKING

from packhouse.cli.output import say

if TYPE_CHECKING:
    from packhouse.client import Client
    from packhouse.client.benchmarks import BenchmarkClient
    from packhouse.client.releases import ReleaseClient


def builds(server: str | None) -> "Client":
    from packhouse.client import Client

    return Client(server, notify=say)


def benchmarks(server: str | None) -> "BenchmarkClient":
    from packhouse.client.benchmarks import BenchmarkClient

    return BenchmarkClient(server, notify=say)


def releases(server: str | None) -> "ReleaseClient":
    from packhouse.client.releases import ReleaseClient

    return ReleaseClient(server, notify=say)
