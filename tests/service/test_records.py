"""The queue's order, its fencing and collection, on SQLite and Postgres, with no worker to race against."""

import hashlib
import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from sqlalchemy import update

from packhouse.records.retention import collect
from packhouse.records.submission import Request, submit
from packhouse_shared.config import BuildConfig
from packhouse_shared.errors import InputError, MachineError
from packhouse_shared.manifest import CaptureRecord, SourceRecord
from packhouse_shared.reconciler import recover
from packhouse_shared.records import access, blobs, builds, jobs, schema, tables
from packhouse_shared.records.queue import QUEUES
from packhouse_shared.records.totals import Tally
from packhouse_shared.rest import Priority
from packhouse_shared.store import DamagedError, Key, open_store
from tests.support.service import Service, quick_config

pytestmark = pytest.mark.slow

CAPTURED = CaptureRecord(source=SourceRecord(kind="python", location="x", sha256="0"), methods=[], tools={})


class Records:
    def __init__(self, service):
        self.settings, self.database = service.settings, service.database
        self.store = open_store(self.settings)
        schema.migrate(self.database)

    def submit(self, name=None, project="default", priority="normal", files=None, **config):
        with self.database.write() as connection:
            access.ensure_project(connection, project)
            parsed = BuildConfig.model_validate(quick_config(name) | config)
            return submit(connection, [Request(project, parsed, files or {}, Priority(priority))])[0].build.id

    def claim(self, queues=QUEUES):
        with self.database.write() as connection:
            return jobs.claim(connection, self.settings, queues, "worker")

    def finish(self, claim):
        result = "{}" if claim.target else CAPTURED.model_dump_json()
        with self.database.write() as connection:
            jobs.Attempt(connection, self.settings, claim).finish(jobs.Outcome(result), Tally())

    def age(self, column, seconds):
        with self.database.write() as connection:
            connection.execute(update(column.table).values({column: column - seconds}))

    def find(self, build_id):
        with self.database.read() as connection:
            return builds.find(connection, "default", build_id)

    def put(self, content):
        key = Key("default", hashlib.sha256(content).hexdigest())
        with self.database.write() as connection:
            blobs.announce(connection, key)
        self.store.write(key, [content])
        with self.database.write() as connection:
            blobs.confirm(connection, key, len(content))
        return key

    def read(self, key):
        return b"".join(self.store.read(key))


@pytest.fixture
def records(backend, tmp_path):
    made = Records(Service(tmp_path, backend, project_job_limit=3))
    made.store.create()
    yield made
    made.database.close()


def test_the_migrations_make_the_tables(records):
    with records.database.read() as connection:
        assert compare_metadata(MigrationContext.configure(connection), tables.metadata) == []


def test_a_batch_gives_what_its_requests_would_one_by_one(records):
    def request(name, priority="normal", key=None):
        return Request("default", BuildConfig.model_validate(quick_config(name)), {}, Priority(priority), key)

    with records.database.write() as connection:
        [early] = submit(connection, [request("early", key="k")])
        batch = [
            request("a", key="twice"),
            request("b"),
            request("a", "release", "twice"),
            request("early", key="k"),
        ]
        a, b, again, replayed = submit(connection, batch)
    assert [each.new for each in (a, b, again, replayed)] == [True, True, False, False]
    assert (again.build.id, replayed.build.id) == (a.build.id, early.build.id)
    assert [records.claim().build_id for _ in range(3)] == [each.build.id for each in (a, early, b)]
    with pytest.raises(InputError, match="different submission"), records.database.write() as connection:
        submit(connection, [request("c", key="clash"), request("d", key="clash")])


def test_priority_comes_before_age(records):
    nightly, normal, release = (records.submit(priority=priority) for priority in Priority)
    assert [records.claim().build_id for _ in range(3)] == [release, normal, nightly]


def test_the_longest_expected_job_goes_first(records):
    def order(version, slow):
        records.submit("model", version=version, targets=["lite", "coreml", "executorch"])
        records.finish(records.claim())
        claims = []
        while claim := records.claim():
            records.age(tables.jobs.c.started_at, 500 if claim.target == slow else 0)
            records.finish(claim)
            claims.append(claim.target)
        return claims

    assert order("1", slow="lite") == ["executorch", "coreml", "lite"]
    assert order("2", slow=None)[0] == "lite"


def test_a_worker_takes_only_its_own_queues(records):
    records.submit(targets=["coreml", "lite"])
    assert records.claim(["lite"]) is None
    records.finish(records.claim(["capture"]))
    assert records.claim(["lite"]).target == "lite"
    assert records.claim(["lite", "capture"]) is None


def test_a_project_at_its_limit_lets_others_by(records):
    for project in ["greedy"] * 10 + ["modest"]:
        records.submit(project=project)
    with ThreadPoolExecutor(6) as pool:
        claims = [claim for claim in pool.map(lambda _: records.claim(), range(12)) if claim]
    assert sorted(claim.project for claim in claims) == ["greedy"] * 3 + ["modest"]
    assert len({claim.build_id for claim in claims}) == 4
    records.finish(next(claim for claim in claims if claim.project == "greedy"))
    assert records.claim().project == "greedy" and records.claim() is None


def test_a_limit_of_zero_pauses_a_project(records):
    records.submit()
    for limit, starts in ((0, False), (None, True)):
        with records.database.write() as connection:
            access.set_job_limit(connection, "default", limit)
        assert bool(records.claim()) == starts


def test_an_expired_attempt_can_write_nothing(records):
    build_id = records.submit()
    first = records.claim()
    records.age(tables.jobs.c.due_at, 60)
    recover(records.settings, records.database)
    second = records.claim()
    assert (second.build_id, second.attempt) == (build_id, 2)
    with pytest.raises(jobs.LeaseLost):
        records.finish(first)
    records.finish(second)
    with pytest.raises(jobs.LeaseLost):
        records.finish(second)


def test_a_job_that_keeps_losing_its_worker_ends(records):
    build_id = records.submit()
    attempts = 0
    while records.claim():
        attempts += 1
        records.age(tables.jobs.c.due_at, 60)
        recover(records.settings, records.database)
    assert attempts == 3 and "was lost" in records.find(build_id).error.message


def test_a_job_that_no_worker_takes_ends(records):
    build_id = records.submit()
    records.age(tables.jobs.c.queued_at, 2 * 86400)
    recover(records.settings, records.database)
    assert "no worker took this job from the capture queue" in records.find(build_id).error.message


def test_collection_takes_only_what_is_old_and_unused(records):
    shared, own, loose = (records.put(content) for content in (b"shared", b"own", b"loose"))
    ended = records.submit(files={"a": shared.sha256, "b": own.sha256})
    while claim := records.claim():
        records.finish(claim)
    waiting = records.submit(files={"a": shared.sha256})
    records.age(tables.blobs.c.touched_at, 7200)
    records.age(tables.builds.c.finished_at, 2 * 86400)
    fresh = records.put(b"fresh")

    assert vars(collect(records.database, records.store, 3, 3600)) == {
        "builds": 0,
        "files": 1,
        "size_bytes": 5,
    }
    assert vars(collect(records.database, records.store, 1, 3600)) == {
        "builds": 1,
        "files": 1,
        "size_bytes": 3,
    }
    assert records.find(ended) is None and records.find(waiting).status == "queued"
    assert (records.read(shared), records.read(fresh)) == (b"shared", b"fresh")
    for key in (own, loose):
        with pytest.raises(DamagedError):
            records.read(key)


def test_collection_never_takes_a_file_from_an_accepted_build(records):
    """With no grace at all, a submission may lose the race and be refused, but never half win it."""
    chance = random.Random(0)

    def race(number):
        content = str(number).encode()
        try:
            key = records.put(content)
            time.sleep(chance.random() / 100)
            records.submit(files={"a": key.sha256})
        except (InputError, MachineError):
            return None
        return key, content

    with ThreadPoolExecutor(2) as pool:
        racers = [pool.submit(race, number) for number in range(60)]
        while not all(racer.done() for racer in racers):
            collect(records.database, records.store, None, 0)
        accepted = [racer.result() for racer in racers if racer.result()] + [race(60)]
    collect(records.database, records.store, None, 0)
    assert all(records.read(key) == content for key, content in accepted)
