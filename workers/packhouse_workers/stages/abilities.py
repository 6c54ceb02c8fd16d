"""The child process that finds out which formats and devices work on this machine."""

from importlib import import_module

import torch

from packhouse_workers.formats import FORMATS


def report() -> dict[str, str]:
    findings = {}
    for each in FORMATS.values():
        try:
            for module in (*each.converter_imports, each.runner):
                import_module(module)
        except Exception as error:
            findings[each.name] = f"no: {type(error).__name__}: {error}"
        else:
            findings[each.name] = "its converter and its runtime load"
    devices = {"cpu": True, "cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available()}
    return findings | {"bench": ", ".join(name for name, present in devices.items() if present)}
