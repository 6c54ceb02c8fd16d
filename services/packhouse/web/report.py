"""`report.html`: the build page as one file that loads nothing and runs no script."""

import base64
import hashlib
import sys
from pathlib import Path

from packhouse_shared.config.targets import MANIFEST_FILE
from packhouse_shared.manifest import Manifest

REPORT_FILE = "report.html"
_MARK = "<!doctype html><!-- packhouse report "
_HERE = Path(__file__).parent


def write_report(out: Path) -> None:
    """Of the manifest in `out`. The build stands without it, so a failure is only a warning."""
    try:
        _write(out / REPORT_FILE, (out / MANIFEST_FILE).read_bytes())
    except OSError as error:
        print(f"warning: {out / REPORT_FILE} was not written: {error.strerror}", file=sys.stderr)


def _write(path: Path, manifest: bytes) -> None:
    style = (_HERE / "static/app.css").read_text(encoding="utf-8")
    first_line = f"{_MARK}{hashlib.sha256(manifest + style.encode()).hexdigest()} -->\n"
    earlier = path.read_bytes() if path.exists() else _MARK.encode()
    if not earlier.startswith(_MARK.encode()):
        raise FileExistsError(0, "a file that packhouse didn't make has that name")
    # An unchanged build takes less time than loading the templates would.
    if earlier.startswith(first_line.encode()) and earlier.endswith(b"</html>"):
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
