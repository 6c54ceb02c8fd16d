"""Loads whichever source a config names."""

import random
from pathlib import Path

import numpy as np
import torch

from packhouse_shared.config import BuildConfig
from packhouse_shared.config.files import locate
from packhouse_shared.documents import suggestion
from packhouse_shared.errors import InputError
from packhouse_workers.sources.model import SourceModel
from packhouse_workers.sources.python_file import load_python
from packhouse_workers.sources.saved_file import load_saved_file


def load_source(config: BuildConfig, root: Path, model_folder: Path | None) -> SourceModel:
    # A function that leaves its weights random still gives the same model on every build.
    torch.manual_seed(config.seed)
    np.random.seed(config.seed)
    random.seed(config.seed)
    if model_folder:
        from packhouse_workers.sources.huggingface import load_folder

        model = load_folder(config, model_folder)
    elif config.source.file:
        model = load_saved_file(config, locate(root, config.source.file))
    else:
        model = load_python(config, root)

    methods = {method.name: method for method in model.methods}
    for name in config.methods:
        if name not in methods:
            raise InputError(f"methods.{name}: the model has no such method; {suggestion(name, methods)}")
    model.methods = [methods[name] for name in config.methods or methods]
    return model
