"""Every group of routes."""

from importlib import import_module

from fastapi import APIRouter

# Each module has a `router`, which carries its own prefix.
_MODULES = (
    "packhouse.api.blobs",
    "packhouse.api.builds",
    "packhouse.api.streams",
    "packhouse.api.apps",
    "packhouse.api.benchmarks",
    "packhouse.api.runners",
    "packhouse.api.models",
    "packhouse.api.releases",
    "packhouse.api.delivery",
    "packhouse.api.webhooks",
    "packhouse.api.triggers",
    "packhouse.api.schemas",
    "packhouse.api.health",
    "packhouse.web.pages",
)


def routers() -> list[APIRouter]:
    return [import_module(name).router for name in _MODULES]
