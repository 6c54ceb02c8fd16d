"""What publishing a release changes: the registry, its channel, and the app's record."""

from sqlalchemy import Connection

from packhouse.operators.builds import BuildFacts
from packhouse.operators.rest import AppModel
from packhouse.records import apps
from packhouse.records.registry import RolledBackError, StoredModel
from packhouse.release.plan import Plan
from packhouse.release.policy import DEFAULT_CHANNEL
from packhouse_shared.records.database import Record


def publish(connection: Connection, release: Record, plan: Plan) -> None:
    apps.create(connection, release.project, release.app)
    app = apps.find(connection, release.project, release.app, lock=True)
    assert app is not None
    # The app's lock comes first, and then the models' in order of name, so that two releases can't deadlock.
    models = sorted(
        (built.pinned for built in plan.facts.models if built.pinned), key=lambda model: model.name
    )
    for model in models:
        stored, note = StoredModel(connection, release.project, model.name), f"release {release.id}"
        stored.exists(lock=True)
        if stored.rolled_back(model.version, release.channel):
            raise RolledBackError(f"{model.label} was rolled back")
        stored.register(model, release.created_by, note)
        stored.promote(release.channel, model.version, release.created_by, note)
    named = {each.build for each in plan.facts.policy.shipped}
    shipped = [each.build for each in plan.shipped if each.build.build in named]
    for build in (*shipped, *map(plan.as_recorded, plan.candidates)):
        facts = BuildFacts(**{key: getattr(build, key) for key in BuildFacts.model_fields})
        app.put_build(build.build, facts, build.operators)
    for candidate in plan.facts.policy.candidate:
        for model in models:
            StoredModel(connection, release.project, model.name).bundle(
                release.app, candidate.build, model.version
            )
    if release.channel == DEFAULT_CHANNEL:
        current = {(model.name, model.build_id) for model in app.models()}
        for model in plan.lock.models:
            if (model.name, model.build_id) not in current:
                needs = [package.needs for package in model.packages]
                app.put_model(
                    AppModel(name=model.name, version=model.version, build_id=model.build_id, packages=needs)
                )
