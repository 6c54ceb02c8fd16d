"""What runners call. A runner's token opens nothing else."""

from typing import Annotated

from fastapi import APIRouter, Depends, HTTPException, Response

from packhouse.api import auth
from packhouse.api.benchmarks import HashQuery
from packhouse.api.blobs import DOWNLOAD, download
from packhouse.api.releases import Id
from packhouse.api.service import TheService
from packhouse.records import leases, runners
from packhouse_shared import rest
from packhouse_shared.bench.rest import Assignment, Introduction, Receipt, Report, Runner
from packhouse_shared.logs import log
from packhouse_shared.records import blobs
from packhouse_shared.store import Key

router = APIRouter(prefix="/v1/runners", tags=["runners"])


def _heard_from(runner_id: Id, caller: auth.Runner, service: TheService) -> Runner:
    with service.database.write() as connection:
        runner = runners.touch(connection, caller, runner_id, service.settings.lease_seconds)
    if runner is None:
        raise HTTPException(404, "this token has no such runner; attach again")
    return runner


TheRunner = Annotated[Runner, Depends(_heard_from)]


@router.get("")
def list_runners(caller: auth.Reader, service: TheService) -> rest.Page[Runner]:
    with service.database.read() as connection:
        return rest.Page(items=runners.listed(connection, caller.project, service.settings.lease_seconds))


@router.post("", status_code=201)
def attach_runner(introduction: Introduction, caller: auth.Runner, service: TheService) -> Runner:
    with service.database.write() as connection:
        runner = runners.attach(connection, caller, introduction, service.settings.lease_seconds)
    log.info("runner attached", runner=runner.name, project=caller.project, token=caller.id)
    return runner


@router.post("/{runner_id}/heartbeat")
def heartbeat(runner: TheRunner) -> Runner:
    """Any of a runner's calls renews its lease."""
    return runner


@router.post("/{runner_id}/lease")
def lease_work(runner: TheRunner, caller: auth.Runner, service: TheService) -> Assignment:
    return Assignment(lease=leases.lease(service.database, service.settings, caller.project, runner))


@router.post("/{runner_id}/results")
def report_results(report: Report, runner: TheRunner, caller: auth.Runner, service: TheService) -> Receipt:
    with service.database.write() as connection:
        return leases.report(connection, caller.project, runner, report)


@router.get("/{runner_id}/file", **DOWNLOAD)
def get_leased_file(
    sha256: HashQuery, runner: TheRunner, caller: auth.Runner, service: TheService
) -> Response:
    """A file of a package that the runner holds now, or of its reference outputs."""
    key = Key(caller.project, sha256)
    with service.database.read() as connection:
        held = leases.held_by(connection, caller.project, runner)
        size = blobs.size(connection, key)
    if size is None or not any(sha256 in item.work.get("files", {}).values() for item in held):
        raise HTTPException(404, "this runner holds no work with that file")
    return download(service, key, size)


@router.delete("/{runner_id}", status_code=204)
def detach_runner(runner: TheRunner, caller: auth.Runner, service: TheService) -> None:
    """What it holds moves on at once."""
    with service.database.write() as connection:
        leases.release(connection, caller.project, runner)
        runners.detach(connection, runner)
