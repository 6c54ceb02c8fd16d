"""CPU time of the Core ML emulator on one thread, as a ratio to the eager model in the same run."""

import logging
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import coremltools as ct
import torch
from transformers import ResNetConfig, ResNetModel

from packhouse_shared.readers.mil import read_model
from packhouse_workers.mil import Executor
from packhouse_workers.mil.hazards import SumWatcher


class ResNet50(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.body = ResNetModel(ResNetConfig())

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.body(x).pooler_output


def encoder() -> torch.nn.Module:
    layer = torch.nn.TransformerEncoderLayer(384, 12, 1536, activation="gelu", batch_first=True)
    return torch.nn.TransformerEncoder(layer, 6)


def seconds(work: Callable[[], object], repeats: int = 7) -> float:
    times = []
    for _ in range(repeats):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)


def measure(name: str, module: torch.nn.Module, x: torch.Tensor, path: Path) -> None:
    traced = torch.jit.trace(module.eval(), x, check_trace=False)
    ct.convert(traced, inputs=[ct.TensorType("x", x.shape)], minimum_deployment_target=ct.target.iOS17).save(
        str(path)
    )
    with torch.no_grad():
        eager = seconds(lambda: module(x))
    first = seconds(lambda: Executor(read_model(path)).run({"x": x}), 3)
    executor = Executor(read_model(path))
    later = seconds(lambda: executor.run({"x": x}))
    watched = seconds(lambda: executor.run({"x": x}, observer=SumWatcher()))
    print(
        f"{name}: eager {eager * 1000:.0f} ms; read and first run {first / eager:.1f}x, "
        f"later runs {later / eager:.1f}x, with sums watched {watched / eager:.1f}x"
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    torch.set_num_threads(1)
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as folder:
        measure("ResNet-50", ResNet50(), torch.randn(1, 3, 224, 224), Path(folder, "a.mlpackage"))
        measure("6-layer encoder", encoder(), torch.randn(1, 128, 384), Path(folder, "b.mlpackage"))
