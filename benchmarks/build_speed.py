"""Times `packhouse build`, verification included, beside the plain script, alternating. Needs idle cores.

python benchmarks/build_speed.py [MODEL_ID...]
python benchmarks/build_speed.py --memory
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

import packhouse
from packhouse_shared.settings.worker import WorkerSettings
from packhouse_workers import pipeline
from packhouse_workers.sandbox import Children

MODELS = ["microsoft/resnet-50", "sentence-transformers/all-MiniLM-L6-v2"]
ALONE = ["coreml-none", "executorch-none"]
TOGETHER = [*ALONE, "coreml-int8", "coreml-palette4", "executorch-int8"]
BY_SIZE: dict[str, dict[str, Any]] = {
    "sentence-transformers/all-MiniLM-L6-v2": {},
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english": {},
    "facebook/bart-large-cnn": {"methods": ["encoder"]},
}


@dataclass
class Run:
    seconds: float
    # Of the largest process.
    peak_bytes: int
    passed: bool


def timed(command: list[Any], cache: Path) -> Run:
    start, peak = time.perf_counter(), 0
    environment = os.environ | {"PACKHOUSE_CACHE_DIR": str(cache)}
    process = psutil.Popen(
        [sys.executable, *command], env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    while True:
        with suppress(psutil.Error):
            peak = max(
                peak, *(each.memory_info().rss for each in (process, *process.children(recursive=True)))
            )
        with suppress(psutil.TimeoutExpired):
            return Run(passed=process.wait(0.05) == 0, seconds=time.perf_counter() - start, peak_bytes=peak)


def config_for(model: str, variants: list[str]) -> dict[str, Any]:
    targets = [dict(zip(("format", "compression"), each.split("-"), strict=True)) for each in variants]
    # The script has no gate, and a miss would add a second attempt to our side alone.
    return {
        "name": "model",
        "source": {"huggingface": model},
        "samples": "generated",
        "targets": targets,
        "gates": {"min_psnr_db": 0},
    }


def ours(config: dict[str, Any], work: Path) -> Run:
    (work / "model.json").write_text(json.dumps(config))
    run = timed(["-m", "packhouse", "build", work / "model.json", "--out", work / "out"], work / "cache")
    assert run.passed, f"packhouse failed on {config}"
    return run


def warm(config: dict[str, Any], children: Children, work: Path) -> float:
    (work / "model.json").write_text(json.dumps(config))
    start = time.perf_counter()
    assert packhouse.build(work / "model.json", work / "warm", pipeline.Context(children)).passed
    return time.perf_counter() - start


def row(work: str, script: float | None, own: float, unit: str = "s") -> None:
    baseline = ["fails", ""] if script is None else [f"{script:.1f} {unit}", f"{script / own:.1f}"]
    print(f"| {work} | {baseline[0]} | {own:.1f} {unit} | {baseline[1]} |", flush=True)


def compare(model: str, children: Children, work: Path) -> None:
    print(f"\n| {model} | script | packhouse | ratio |\n|---|---|---|---|")
    scripts = {}
    for variant in TOGETHER:
        (folder := work / variant).mkdir()
        script = scripts[variant] = timed(
            [Path(__file__).with_name("plain_script.py"), model, variant, folder], folder
        )
        if variant in ALONE:
            config, baseline = config_for(model, [variant]), script.seconds if script.passed else None
            cold = ours(config, folder)
            row(f"{variant}, cold", baseline, cold.seconds)
            row(f"{variant}, warm worker", baseline, warm(config, children, folder))
            row(f"{variant}, peak memory", baseline and script.peak_bytes / 1e9, cold.peak_bytes / 1e9, "GB")
    config = config_for(model, TOGETHER)
    total = (
        sum(run.seconds for run in scripts.values()) if all(run.passed for run in scripts.values()) else None
    )
    row("five variants, cold", total, ours(config, work).seconds)
    again = sorted(ours(config, work).seconds for _ in range(5))
    print(f"| the same build again, five times | | {', '.join(f'{each:.2f}' for each in again)} s | |")
    changed = ours(config | {"gates": {"min_psnr_db": 1}}, work)
    print(f"| one gate changed | | {changed.seconds:.2f} s | |")
    if failed := [variant for variant, run in scripts.items() if not run.passed]:
        print(f"\nThe script fails on: {', '.join(failed)}")


def memory() -> None:
    print("| model | format | package | peak of one process |\n|---|---|---|---|")
    for model, rest in BY_SIZE.items():
        for variant in ALONE:
            with tempfile.TemporaryDirectory() as work:
                run = ours(config_for(model, [variant]) | rest, Path(work))
                size = json.loads(Path(work, "out/manifest.json").read_text())["packages"][0]["size_bytes"]
            print(
                f"| {model} | {variant} | {size / 1e6:.0f} MB | {run.peak_bytes / 1e9:.2f} GB |", flush=True
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--memory", action="store_true", help="show how peak memory grows with the model")
    options = parser.parse_args()
    if options.memory:
        return memory()
    with Children(WorkerSettings(), confine=False) as children:
        children.warm(pipeline.PRELOAD)
        for model in options.models:
            with tempfile.TemporaryDirectory() as work:
                # Waits for the imports, and downloads the model for both sides.
                warm(config_for(model, ALONE[:1]), children, Path(work))
                compare(model, children, Path(work))
    return None


if __name__ == "__main__":
    main()
