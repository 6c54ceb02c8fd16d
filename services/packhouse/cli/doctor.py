"""`packhouse doctor`: says what this machine can do."""

import os
import platform
import sys

from packhouse.cli import extras
from packhouse.cli.options import Json
from packhouse.cli.output import print_json
from packhouse_shared.errors import PackhouseError


def doctor(as_json: Json = False) -> None:
    """Say what this machine can build, verify and serve."""
    system = f"{platform.system()} {platform.machine()}"
    findings = {
        "machine": f"{system}, {os.cpu_count()} cores, Python {platform.python_version()}",
        "client": "submit, release, inspect and ops work",
        "server": _absent("server") or "serve works",
    }
    findings |= {"build": absent} if (absent := _absent("worker")) else _worker()
    if as_json:
        print_json(findings)
    else:
        print("\n".join(f"{name:<12}{text}" for name, text in findings.items()))


def _absent(extra: str) -> str | None:
    missing = extras.missing_modules(extra)
    return f"no: {', '.join(missing)} missing. Run: {extras.install_line(extra)}" if missing else None


def _worker() -> dict[str, str]:
    import tempfile
    import threading
    from pathlib import Path

    from packhouse import local
    from packhouse_shared.settings.worker import WorkerSettings
    from packhouse_shared.units import size_text
    from packhouse_workers.pipeline import tool_versions
    from packhouse_workers.sandbox import Errand, sandbox_support

    settings, sandbox = WorkerSettings(), sandbox_support()
    findings = {"tools": ", ".join(f"{tool} {version}" for tool, version in tool_versions().items())}
    with local.children() as children, tempfile.TemporaryDirectory() as work:
        errand = Errand("packhouse_workers.stages.abilities:report", {}, Path(work))
        try:
            findings |= children.run(
                errand, on_progress=lambda _: None, on_log=lambda _: None, cancel=threading.Event()
            )
        except PackhouseError as error:
            findings["build"] = f"no: {error}"
    on_mac = sys.platform == "darwin"
    return findings | {
        "verify": "Core ML runs "
        + ("in Core ML and in the emulator" if on_mac else "only in the emulator; a Mac can run it for real"),
        "sandbox": "a server can isolate models that carry code"
        if sandbox.available
        else f"no: {sandbox.reason}",
        "cache": f"{settings.cache_dir}, up to {size_text(settings.cache_size)}",
    }
