"""Takes a release from waiting to its verdict. Any API process may do so, and a restart loses nothing."""

from dataclasses import dataclass

from packhouse.records import releases
from packhouse.records.registry import RolledBackError, VersionTakenError
from packhouse.release.checks.runners import outstanding
from packhouse.release.judge import judge
from packhouse.release.plan import Plan
from packhouse.release.rest import ReleaseRequest
from packhouse.release.server import measuring
from packhouse.release.server.gathering import gather
from packhouse.release.server.publishing import publish
from packhouse.release.server.signing import attest, signing_key
from packhouse.release.verdict import Verdict
from packhouse_shared.errors import MachineError, PackhouseError
from packhouse_shared.logs import log
from packhouse_shared.records import builds, outbox
from packhouse_shared.records.database import Database, Record
from packhouse_shared.settings.service import ServiceSettings
from packhouse_shared.store import DamagedError, Store

_RECHECK_SECONDS = 0.2
_MOST_BLOCKERS_TOLD = 10


@dataclass(frozen=True)
class Decider:
    settings: ServiceSettings
    database: Database
    store: Store

    def tick(self) -> None:
        with self.database.read() as connection:
            due = releases.due(connection)
        for release_id in due:
            with self.database.write() as connection:
                leased = releases.lease(connection, release_id)
            if leased:
                self.advance(release_id)

    def advance(self, release_id: str) -> None:
        """The caller holds its lease. In an outage the lease runs out, and it is tried again."""
        try:
            waiting = self._try(release_id)
        except (VersionTakenError, RolledBackError):
            waiting = "a second look, as one of its versions was registered or rolled back meanwhile"
        except Exception as error:
            if isinstance(error, MachineError) and not isinstance(error, DamagedError):
                raise
            log.exception("can't judge a release", release_id=release_id)
            cause = (
                str(error)
                if isinstance(error, PackhouseError)
                else "the server failed; its log has the cause"
            )
            with self.database.write() as connection:
                releases.end(connection, release_id, "error", error=cause)
            return
        if waiting:
            with self.database.write() as connection:
                releases.postpone(connection, release_id, waiting, _RECHECK_SECONDS)

    def _try(self, release_id: str) -> str | None:
        """Says what it waits for, unless it has ended."""
        with self.database.read() as connection:
            release = releases.row_of(connection, release_id)
            if any(builds.is_active(connection, build_id) for build_id in release.build_ids):
                return "its builds"
            measured = bool(measuring.started(connection, release))
        request = ReleaseRequest.model_validate_json(release.request)
        if measured:
            with self.database.write() as connection:
                if waiting := measuring.awaited(
                    connection, release, request.runner_timeout, self.settings.lease_seconds
                ):
                    return waiting
        with self.database.read() as connection:
            ended = list(
                filter(None, (builds.find(connection, release.project, each) for each in release.build_ids))
            )
            plan = Plan(gather(connection, self.database, self.store, release.project, request, ended))
            wanted, verdict = [] if measured else outstanding(plan), judge(plan)
        if wanted:
            with self.database.write() as connection:
                measuring.start(connection, release, wanted)
            return "measurements on runners"
        self._end(release, request, plan, verdict)
        return None

    def _end(self, release: Record, request: ReleaseRequest, plan: Plan, verdict: Verdict) -> None:
        status, published = "passed" if verdict.passed else "blocked", verdict.passed and request.publish
        values = {"verdict": verdict.model_dump_json(), "published": published}
        if verdict.passed:
            envelope = attest(release, request, plan.lock, verdict, signing_key(self.settings, self.database))
            values |= {"lock": plan.lock.to_text(), "provenance": envelope.model_dump_json()}
        with self.database.write() as connection:
            if not releases.end(connection, release.id, status, **values):
                return
            if published:
                publish(connection, release, plan)
            outbox.emit(
                connection,
                release.project,
                f"release.{status}",
                id=release.id,
                app=release.app,
                channel=release.channel,
                published=published,
                summary=verdict.headline,
                blockers=[
                    f"{each.title}: {each.message}"[:300] for each in verdict.blockers[:_MOST_BLOCKERS_TOLD]
                ],
            )
        log.info("release judged", release_id=release.id, project=release.project, status=status)
