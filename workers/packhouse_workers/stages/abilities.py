"""The child process that finds out which formats and devices work on this machine."""

from importlib import import_module

import torch

from packhouse_shared.formats import FORMATS
from packhouse_shared.installs import install_line, missing_modules
from packhouse_workers.formats import backend_module, runtime_module


def report() -> dict[str, str]:
    findings = {}
    for name, row in FORMATS.items():
        if missing_modules(row.extra):
            findings[name] = f"no. Run: {install_line(row.extra)}"
            continue
        try:
            for module in (backend_module(name), runtime_module(name)):
                import_module(module)
        except Exception as error:
            findings[name] = f"no: {type(error).__name__}: {error}"
        else:
            findings[name] = "its converter and its runtime load"
    devices = {"cpu": True, "cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available()}
    return findings | {"bench": ", ".join(name for name, present in devices.items() if present)}
