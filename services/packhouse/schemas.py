"""The JSON Schemas of the files that people write."""

import json
from typing import Literal

Kind = Literal["config", "release"]


def schema_text(kind: Kind) -> str:
    # Imported here, as the command line reads `Kind` whenever it starts.
    from packhouse.release.file import ReleaseFile
    from packhouse_shared.config import BuildConfig
    from packhouse_shared.config.editors import editor_schema

    model = BuildConfig if kind == "config" else ReleaseFile
    return json.dumps(editor_schema(model, f"packhouse {kind} file"), indent=1) + "\n"
