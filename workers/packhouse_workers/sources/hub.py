"""Fetches a model's files from the Hugging Face hub. Runs in the parent, as children have no network."""

import glob
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from fnmatch import fnmatchcase
from pathlib import Path
from urllib.parse import quote

from packhouse_shared.config.build import COMMIT
from packhouse_shared.config.model_files import weight_names
from packhouse_shared.errors import InputError, MachineError

# Configs, tokenizers and preprocessors. Code and pickles are never fetched.
SETTINGS_SUFFIXES = (".json", ".txt", ".model", ".jinja", ".spm", ".codes", ".tokenizer", ".tiktoken")
# The weights of sentence-transformers' later steps, such as 2_Dense.
_STEP_WEIGHTS = "[0-9]*_*/model.safetensors"
_LOOKUP_SECONDS = 3


def current_commit(model_id: str, revision: str | None) -> str | None:
    """What a branch or tag points to, or None where only `fetch` can tell."""
    if revision and COMMIT.fullmatch(revision):
        return revision
    # HfApi takes longer to import, which an unchanged build would feel.
    from huggingface_hub import constants, errors, utils

    url = f"{constants.ENDPOINT}/api/models/{quote(model_id)}/revision/{quote(revision or 'main', safe='')}"
    try:
        answer = utils.get_session().get(url, headers=utils.build_hf_headers(), timeout=_LOOKUP_SECONDS)  # type: ignore[attr-defined]
        commit = str(answer.raise_for_status().json()["sha"])
    except (errors.HTTPError, OSError, ValueError, KeyError, TypeError):  # type: ignore[attr-defined]
        return None
    return commit if COMMIT.fullmatch(commit) else None


def fetch(model_id: str, revision: str | None, into: Path) -> str:
    """Lays the model's files out in `into`, and returns the commit that they came from."""
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils import disable_progress_bars  # type: ignore[attr-defined]

    disable_progress_bars()
    patterns = [f"*{suffix}" for suffix in SETTINGS_SUFFIXES]
    with _explaining(model_id, revision):
        snapshot = Path(snapshot_download(model_id, revision=revision, allow_patterns=patterns))
        patterns += ["model.safetensors", *map(glob.escape, weight_names(snapshot)), _STEP_WEIGHTS]
        snapshot_download(model_id, revision=snapshot.name, allow_patterns=patterns)

    # The cache is a web of links among every user's models; a child is shown this model alone.
    for file in (*snapshot.glob("*"), *snapshot.glob("*/*")):
        name = file.relative_to(snapshot).as_posix()
        if file.is_file() and any(fnmatchcase(name, pattern) for pattern in patterns):
            (into / name).parent.mkdir(parents=True, exist_ok=True)
            try:
                os.link(file.resolve(), into / name)
            except OSError:
                shutil.copyfile(file, into / name)
    return snapshot.name


@contextmanager
def _explaining(model_id: str, revision: str | None) -> Iterator[None]:
    from huggingface_hub import errors

    try:
        yield
    except (InputError, errors.HFValidationError) as error:
        raise InputError(f"source.huggingface: {error}") from None
    except errors.RevisionNotFoundError:
        raise InputError(f"source.revision: {model_id} has no revision {revision!r}") from None
    except MemoryError:
        raise
    # The client's errors have no common base, and come from several libraries.
    except Exception as error:
        cause = error if hasattr(error, "response") else error.__cause__ or error
        if isinstance(cause, errors.GatedRepoError):
            raise InputError(
                f"source.huggingface: {model_id} is gated; accept its terms on its page of the hub, "
                "and set HF_TOKEN to a token of that account"
            ) from None
        if getattr(getattr(cause, "response", None), "status_code", None) in (401, 403, 404):
            raise InputError(
                f"source.huggingface: {model_id!r} is neither a folder nor a model that the hub gives out; "
                "check the spelling, or set a valid HF_TOKEN for a private one"
            ) from None
        reason = str(cause).strip().partition("\n")[0] or type(cause).__name__
        raise MachineError(f"can't fetch {model_id} from the hub: {reason}") from None
