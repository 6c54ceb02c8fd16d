"""The pages' routes. They read the same records as the REST API, under the same tokens and scopes."""

from fastapi import APIRouter

from packhouse.web.pages import (
    apps,
    assets,
    benchmarks,
    builds,
    downloads,
    models,
    releases,
    runners,
    sign_in,
    submitting,
    trying,
    webhooks,
)

router = APIRouter(include_in_schema=False)
# `/builds/new` must come before a build's own address.
for _module in (
    assets, sign_in, submitting, builds, downloads, trying,
    models, apps, benchmarks, runners, releases, webhooks,
):  # fmt: skip
    router.include_router(_module.router)
