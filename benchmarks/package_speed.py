"""Times our ExecuTorch packages beside the stock script's, in the same runtime and on the same inputs.

    python benchmarks/package_speed.py [MODEL_ID...] [--schemes none int8] [--keep FOLDER]

The stock script's int8 is static for a convolutional model, and dynamic for a transformer. Calls alternate
between the two, and each figure is a median of CPU time.
"""

import argparse
import json
import statistics
import tempfile
import time
from pathlib import Path

import plain_script
import torch
from executorch.extension.pybindings.portable_lib import _unsafe_reset_threadpool
from executorch.runtime import Runtime

import packhouse
from packhouse_shared.settings.worker import WorkerSettings
from packhouse_workers import pipeline
from packhouse_workers.sandbox import Children

MODELS = [
    "microsoft/resnet-50",
    "sentence-transformers/all-MiniLM-L6-v2",
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    "facebook/dinov2-small",
    "google/vit-base-patch16-224",
]
_CALLS = 15


def ours(model: str, scheme: str, folder: Path, children: Children) -> Path:
    # The stock script has no gate.
    gates = {"min_psnr_db": 0, "min_top1_agreement": 0}
    target = {"format": "executorch", "compression": scheme}
    config = {"name": "model", "source": {"huggingface": model}, "samples": "generated"}
    (folder / "model.json").write_text(json.dumps(config | {"targets": [target], "gates": gates}))
    manifest = packhouse.build(folder / "model.json", folder / "ours", pipeline.Context(children))
    return folder / "ours" / manifest.packages[0].path


def median_seconds(paths: list[Path], inputs: tuple[torch.Tensor, ...]) -> list[float]:
    programs = [Runtime.get().load_program(path) for path in paths]
    methods = [program.load_method("forward") for program in programs]
    times: list[list[float]] = [[] for _ in paths]
    for _ in range(_CALLS):
        for method, own in zip(methods, times, strict=True):
            start = time.process_time()
            method.execute(inputs)
            own.append(time.process_time() - start)
    return [statistics.median(each) for each in times]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--schemes", nargs="+", default=["none", "int8"])
    parser.add_argument("--keep", type=Path, help="keeps the stock packages, which are slow to make")
    options = parser.parse_args()
    _unsafe_reset_threadpool(1)
    ratios = []
    print("| model | compression | stock | ours | times as fast |\n|---|---|---|---|---|")
    with Children(WorkerSettings(), confine=False) as children, tempfile.TemporaryDirectory() as work:
        for model in options.models:
            module, inputs = plain_script.load(model)
            for scheme in options.schemes:
                plain = scheme.partition("-")[0]
                folder = (options.keep or Path(work)) / f"{model.replace('/', '--')}-{plain}"
                folder.mkdir(parents=True, exist_ok=True)
                if not (folder / "model.pte").exists():
                    with torch.no_grad():
                        plain_script.executorch(module, inputs, plain, folder)
                stock, own = median_seconds(
                    [folder / "model.pte", ours(model, scheme, folder, children)], inputs
                )
                ratios.append(stock / own)
                print(
                    f"| {model} | {scheme} | {stock * 1e3:.0f} ms | {own * 1e3:.0f} ms | {ratios[-1]:.2f} |",
                    flush=True,
                )
    print(
        f"\nThe least is {min(ratios):.2f}, and the geometric mean {statistics.geometric_mean(ratios):.2f}."
    )


if __name__ == "__main__":
    main()
