"""`report.html`: the build page as one file that loads nothing and runs no script."""

import base64
import hashlib
import os
import sys
from pathlib import Path

from packhouse_shared.config.targets import MANIFEST_FILE
from packhouse_shared.manifest import Manifest
from packhouse_shared.outdir import REPORT_FILE, REPORT_MARK, is_report

_HERE = Path(__file__).parent


def write_report(staged: Path, out: Path) -> None:
    """Of the build in `staged`, which is about to move to `out`."""
    path, there = staged / REPORT_FILE, out / REPORT_FILE
    if os.path.lexists(there) and not is_report(there):
        print(f"warning: {there} was not written: a file of another origin has that name", file=sys.stderr)
        return
    manifest = (staged / MANIFEST_FILE).read_bytes()
    style = (_HERE / "static/app.css").read_text(encoding="utf-8")
    first_line = f"{REPORT_MARK}{hashlib.sha256(manifest + style.encode()).hexdigest()} -->\n"
    earlier = there.read_bytes() if there.exists() else b""
    # An unchanged build takes less time than loading the templates would.
    if earlier.startswith(first_line.encode()) and earlier.endswith(b"</html>"):
        path.write_bytes(earlier)
        return
    from packhouse.web.build_view import BuildView
    from packhouse.web.rendering import render

    page = render(
        "report.html",
        view=BuildView(Manifest.model_validate_json(manifest)),
        style=style,
        style_hash=base64.b64encode(hashlib.sha256(style.encode()).digest()).decode(),
    )
    path.write_bytes((first_line + page).encode())
