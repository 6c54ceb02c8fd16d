"""Imports coremltools without the other frameworks that it would load, which are most of its start-up."""

import sys
from importlib import import_module

_UNUSED = (
    "sklearn",
    "xgboost",
    "libsvm",
    "tensorflow",
    "torchvision",
    "torchaudio",
    "torchao",
    "executorch",
    "transformers",
    "scipy",
)

_loaded = {name: sys.modules.get(name) for name in _UNUSED}
sys.modules.update(dict.fromkeys(_UNUSED))  # type: ignore[arg-type]  # None makes an import fail
try:
    import_module("coremltools")
finally:
    for _name, _module in _loaded.items():
        if _module:
            sys.modules[_name] = _module
        else:
            del sys.modules[_name]
