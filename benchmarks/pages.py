"""Times every page with 100,000 builds on record, against the same page with a handful.

python -m benchmarks.pages [--fleet] [--manifest dist/manifest.json]

Exits 1 if the median of any page is over 200 ms.
"""

import argparse
import statistics
import sys
import tempfile
import time
from contextlib import nullcontext
from pathlib import Path

import psutil
from sqlalchemy import func, insert, select

from packhouse_shared.records import journal, tables
from tests.support.servers import Servers
from tests.web.seeding import SECTIONS, addresses, seed, web_service

BUILDS, MODELS, CASES, LOG_LINES = 100_000, 200, 300, 10_000
LIMIT_MS = 200
REPEATS = 7


def fill(service, manifest):
    """Every row takes a page of the database, as real ones do. The newest of each model hold `manifest`."""
    with service.database.read() as connection:
        stand_in = connection.scalar(select(func.max(tables.builds.c.manifest)))
    small, manifest = stand_in.ljust(4000), manifest or stand_in
    fixed = {"project": "p", "priority": "normal", "config": {}, "created_at": time.time()}
    for start in range(0, BUILDS, 2000):
        rows = [
            fixed
            | {"id": f"{n:024x}", "name": f"model-{n % MODELS}", "version": str(n // MODELS)}
            | {
                "status": "succeeded" if n % 49 else "failed",
                "manifest": small if n < BUILDS - 4000 else manifest,
            }
            for n in range(start, start + 2000)
        ]
        with service.database.write() as connection:
            connection.execute(insert(tables.builds), rows)
    with service.database.write() as connection:
        journal.append(connection, f"{BUILDS - 1:024x}", "log", ["a line of the log " * 6] * LOG_LINES)
    if service.fleet:  # As autovacuum would have.
        with service.database.read() as connection:
            connection.exec_driver_sql("VACUUM ANALYZE")


def measure(service, http, address):
    """The median wall time, and the mean CPU time of the API's process, in milliseconds."""
    assert http.get(address).status_code == 200, address
    api = psutil.Process(service.api.popen.pid)
    before = sum(api.cpu_times()[:2])
    seconds = [http.get(address).elapsed.total_seconds() for _ in range(REPEATS)]
    return 1000 * statistics.median(seconds), 1000 * (sum(api.cpu_times()[:2]) - before) / REPEATS


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fleet", action="store_true", help="on Postgres, not SQLite")
    parser.add_argument("--manifest", type=Path, help="a real build's, in place of the stand-in's")
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as folder,
        Servers() if options.fleet else nullcontext() as servers,
        web_service(Path(folder), servers, lease_seconds=1800) as service,
    ):
        token, http = service.token(project="p"), service.http()
        http.post("/sign-in", data={"token": token}, headers={"Origin": service.url})
        searches = ("q=nothing", "q=nothing&status=succeeded", "q=model-7+499", "status=failed")
        pages = [*SECTIONS, *addresses(seed(service, token, CASES)), f"/builds?cursor={100:024x}"]
        pages += [f"/builds?{query}" for query in searches]
        few = {address: measure(service, http, address)[0] for address in pages}
        fill(service, options.manifest and options.manifest.read_text())
        pages += [f"/builds/{BUILDS - 1:024x}", "/models/model-7"]
        many = {address: measure(service, http, address) for address in pages}
    print(f"{'':48} {'ms':>7} {'API CPU':>8} {'ratio':>6}")
    for address, (wall, cpu) in many.items():
        ratio = f"{wall / few[address]:.1f}" if address in few else ""
        print(f"{address[:48]:48} {wall:7.1f} {cpu:8.1f} {ratio:>6}")
    sys.exit(max(wall for wall, _ in many.values()) > LIMIT_MS)


if __name__ == "__main__":
    main()
