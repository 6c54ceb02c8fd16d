"""Reads the address of a model's page on the hub, as copied from a browser."""

import re
from urllib.parse import unquote

_ADDRESS = re.compile(
    r"(?:https?://)?(?:www\.)?(?:huggingface|hf)\.co/(?!(?:datasets|spaces|collections)/)"
    r"(?P<id>[\w.-]+(?:/[\w.-]+)??)(?:/(?:tree|blob|resolve|commit)/(?P<revision>[^/?#]+)[^?#]*)?/?(?:[?#].*)?",
    re.ASCII | re.IGNORECASE,
)


def read_hub_address(text: str) -> tuple[str, str | None] | None:
    """The model's id, and the revision if it is not the default one. None for any other text."""
    match = _ADDRESS.fullmatch(text.strip())
    if match is None:
        return None
    revision = unquote(match["revision"] or "main")
    return match["id"], None if revision == "main" else revision
