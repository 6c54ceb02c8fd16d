"""Model configs: their schema, and loading them with errors that name the file, line and key."""

from packhouse_shared.config.build import BuildConfig, Source
from packhouse_shared.config.files import Bundle, LoadedConfig, bundle, parse_submitted
from packhouse_shared.config.gates import Gates
from packhouse_shared.config.inputs import Image, Input, MethodConfig
from packhouse_shared.config.load import load_config
from packhouse_shared.config.targets import CoreMLTarget, ExecuTorchTarget, LiteTarget, Target

__all__ = [
    "BuildConfig",
    "Bundle",
    "CoreMLTarget",
    "ExecuTorchTarget",
    "Gates",
    "Image",
    "Input",
    "LiteTarget",
    "LoadedConfig",
    "MethodConfig",
    "Source",
    "Target",
    "bundle",
    "load_config",
    "parse_submitted",
]
