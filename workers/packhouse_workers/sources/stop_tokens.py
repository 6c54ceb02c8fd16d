"""The tokens that end a text, as a Hugging Face model's settings name them."""

import json
from pathlib import Path


def stop_tokens(folder: Path) -> list[int]:
    for path in (folder / "generation_config.json", folder / "config.json"):
        stated = json.loads(path.read_bytes()).get("eos_token_id") if path.exists() else None
        if stated is not None:
            return stated if isinstance(stated, list) else [stated]
    return []
