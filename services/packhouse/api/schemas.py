"""JSON Schemas for editors, which can't send a token."""

from functools import cache

from fastapi import APIRouter, Response

from packhouse.schemas import schema_text

router = APIRouter(tags=["schemas"])

_text = cache(schema_text)


@router.get("/schemas/config.json")
def config_schema() -> Response:
    """The JSON Schema of a model config."""
    return Response(_text("config"), media_type="application/json")


@router.get("/schemas/release.json")
def release_schema() -> Response:
    """The JSON Schema of a release file."""
    return Response(_text("release"), media_type="application/json")
