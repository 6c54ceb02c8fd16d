"""The self-test's children, with the emulator in Core ML's place and three faults put in."""

import os
from unittest.mock import Mock

import torch

from packhouse_shared.readers.mil import read_model
from packhouse_workers.bench.case_packages import *  # noqa: F403
from packhouse_workers.mil import Executor

# isort: split
import coremltools as ct
from coremltools.models.compute_plan import MLComputePlan


class WrongModel:
    def __init__(self, path, units, function):
        self.executor, self.units = Executor(read_model(path)), units
        self.operators = {each.type for each in self.executor.model.function().block.walk()}
        if "avg_pool" in self.operators and units == ct.ComputeUnit.CPU_AND_GPU:
            os.abort()

    def predict(self, data, state):
        outputs = self.executor.run({name: torch.tensor(each) for name, each in data.items()})
        if self.units == ct.ComputeUnit.CPU_AND_NE and "softplus" in self.operators:
            outputs = {name: each * (each < 10.4) for name, each in outputs.items()}
        if self.units == ct.ComputeUnit.ALL and "ties_0" in outputs:
            outputs["ties_0"] += 1
        return {name: each.numpy() for name, each in outputs.items()}


ct.models.CompiledMLModel = WrongModel
ct.utils.compile_model = lambda path, _: path
MLComputePlan.load_from_path = Mock(side_effect=RuntimeError)
