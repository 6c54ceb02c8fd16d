"""Kotlin for the runtimes that take tensors by name."""

from typing import NamedTuple

from packhouse.release.layout.calls import CallableModel
from packhouse.release.layout.rendering import Language


class NamedRuntime(NamedTuple):
    engine: str
    library: str


NAMED_RUNTIMES = {
    "litert": NamedRuntime("LiteRTEngine", "com.google.ai.edge.litert:litert:2.+"),
    "onnx": NamedRuntime("OnnxEngine", "com.microsoft.onnxruntime:onnxruntime-android:1.+"),
}


def named_engine(model: CallableModel, kotlin: Language) -> tuple[NamedRuntime, dict[str, str]]:
    """The runtime, with a function of the file alone as its engine; and that function's sources."""
    package = model.entry.package
    runtime, function = NAMED_RUNTIMES[package.format], f"open{model.name}"
    sources = {f"main/{stem}": kotlin.source(f"{stem}.kt") for stem in ("NamedEngine", runtime.engine)}
    sources[f"main/{model.name}Names"] = kotlin.render(
        "Names.kt", function=function, engine=runtime.engine, methods=package.methods
    )
    return runtime._replace(engine=function), sources
