"""The text that the form for a new build starts from."""

from collections.abc import Collection
from contextlib import suppress
from typing import Any

from packhouse.web.build_view import as_yaml
from packhouse_shared.config import BuildConfig, parse_submitted
from packhouse_shared.config.hub_address import read_hub_address
from packhouse_shared.documents import parse_document
from packhouse_shared.errors import InputError

EXAMPLE = """\
name: embeddings
version: 1
source:
  huggingface: sentence-transformers/all-MiniLM-L6-v2
targets:
  - {format: coreml}
  - {format: executorch, backend: xnnpack}
gates:
  min_psnr_db: 30
"""


def for_hub_address(text: str) -> str | None:
    """A whole config, if the text is only the address of a model on the hub."""
    if (address := read_hub_address(text)) is None:
        return None
    source = {"huggingface": address[0]} | ({"revision": address[1]} if address[1] else {})
    return as_yaml(
        {"name": address[0].rpartition("/")[2], "source": source, "targets": ["coreml", "executorch"]}
    )


def editable(config: BuildConfig, typed: str | None, files: Collection[str]) -> str:
    """The user's own text, unless there is none or its paths are not those of the uploaded files."""
    with suppress(InputError):
        parse_submitted(parse_document(typed or "", "config").data, files)
        return typed or ""
    return as_yaml(_shortest(config))


def _shortest(config: BuildConfig) -> dict[str, Any]:
    """Without defaults, and without names that were made from options and would outlive a change to them."""
    data = config.model_dump(mode="json", exclude_defaults=True)
    data = {"name": config.name, "version": config.version} | data
    for target in data["targets"]:
        options = {str(value) for key, value in target.items() if key != "name"}
        if set(target["name"].split("-")) <= {part for option in options for part in option.split("-")}:
            del target["name"]
    return data
