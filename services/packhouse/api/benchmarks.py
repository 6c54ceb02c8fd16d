"""Asking for benchmarks, and their results."""

from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Path, Query, Response
from sqlalchemy import Connection, Row

from packhouse.api.auth import Builder, Reader
from packhouse.api.builds import IdCursor, IdempotencyKey, Limit, own_build
from packhouse.api.service import Service, TheService
from packhouse.bench.files import parse_cases
from packhouse.records import runners
from packhouse_shared import rest
from packhouse_shared.bench.rest import Benchmark, BenchmarkRequest
from packhouse_shared.bench.results import PackageResult, Run
from packhouse_shared.errors import InputError
from packhouse_shared.hashing import fingerprint
from packhouse_shared.records import benchmarks, blobs
from packhouse_shared.records.access import Caller
from packhouse_shared.store import Key
from packhouse_shared.text import decode

router = APIRouter(prefix="/v1/benchmarks", tags=["benchmarks"])

MAX_LOG_BYTES = 32_000_000

HashQuery = Annotated[str, Query(pattern=rest.SHA256_PATTERN)]
BenchmarkId = Annotated[str, Path(max_length=64)]


def _own(connection: Connection, caller: Caller, benchmark_id: str, lock: bool = False) -> Row[Any]:
    row = benchmarks.find(connection, caller.project, benchmark_id, lock)
    if row is None:
        raise HTTPException(404, "this project has no such benchmark")
    return row


def _texts(service: Service, caller: Caller, request: BenchmarkRequest) -> dict[str, str]:
    total = 0
    with service.database.read() as connection:
        for name, sha256 in request.files.items():
            if (size := blobs.size(connection, Key(caller.project, sha256))) is None:
                raise InputError(f"files: {name!r} has not been uploaded; PUT it to /v1/blobs/{sha256}")
            total += size
    if total > MAX_LOG_BYTES:
        raise HTTPException(413, f"the logs are over the limit of {MAX_LOG_BYTES:,} bytes")
    uploaded = {
        name: b"".join(blobs.read(service.database, service.store, Key(caller.project, sha)))
        for name, sha in request.files.items()
    }
    typed = {name: text.encode() for name, text in request.logs.items()}
    return {name: decode(data, name) for name, data in (uploaded | typed).items()}


def _work(service: Service, caller: Caller, request: BenchmarkRequest) -> benchmarks.Work:
    if request.build_id is None:
        return request.options.choose(parse_cases(_texts(service, caller, request)))
    with service.database.read() as connection:
        build = own_build(connection, caller, request.build_id)
        if build.manifest is None:
            raise HTTPException(409, f"the build is {build.status}, and has no manifest")
        return benchmarks.work_of_build(connection, build.id, build.manifest, request.options)


@router.post(
    "",
    status_code=201,
    responses={200: {"model": Benchmark, "description": "This Idempotency-Key was used before."}},
)
def create_benchmark(
    request: BenchmarkRequest,
    response: Response,
    caller: Builder,
    service: TheService,
    idempotency_key: IdempotencyKey = None,
) -> Benchmark:
    work, identity = _work(service, caller, request), fingerprint(request.model_dump(mode="json"))
    with service.database.write() as connection:
        benchmark_id, new = benchmarks.create(
            connection,
            caller.project,
            request.options,
            work,
            request.build_id,
            idempotency_key or None,
            identity,
        )
    response.status_code = 201 if new else 200
    response.headers["Location"] = f"{router.prefix}/{benchmark_id}"
    return get_benchmark(benchmark_id, caller, service)


@router.get("")
def list_benchmarks(
    caller: Reader,
    service: TheService,
    status: rest.Status | None = None,
    build_id: str | None = None,
    limit: Limit = 50,
    cursor: IdCursor = None,
) -> rest.Page[Benchmark]:
    """Newest first."""
    with service.database.read() as connection:
        rows = benchmarks.page(
            connection, caller.project, limit + 1, cursor, status=status, build_id=build_id
        )
        known = runners.listed(connection, caller.project, service.settings.lease_seconds)
        items = [benchmarks.summarize(connection, row, known) for row in rows[:limit]]
    return rest.Page(items=items, next_cursor=items[-1].id if len(rows) > limit else None)


@router.get("/packages")
def get_package_results(
    sha256: HashQuery, caller: Reader, service: TheService, runner: str | None = None
) -> rest.Page[PackageResult]:
    """The latest results for a package, by its hash in the manifest."""
    with service.database.read() as connection:
        return rest.Page(items=benchmarks.package_results(connection, caller.project, sha256, runner))


@router.get("/{benchmark_id}")
def get_benchmark(benchmark_id: BenchmarkId, caller: Reader, service: TheService) -> Benchmark:
    with service.database.read() as connection:
        known = runners.listed(connection, caller.project, service.settings.lease_seconds)
        return benchmarks.summarize(connection, _own(connection, caller, benchmark_id), known)


@router.get("/{benchmark_id}/results")
def get_results(benchmark_id: BenchmarkId, caller: Reader, service: TheService) -> Run:
    """As `packhouse bench --json` gives them, at any time. What has no result yet is `planned`."""
    with service.database.read() as connection:
        return benchmarks.results(connection, _own(connection, caller, benchmark_id))


@router.post("/{benchmark_id}/cancel")
def cancel_benchmark(benchmark_id: BenchmarkId, caller: Builder, service: TheService) -> Benchmark:
    """The results so far are kept."""
    with service.database.write() as connection:
        benchmarks.cancel(connection, _own(connection, caller, benchmark_id, lock=True))
    return get_benchmark(benchmark_id, caller, service)
