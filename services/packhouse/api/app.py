"""Puts the routes, limits and error handling together."""

from importlib.metadata import version
from typing import Any

from fastapi import FastAPI

from packhouse.api import (
    apps,
    benchmarks,
    blobs,
    builds,
    delivery,
    health,
    models,
    problems,
    releases,
    runners,
    schemas,
    streams,
    triggers,
    webhooks,
)
from packhouse.api.limits import Limits
from packhouse.api.service import Service
from packhouse.web import pages
from packhouse.web.pages.frame import error_page

_ROUTES = (
    blobs, builds, streams, apps, benchmarks, runners, models, releases, delivery, webhooks, triggers,
    schemas, health, pages,
)  # fmt: skip


class _Api(FastAPI):
    def openapi(self) -> dict[str, Any]:
        if self.openapi_schema is None:
            problems.describe(super().openapi())
        return super().openapi()


def create_app(service: Service) -> FastAPI:
    # FastAPI's own documentation pages load scripts from other sites.
    app = _Api(
        title="packhouse", version=version("packhouse"), docs_url=None, redoc_url=None, redirect_slashes=False
    )
    app.state.service, app.state.error_page = service, error_page
    app.add_middleware(Limits, max_bytes=service.settings.max_body_size)
    problems.install(app)
    for group in _ROUTES:
        app.include_router(group.router)
    return app
