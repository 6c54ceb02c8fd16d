"""Apps, their models in production, and their builds in the field."""

from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, Table, and_, delete, func, select, update

from packhouse.operators import rest
from packhouse.operators.builds import BuildFacts
from packhouse.operators.check import AppBuild
from packhouse_shared.errors import InputError
from packhouse_shared.operators import app
from packhouse_shared.operators.lists import OperatorList
from packhouse_shared.operators.needs import Needs
from packhouse_shared.operators.reading import parse_list
from packhouse_shared.operators.writing import list_text
from packhouse_shared.records import paging
from packhouse_shared.records.database import NOW, upsert
from packhouse_shared.records.tables import app_builds, app_models, apps
from packhouse_shared.rest import Page


def create(connection: Connection, project: str, name: str) -> bool:
    """False if it was there already."""
    new = upsert(connection, apps).values(
        project=project, name=name, linked=app.Selection().to_json(), created_at=NOW
    )
    return connection.scalar(new.on_conflict_do_nothing().returning(apps.c.name)) is not None


def page(connection: Connection, project: str, limit: int, cursor: str | None) -> Page[rest.AppSummary]:
    query = select(apps.c.name, apps.c.created_at).filter_by(project=project)
    return paging.page(
        connection, query, apps.c.name, limit, cursor, rest.AppSummary.model_validate, ascending=True
    )


def find(connection: Connection, project: str, name: str, *, lock: bool = False) -> "StoredApp | None":
    """Lock it to change it, so that its selection always covers its models."""
    query = select(apps).where(apps.c.project == project, apps.c.name == name)
    row = connection.execute(query.with_for_update() if lock else query).first()
    return StoredApp(connection, row) if row else None


@dataclass
class StoredApp:
    connection: Connection
    row: Row[Any]

    def _own(self, table: Table) -> ColumnElement[bool]:
        name = table.c.name if table is apps else table.c.app
        return and_(table.c.project == self.row.project, name == self.row.name)

    def _put(self, table: Table, key: str, limit: int, **values: Any) -> None:
        others = select(func.count()).where(self._own(table), table.c[key] != values[key])
        if (self.connection.scalar(others) or 0) >= limit:
            raise InputError(f"an app can have at most {limit:,} {table.name.removeprefix('app_')}")
        new = upsert(self.connection, table).values(project=self.row.project, app=self.row.name, **values)
        self.connection.execute(
            new.on_conflict_do_update(index_elements=["project", "app", key], set_=values)
        )

    def describe(self) -> rest.App:
        return rest.App(name=self.row.name, created_at=self.row.created_at, models=self.models())

    def remove(self) -> None:
        self.connection.execute(delete(apps).where(self._own(apps)))

    def linked(self) -> app.Selection:
        return app.Selection.from_json(self.row.linked)

    def models(self) -> list[rest.AppModel]:
        rows = self.connection.execute(
            select(app_models).where(self._own(app_models)).order_by(app_models.c.name)
        )
        return [rest.AppModel.model_validate(row._mapping) for row in rows]

    def needs(self) -> list[Needs]:
        return [Needs(**vars(package)) for model in self.models() for package in model.packages]

    def put_model(self, model: rest.AppModel) -> rest.Change:
        self._put(app_models, "name", rest.MAX_MODELS, **model.model_dump(mode="json"))
        return self.relink(prune=False)

    def remove_model(self, name: str) -> rest.Change | None:
        found = self.connection.execute(
            delete(app_models).where(self._own(app_models), app_models.c.name == name)
        )
        return self.relink(prune=True) if found.rowcount else None

    def relink(self, *, prune: bool) -> rest.Change:
        earlier = self.linked()
        linked = app.settle(app.select(self.needs()), None if prune else earlier)
        change = update(apps).where(self._own(apps)).values(linked=linked.to_json())
        self.row = self.connection.execute(change.returning(apps)).one()
        return rest.Change(
            rebuild=linked != earlier, added=earlier.additions(linked), removed=linked.additions(earlier)
        )

    def put_build(self, name: str, facts: BuildFacts, operators: OperatorList | None) -> None:
        values = {
            "facts": facts.model_dump(include=set(BuildFacts.model_fields)),
            "operators": operators and list_text(operators),
        }
        self._put(app_builds, "build", rest.MAX_BUILDS, build=name, created_at=NOW, **values)

    def remove_build(self, name: str) -> bool:
        statement = delete(app_builds).where(self._own(app_builds), app_builds.c.build == name)
        return bool(self.connection.execute(statement).rowcount)

    def builds(self, name: str | None = None) -> list[AppBuild]:
        """Oldest first; with `name`, that one alone."""
        return [_app_build(row) for row in self._build_rows(name)]

    def build_names(self) -> list[str]:
        """Oldest first."""
        query = select(app_builds.c.build).where(self._own(app_builds))
        return list(self.connection.scalars(query.order_by(app_builds.c.created_at, app_builds.c.build)))

    def describe_builds(self, name: str | None = None) -> list[rest.ShippedBuild]:
        described = []
        for row in self._build_rows(name):
            linked = _app_build(row).operators
            roots = linked.roots if linked else None
            described.append(
                rest.ShippedBuild(build=row.build, operators=roots, created_at=row.created_at, **row.facts)
            )
        return described

    def _build_rows(self, name: str | None) -> list[Row[Any]]:
        query = (
            select(app_builds)
            .where(self._own(app_builds))
            .order_by(app_builds.c.created_at, app_builds.c.build)
        )
        return list(
            self.connection.execute(query if name is None else query.where(app_builds.c.build == name))
        )


def _app_build(row: Row[Any]) -> AppBuild:
    linked = parse_list(row.operators, row.build) if row.operators else None
    return BuildFacts.model_validate(row.facts).app_build(row.build, linked)
