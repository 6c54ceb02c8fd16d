"""Writes graphs as an ExecuTorch program for the CPU."""

import traceback
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from packhouse_shared.config import ExecuTorchTarget, Target
from packhouse_shared.errors import Cause, PackhouseError
from packhouse_shared.interface import Method
from packhouse_shared.task_file import read_task_file
from packhouse_workers.compression.apply import CompressedMethod
from packhouse_workers.diagnosis.faults import Diagnosis
from packhouse_workers.formats.backend import AnyBackend, Conversion, GraphBackend, LoweringError
from packhouse_workers.formats.executorch import attention, text_runner
from packhouse_workers.formats.executorch.compress import ExecuTorchStorage, write_weights
from packhouse_workers.formats.executorch.diagnose import load_trial, mend_with_xnnpack
from packhouse_workers.formats.executorch.dialect import BOUNDARY, DIALECT
from packhouse_workers.formats.executorch.program import lower, save
from packhouse_workers.ir.folder import CaptureIndex
from packhouse_workers.ir.graph import Graph
from packhouse_workers.ir.places import summary
from packhouse_workers.sandbox import progress
from packhouse_workers.sources.stop_tokens import stop_tokens
from packhouse_workers.verify.runtime import Runtime


def choose(target: Target, index: CaptureIndex) -> type[AnyBackend]:
    assert isinstance(target, ExecuTorchTarget)
    if target.backend == "coreml":
        from packhouse_workers.formats.executorch.coreml_backend import CoreMLDelegate

        return CoreMLDelegate
    return ExecuTorch


class ExecuTorch(GraphBackend):
    dialect = replace(
        DIALECT, accepts=lambda node: node.target in attention.OPERATORS or DIALECT.accepts(node)
    )
    boundary = BOUNDARY
    storage: ExecuTorchStorage

    def __init__(self, job: Conversion) -> None:
        super().__init__(job)
        assert isinstance(job.target, ExecuTorchTarget)
        self._delegate = job.target.backend
        self.storage = ExecuTorchStorage(self._delegate)

    def load_trial(self, graph: Graph, method: Method, folder: Path) -> Runtime:
        return load_trial(self._delegate, graph, method, folder)

    def mend(self, diagnosis: Diagnosis) -> None:
        if self._delegate == "xnnpack" and self.ledger.allows("keep-portable"):
            mend_with_xnnpack(diagnosis)
        else:
            super().mend(diagnosis)

    def _fit_to_runner(self, methods: Sequence[CompressedMethod]) -> dict[str, Any]:
        """Gives the constants that ExecuTorch's runners read from a model that writes text."""
        graph, method = methods[-1].graph, methods[-1].method
        if not attention.has_cache(graph):
            return {}
        assets = self.job.capture.folder.assets
        task = read_task_file(assets)
        stops = task.generation.stop_tokens if task and task.generation else stop_tokens(assets)
        constants = {"get_eos_ids": stops} if stops else {}
        if len(methods) > 1:
            return constants
        if task:
            text_runner.take_first_position_and_give_last_logits(graph, method)
        return constants | text_runner.metadata(method)

    def emit(self, methods: Sequence[CompressedMethod]) -> None:
        constants = self._fit_to_runner(methods)
        for each in methods:
            self.converted.warnings += write_weights(each.graph, each.weights, self.storage)
        progress(message=f"lowering to {self._delegate}")
        try:
            program = lower(
                [(each.graph, each.method) for each in methods],
                self._delegate,
                self.job.metadata,
                **constants,
            )
        except (PackhouseError, MemoryError):
            raise
        except Exception as error:
            traceback.print_exc()
            cause = Cause(summary(error), hint="try `backend: portable`; --verbose shows the whole error")
            raise LoweringError("ExecuTorch can't lower this model", [cause]) from None
        save(program, self._delegate, self.job.path, self.converted)
