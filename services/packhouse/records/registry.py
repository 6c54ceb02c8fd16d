"""Model versions, which never change; channels, which do; and the log of both."""

from collections.abc import Iterator
from dataclasses import dataclass

from sqlalchemy import ColumnElement, Connection, RowMapping, Table, delete, func, insert, select

from packhouse.release import rest
from packhouse.release.pinned import PinnedModel
from packhouse_shared.errors import InputError
from packhouse_shared.records import outbox, paging
from packhouse_shared.records.access import Caller
from packhouse_shared.records.database import NOW, upsert
from packhouse_shared.records.tables import (
    bundled_models,
    channel_versions,
    model_log,
    model_versions,
    models,
    tokens,
)
from packhouse_shared.rest import Page


class VersionTakenError(InputError):
    """The version is registered with other files."""


class RolledBackError(InputError):
    """A release would put back a version that someone took off a channel."""


def actor(connection: Connection, caller: Caller) -> str:
    name = connection.scalar(select(tokens.c.name).filter_by(id=caller.id))
    return f"{name} ({caller.id})" if name else caller.id


def page(connection: Connection, project: str, limit: int, cursor: str | None) -> Page[rest.ModelSummary]:
    def describe(row: RowMapping) -> rest.ModelSummary:
        return StoredModel(connection, project, row["name"]).describe()

    query = select(models.c.name).filter_by(project=project)
    return paging.page(connection, query, models.c.name, limit, cursor, describe, ascending=True)


@dataclass(frozen=True)
class StoredModel:
    """It need not exist. What changes it needs a transaction."""

    connection: Connection
    project: str
    name: str

    def _own(self, table: Table) -> ColumnElement[bool]:
        return (table.c.project == self.project) & (table.c.name == self.name)

    def exists(self, *, lock: bool = False) -> bool:
        query = select(models.c.name).where(self._own(models))
        return self.connection.scalar(query.with_for_update(key_share=True) if lock else query) is not None

    def describe(self) -> rest.ModelSummary:
        query = select(channel_versions).where(self._own(channel_versions))
        channels: dict[str, list[str]] = {}
        for row in self.connection.execute(query.order_by(channel_versions.c.number.desc())):
            channels.setdefault(row.channel, []).append(row.version)
        return rest.ModelSummary(name=self.name, channels=dict(sorted(channels.items())))

    def stack(self, channel: str) -> list[str]:
        """The current version first."""
        return self.describe().channels.get(channel, [])

    def rolled_back(self, version: str, channel: str) -> list[str]:
        """The channels that it was taken off and is still off; none once it is on `channel`."""
        holding = {name for name, stack in self.describe().channels.items() if version in stack}
        promoted = select(model_log.c.channel).where(self._own(model_log))
        once = self.connection.scalars(promoted.filter_by(action="promote", version=version))
        return [] if channel in holding else sorted(set(once) - holding)

    def version(self, version: str) -> rest.Version | None:
        query = select(model_versions).where(self._own(model_versions), model_versions.c.version == version)
        row = self.connection.execute(query).first()
        if row is None:
            return None
        return rest.Version.model_validate(
            {**row._mapping, "model": PinnedModel.model_validate_json(row.model)}
        )

    def pinned(self, version: str) -> PinnedModel | None:
        found = self.version(version)
        return found.model if found else None

    def on_channel(self, channel: str) -> Iterator[PinnedModel]:
        return filter(None, map(self.pinned, self.stack(channel)))

    def bundled_in(self, app: str, build: str) -> PinnedModel | None:
        query = (
            select(bundled_models.c.version).where(self._own(bundled_models)).filter_by(app=app, build=build)
        )
        version = self.connection.scalar(query)
        return self.pinned(version) if version else None

    def bundle(self, app: str, build: str, version: str) -> None:
        new = upsert(self.connection, bundled_models)
        new = new.values(project=self.project, app=app, build=build, name=self.name, version=version)
        self.connection.execute(
            new.on_conflict_do_update(index_elements=bundled_models.primary_key, set_={"version": version})
        )

    def versions(self, limit: int, cursor: int | None) -> Page[rest.VersionSummary]:
        query = select(model_versions).where(self._own(model_versions))
        summary = rest.VersionSummary.model_validate
        return paging.page(self.connection, query, model_versions.c.number, limit, cursor, summary)

    def log(self, limit: int, cursor: int | None) -> Page[rest.Move]:
        query = select(model_log).where(self._own(model_log))
        return paging.page(
            self.connection, query, model_log.c.number, limit, cursor, rest.Move.model_validate
        )

    def register(self, model: PinnedModel, by: str, note: str = "") -> bool:
        """False if these files are that version already."""
        new = upsert(self.connection, models).values(project=self.project, name=self.name)
        self.connection.execute(new.on_conflict_do_nothing())
        self.exists(lock=True)
        if known := self.pinned(model.version):
            if known.contents != model.contents:
                raise VersionTakenError(
                    f"{model.label} is registered with other files; a version never changes"
                )
            return False
        number = self._note("register", None, model.version, None, by, note)
        values = {"version": model.version, "build_id": model.build_id, "model": model.model_dump_json()}
        self.connection.execute(
            insert(model_versions).values(
                project=self.project, name=self.name, number=number, created_at=NOW, created_by=by, **values
            )
        )
        return True

    def promote(self, channel: str, version: str, by: str, note: str = "") -> None:
        self.exists(lock=True)
        if self.version(version) is None:
            raise InputError(f"{self.name} has no version {version!r} in the registry")
        current = next(iter(self.stack(channel)), None)
        if current == version:
            return
        number = self._note("promote", channel, version, current, by, note)
        new = upsert(self.connection, channel_versions)
        new = new.values(
            project=self.project, name=self.name, channel=channel, version=version, number=number
        )
        self.connection.execute(
            new.on_conflict_do_update(index_elements=channel_versions.primary_key, set_={"number": number})
        )

    def roll_back(self, channel: str, to: str | None, by: str, note: str = "") -> None:
        """Takes every later version off the channel, so that none of them is delivered again."""
        self.exists(lock=True)
        stack = self.stack(channel)
        if to is None and len(stack) < 2:
            raise InputError(f"{self.name} has no earlier version on {channel}")
        to = to or stack[1]
        if to not in stack:
            raise InputError(f"version {to!r} of {self.name} is not on {channel}; promote it instead")
        if withdrawn := stack[: stack.index(to)]:
            self._note("rollback", channel, to, stack[0], by, note)
            on_channel = (
                delete(channel_versions).where(self._own(channel_versions)).filter_by(channel=channel)
            )
            self.connection.execute(on_channel.where(channel_versions.c.version.in_(withdrawn)))

    def _note(
        self, action: str, channel: str | None, version: str, previous: str | None, by: str, note: str
    ) -> int:
        last = self.connection.scalar(select(func.max(model_log.c.number)).where(self._own(model_log)))
        number: int = (last or 0) + 1
        move = {
            "name": self.name,
            "channel": channel,
            "version": version,
            "previous": previous,
            "by": by,
            "note": note,
        }
        self.connection.execute(
            insert(model_log).values(project=self.project, number=number, action=action, at=NOW, **move)
        )
        if channel:
            event = "model.promoted" if action == "promote" else "model.rolled_back"
            outbox.emit(self.connection, self.project, event, **move)
        return number
