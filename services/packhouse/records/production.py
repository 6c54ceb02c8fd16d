"""Keeps each app's models in production in step with the production channel."""

from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import select

from packhouse.operators.rest import AppModel
from packhouse.records import apps
from packhouse.records.registry import StoredModel
from packhouse.release.policy import DEFAULT_CHANNEL
from packhouse_shared.records.tables import app_models


@contextmanager
def followed_by_apps(model: StoredModel) -> Iterator[None]:
    """Around a move of a channel. An app that was given a version of its own, off the channel, keeps it."""
    connection = model.connection
    holding = select(app_models.c.app).filter_by(project=model.project, name=model.name)
    # Apps are locked before models, as when a release is published.
    names = connection.scalars(holding.order_by(app_models.c.app)).all()
    holders = [apps.find(connection, model.project, name, lock=True) for name in names]
    model.exists(lock=True)
    before = model.stack(DEFAULT_CHANNEL)
    yield
    after = model.stack(DEFAULT_CHANNEL)
    if before[:1] == after[:1] or not (current := model.pinned(after[0])):
        return
    replaced = {*before[:1], *(set(before) - set(after))}
    for app in filter(None, holders):
        if any(each.name == model.name and each.version in replaced for each in app.models()):
            needs = [package.needs for package in current.packages]
            app.put_model(
                AppModel(name=model.name, version=current.version, build_id=current.build_id, packages=needs)
            )
