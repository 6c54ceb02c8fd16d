"""Fetches a model's files from the Hugging Face hub. Runs in the parent, as children have no network."""

import json
import os
import shutil
from pathlib import Path, PurePosixPath

from packhouse_shared.config.build import COMMIT
from packhouse_shared.errors import InputError, MachineError

# Configs, tokenizers and preprocessors. Code and pickles are never fetched.
_WANTED_SUFFIXES = (".json", ".txt", ".model", ".jinja")
_OFFLINE_VARIABLES = ("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE")
_LOOKUP_SECONDS = 3


def _is_wanted(name: str) -> bool:
    is_weights = name.endswith(".safetensors") and name.startswith(("model.safetensors", "model-"))
    return is_weights or (name.endswith(_WANTED_SUFFIXES) and len(PurePosixPath(name).parts) <= 2)


def current_commit(model_id: str, revision: str | None) -> str | None:
    """What a public model's branch or tag points to, or None where only `fetch` can tell.

    Importing the hub's own client would take longer than all the rest of a cached build.
    """
    from http.client import HTTPException
    from urllib.parse import quote
    from urllib.request import urlopen

    if revision and COMMIT.fullmatch(revision):
        return revision
    if any(os.environ.get(name, "").upper() in ("1", "ON", "YES", "TRUE") for name in _OFFLINE_VARIABLES):
        return None
    endpoint = os.environ.get("HF_ENDPOINT", "https://huggingface.co").rstrip("/")
    url = f"{endpoint}/api/models/{quote(model_id)}/revision/{quote(revision or 'main', safe='')}"
    try:
        with urlopen(url, timeout=_LOOKUP_SECONDS) as answer:
            commit = str(json.load(answer)["sha"])
    except (OSError, HTTPException, ValueError, KeyError, TypeError):
        return None
    return commit if COMMIT.fullmatch(commit) else None


def fetch(model_id: str, revision: str | None, into: Path) -> str:
    """Lays the model's files out in `into`, and returns the commit that they came from."""
    import httpx
    from huggingface_hub import errors, snapshot_download
    from huggingface_hub.utils import disable_progress_bars  # type: ignore[attr-defined]

    disable_progress_bars()
    patterns = ["model.safetensors", "model-*.safetensors", *(f"*{suffix}" for suffix in _WANTED_SUFFIXES)]
    try:
        snapshot = Path(snapshot_download(model_id, revision=revision, allow_patterns=patterns))
    except errors.RevisionNotFoundError:
        raise InputError(f"source.revision: {model_id} has no revision {revision!r}") from None
    except (errors.HfHubHTTPError, errors.LocalEntryNotFoundError, httpx.HTTPError, OSError) as error:
        status = getattr(getattr(error.__cause__ or error, "response", None), "status_code", None)
        if isinstance(error, errors.RepositoryNotFoundError) or status in (401, 403, 404):
            raise InputError(
                f"source.huggingface: {model_id!r} is neither a folder nor a model that the hub gives out; "
                "check the spelling, or set HF_TOKEN for a private one"
            ) from None
        raise MachineError(f"can't fetch {model_id} from the hub: {str(error).splitlines()[0]}") from None
    except errors.HFValidationError as error:
        raise InputError(f"source.huggingface: {error}") from None

    # The cache is a web of links among every user's models; a child is shown this model alone.
    for file in snapshot.rglob("*"):
        name = file.relative_to(snapshot).as_posix()
        if file.is_file() and _is_wanted(name):
            (into / name).parent.mkdir(parents=True, exist_ok=True)
            try:
                os.link(file.resolve(), into / name)
            except OSError:
                shutil.copyfile(file, into / name)
    return snapshot.name
