"""A pytest plugin that puts the emulator in Core ML's place, to run coremltools' own tests against it.

Those tests hold the values that Apple expects from Core ML on a Mac, which makes them an oracle for ours.
"""

import gc
import json
import os
import random
import re
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
import torch

from packhouse_shared.readers.mil import read_model
from packhouse_workers.mil import Executor
from packhouse_workers.mil.hazards import SumWatcher

os.environ |= {"PYMIL_TEST_TARGETS": "mlprogram", "INCLUDE_MIL_FP32_UNIT_TESTS": "1"}

_LEFT_OUT = re.compile(
    "|".join(
        [
            # These run no model.
            r"::test_\w*(builder_eval|invalid|inference|default_value)",
            # This counts casts that only fp16 has.
            r"iOS15/.*TestResample::",
            # Its box lies wholly outside the image, yet it expects the whole image back.
            r"iOS15/.*TestCropResize::",
        ]
    )
)

_running = set()
_confirmed = set()


def pytest_addoption(parser):
    parser.addoption("--cases", type=int, default=1, help="how many of each test's cases to run")
    parser.addoption("--confirmed", type=Path, help="where to list the operators that passing tests ran")


def _executor(model):
    if model.package_path is None:
        pytest.skip("not an ML Program")
    return Executor(read_model(model.package_path))


def _predict(model, data, state=None):
    executor = _executor(model)
    function = executor.model.function(model.function_name)
    inputs = {name: torch.from_numpy(np.array(value)) for name, value in data.items()}
    outputs = executor.run(inputs, function.name, state=state, observer=SumWatcher())
    _running.update(operation.type for operation in function.block.walk())
    return {name: np.atleast_1d(value.numpy()) for name, value in outputs.items()}


def pytest_configure(config):
    import coremltools as ct

    # Set before the test modules copy them.
    ct._deps._IS_MACOS = True
    ct.models.utils._macos_version = lambda: (26, 0)
    ct.models.MLModel.predict = _predict
    ct.models.MLModel.make_state = lambda model: _executor(model).new_state(model.function_name)
    torch.set_num_threads(1)

    from coremltools.converters.mil import testing_utils

    compare, convert = testing_utils.compare_backend, testing_utils.ct_convert

    def compare_backend(mlmodel, *arguments, atol=1e-4, rtol=1e-5, **options):
        # Expected values are often typed to three places, or worked out in another precision.
        floor = 2e-2 if "fp16" in str(mlmodel._mil_program) else 2e-3
        return compare(mlmodel, *arguments, atol=max(atol, floor), rtol=max(rtol, floor), **options)

    def ct_convert(program, *arguments, **options):
        # Passes could fold or fuse the operator under test. A PyTorch model needs them to convert at all.
        if options.get("source") == "milinternal" and not options.get("pass_pipeline"):
            options["pass_pipeline"] = ct.PassPipeline.EMPTY
        return convert(program, *arguments, **options)

    testing_utils.compare_backend = compare_backend
    testing_utils.ct_convert = ct_convert


def _parameters(item):
    return item.callspec.params if hasattr(item, "callspec") else {}


def _is_fp16(item):
    """In fp16 those tests allow an error of 0.5, which would hide real faults."""
    backend = _parameters(item).get("backend")
    return "fp16" in (backend if isinstance(backend, tuple) else [getattr(backend, "precision", None)])


def pytest_collection_modifyitems(config, items):
    """Of tens of thousands of cases, this takes a seeded few for each test and each mode that it has."""
    tests = defaultdict(list)
    for item in items:
        if not item.get_closest_marker("xfail") and not _LEFT_OUT.search(item.nodeid):
            tests[f"{item.nodeid.partition('[')[0]} {_parameters(item).get('mode')}"].append(item)
    items.clear()
    for name, cases in tests.items():
        cases = [case for case in cases if not _is_fp16(case)] or cases
        items += random.Random(name).sample(cases, min(config.option.cases, len(cases)))
    # Each conversion ends with a full collection, which would walk all those cases again.
    gc.freeze()


def pytest_runtest_setup(item):
    _running.clear()
    for seed in (random.seed, np.random.seed, torch.manual_seed):
        seed(0)


def pytest_runtest_logreport(report):
    if report.when == "call" and report.passed:
        _confirmed.update(_running)


def pytest_sessionfinish(session):
    if session.config.option.confirmed:
        session.config.option.confirmed.write_text(json.dumps(sorted(_confirmed)))
