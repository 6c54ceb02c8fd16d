"""Measures the service on real Redis, Postgres and SeaweedFS, with a trivial stage in place of conversion.

python -m benchmarks.service [--embedded] [PART...]
"""

import argparse
import json
import os
import statistics
import tempfile
import threading
import time
from contextlib import nullcontext
from pathlib import Path

import psutil
from sqlalchemy import func, select

from benchmarks.service_load import send
from packhouse_shared.records import tables
from tests.service.faults import Trial
from tests.support.servers import Servers, wait_for
from tests.support.service import Service, quick_config

CLIENTS = 32
UNLIMITED = {"requests_per_second": 1_000_000}


def cpu_seconds(*processes):
    parents = [psutil.Process(process.popen.pid) for process in processes]
    return sum(sum(each.cpu_times()[:2]) for parent in parents for each in (parent, *parent.children()))


def submit_many(service, token, count, **orders):
    return send(
        service.url,
        token,
        [("POST", "/v1/builds", {"config": quick_config(**orders)}) for _ in range(count)],
        CLIENTS,
    )


def count(service, table, *conditions):
    with service.database.read() as connection:
        return connection.scalar(select(func.count()).select_from(table).where(*conditions))


def drain(service):
    while count(service, tables.builds, tables.builds.c.finished_at.is_(None)):
        time.sleep(0.25)


def latency(folder, servers):
    """The project is paused, so that jobs don't take the cores from the API."""
    with Service(folder, servers, workers=0, **UNLIMITED) as service:
        token = service.token(project="paused")
        service.run("project", "limit", "paused", "0")
        ids = [json.loads(body)["id"] for body in submit_many(service, token, 300).bodies]
        for name, measure in {
            "/healthz": lambda: send(service.url, token, [("GET", "/healthz", None)] * 3000, CLIENTS),
            "submit": lambda: submit_many(service, token, 3000),
            "status": lambda: send(
                service.url, token, [("GET", f"/v1/builds/{i}", None) for i in ids * 10], CLIENTS
            ),
        }.items():
            before = cpu_seconds(service.api)
            load = measure()
            cost = 1000 * (cpu_seconds(service.api) - before) / len(load.seconds)
            print(f"{name}, {CLIENTS} clients: {load}, {cost:.2f} ms of the API's CPU each")


def fill(service, total):
    with service.database.read() as connection:
        connection.exec_driver_sql(f"""
            INSERT INTO builds (id, project, name, version, status, priority, config, created_at)
            WITH RECURSIVE numbers(n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM numbers WHERE n < {total - 1})
            SELECT '10000000000000000' || (1000000 + n), 'p', 'm' || (n - n / 100 * 100), '1',
                CASE WHEN n / 50 * 50 = n THEN 'failed' ELSE 'succeeded' END, 'normal', '{{}}', n
            FROM numbers""")
        connection.exec_driver_sql("ANALYZE")


def listing(folder, servers):
    """Two services take turns, so that both meet the same noise."""
    small, large = (Service(folder / name, servers, workers=0, **UNLIMITED) for name in ("small", "large"))
    with small, large:
        tokens = {service: service.token(project="p") for service in (small, large)}
        fill(small, 10_000)
        fill(large, 100_000)
        for query in ("", "cursor=100000000000000001000100", "status=failed", "name=m7"):
            seconds = {small: [], large: []}
            for service in (small, large) * 20:
                load = send(service.url, tokens[service], [("GET", f"/v1/builds?{query}", None)] * 5, 1)
                assert len(json.loads(load.bodies[0])["items"]) == 50
                seconds[service] += load.seconds
            few, many = (1000 * statistics.median(each) for each in seconds.values())
            print(
                f"?{query}: {few:.1f} ms of 10,000 builds, {many:.1f} ms of 100,000; ratio {many / few:.2f}"
            )


def transfer(folder, servers):
    with Service(folder, servers, workers=0) as service:
        client, file = service.client(service.token()), folder / "file"
        file.write_bytes(b"warm")
        client.upload(file)
        with file.open("wb") as output:
            output.writelines([os.urandom(2**20)] * 2048)
        watched = {"API": psutil.Process(service.api.popen.pid), "client": psutil.Process()}
        before = {name: process.memory_info().rss for name, process in watched.items()}
        peak, done = dict(before), threading.Event()

        def watch():
            while not done.wait(0.01):
                peak.update({name: max(peak[name], each.memory_info().rss) for name, each in watched.items()})

        threading.Thread(target=watch, daemon=True).start()
        started = time.perf_counter()
        sha256 = client.upload(file)
        uploaded = time.perf_counter()
        client.fetch(f"/v1/blobs/{sha256}", sha256, file)
        done.set()
        growth = ", ".join(f"{name} +{(peak[name] - before[name]) / 1e6:.0f} MB" for name in watched)
        down = time.perf_counter() - uploaded
        print(f"2 GiB: up {uploaded - started:.0f} s, down {down:.0f} s; peak RSS {growth}")


def overhead(folder, servers):
    with Service(folder, servers) as service:
        client, seconds = service.client(service.token()), []
        for _ in range(100):
            started = time.perf_counter()
            assert client.wait(client.submit(quick_config()).id).status == "succeeded"
            seconds.append(time.perf_counter() - started)
        median, p95 = statistics.median(seconds), sorted(seconds)[94]
        print(f"from submit until the client has the verdict: median {median:.3f} s, p95 {p95:.3f} s")


def throughput(folder, servers):
    with Service(folder, servers, **UNLIMITED) as service:
        token = service.token()
        for workers in (1, 2):
            for stage, builds in (("", 200), ("sleep 0.25", 24)):
                started = time.perf_counter()
                submit_many(service, token, builds, capture=stage, coreml=stage)
                drain(service)
                rate = 2 * builds / (time.perf_counter() - started)
                print(f"{workers} workers, {stage or 'empty'} stages: {rate:.1f} jobs a second")
            if workers == 1:
                service.add_worker().wait_until_ready()


def queue(folder, servers, jobs=10_000):
    with Service(folder, servers, workers=2, **UNLIMITED) as service:
        started = time.perf_counter()
        submit_many(service, service.token(), jobs // 2)
        drain(service)
        elapsed = time.perf_counter() - started
        once = count(service, tables.jobs, tables.jobs.c.status == "succeeded", tables.jobs.c.attempt == 1)
        succeeded = count(service, tables.builds, tables.builds.c.status == "succeeded")
        print(f"{jobs:,} jobs in {elapsed:.0f} s: {once:,} passed first time, in {succeeded:,} builds")
        print(f"workers' CPU: {1000 * cpu_seconds(*service.workers or [service.api]) / jobs:.1f} ms a job")
        assert succeeded == jobs // 2


def recovery(folder, servers):
    with Service(folder, servers, workers=2) as service:
        trial = Trial(service, servers, outage_seconds=15)
        with trial.under_load():
            for fault in Trial.FAULTS:
                print(f"{fault}: work resumed and ended {trial.strike(fault):.1f} s after the return")
                wait_for(lambda: all(worker.answers() for worker in service.workers), "the workers")
        trial.check()
        print(f"all {len(trial.accepted)} builds ended once, with whole artifacts")


FLEET_ONLY = (throughput, recovery)
PARTS = {part.__name__: part for part in (latency, listing, transfer, overhead, queue, *FLEET_ONLY)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--embedded", action="store_true")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"unknown parts: {', '.join(unknown)}")
    with nullcontext() if options.embedded else Servers(fsync=True) as servers:
        for part in map(PARTS.get, options.parts or PARTS):
            if servers or part not in FLEET_ONLY:
                with tempfile.TemporaryDirectory() as folder:
                    part(Path(folder), servers)
                print(f"  (load average {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores)", flush=True)


if __name__ == "__main__":
    main()
