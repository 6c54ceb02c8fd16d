"""Kotlin for the runtimes that take tensors by name."""

from typing import NamedTuple

from packhouse.release.layout.calls import CallableModel
from packhouse.release.layout.rendering import Language


class NamedRuntime(NamedTuple):
    runner: str
    library: str


NAMED_RUNTIMES = {
    "litert": NamedRuntime("LiteRTRunner", "com.google.ai.edge.litert:litert:2.+"),
    "onnx": NamedRuntime("OnnxRunner", "com.microsoft.onnxruntime:onnxruntime-android:1.+"),
}


def named_runner(model: CallableModel, kotlin: Language) -> tuple[NamedRuntime, dict[str, str]]:
    """The runtime, with a function of the file alone as its runner; and that function's sources."""
    package = model.entry.package
    runtime, function = NAMED_RUNTIMES[package.format], f"open{model.name}"
    sources = {f"main/{stem}": kotlin.source(f"{stem}.kt") for stem in ("NamedRunner", runtime.runner)}
    sources[f"main/{model.name}Names"] = kotlin.render(
        "Names.kt", function=function, runner=runtime.runner, methods=package.methods
    )
    return runtime._replace(runner=function), sources
