"""Sets our ONNX, LiteRT and Core AI packages beside those of each maker's documented script.

python benchmarks/makers.py WORK [WORD...]      real models whose row has every word, such as dinov2 onnx
python benchmarks/makers.py WORK --hard FOLDER  how many models each maker's converter passes alone

What is done is kept in WORK, and not done again: delete a row's `ours` to repeat it.
Times are CPU time on one thread. Our builds are cold, with the default gates and samples, but only four
samples for Core AI and for speech. It needs espeak-ng, and coreai-opt for Apple's int8.
"""

import argparse
import json
import os
import re
import runpy
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import wave
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import plain_script
import psutil
import torch
import transformers
from PIL import Image
from torch.utils._pytree import tree_leaves

from packhouse_shared.formats import FORMATS
from packhouse_shared.hashing import size_of
from packhouse_workers.formats import load_runtime
from packhouse_workers.sources.samples.stock import stock_items
from packhouse_workers.verify.runtime import call

MODELS = {
    "sentence-transformers/all-MiniLM-L6-v2": "text",
    "microsoft/resnet-50": "image",
    "facebook/dinov2-small": "image",
    "openai/whisper-tiny": "speech",
}
MAKERS = [name for name, row in FORMATS.items() if row.reader]
PASSING_DB = 40
FEW = 4


def cpu_seconds(*command: Any) -> float | None:
    """Of the command and all that it starts; None if it fails."""
    used: dict[int, float] = {}
    process = psutil.Popen([sys.executable, *command], stdout=sys.stderr)
    while process.poll() is None:
        with suppress(psutil.Error):
            used |= {
                each.pid: sum(each.cpu_times()[:2]) for each in (process, *process.children(recursive=True))
            }
        time.sleep(0.1)
    return None if process.returncode else sum(used.values())


def caller(path: Path, name: str, inputs: Any) -> Callable[[], list[torch.Tensor]]:
    """A maker's names are sorted by their numbers. An input that we add is a row of token types."""
    runtime = load_runtime(path, name)
    method = runtime.interface.methods[0]
    if name == "litert" and all(re.fullmatch(r"args_\d+", port.name) for port in method.inputs):
        for ports in (method.inputs, method.outputs):
            ports.sort(key=lambda port: int(port.name.rpartition("_")[2]))
    given = {port.name: each for port, each in zip(method.inputs, inputs, strict=False)}
    given |= {port.name: torch.zeros_like(inputs[0]) for port in method.inputs[len(inputs) :]}
    return lambda: list(call(runtime, method, given).values())


def psnr_db(expected: torch.Tensor, found: torch.Tensor) -> float:
    expected, found = (each.to(torch.complex128) for each in (expected, found.reshape(expected.shape)))
    error = (expected - found).abs().square().mean().sqrt()
    return float(20 * (expected.abs().max().clamp(min=1e-30) / error.clamp(min=1e-60)).log10())


def latencies(calls: list[Callable[[], Any]]) -> tuple[list[float], list[Any]]:
    """The median milliseconds of each, called in turns, and its result."""
    times: list[list[float]] = [[] for _ in calls]
    while len(times[0]) < 30 and sum(map(sum, times)) < 3:
        results = []
        for each, taken in zip(calls, times, strict=True):
            start = time.process_time()
            results.append(each())
            taken.append(time.process_time() - start)
    return [1000 * statistics.median(each) for each in times], results


def kept(file: Path, find: Callable[[], Any]) -> Any:
    if not file.exists():
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(find()))
    return json.loads(file.read_text())


def few_samples(kind: str, folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    texts = [str(item.content) for item in stock_items("text", folder)]
    texts = [" ".join(texts[5 * number :][:5]) for number in range(FEW)]
    if kind == "text":
        (folder / "texts.txt").write_text("\n".join(texts))
        return folder / "texts.txt"
    with tempfile.TemporaryDirectory() as scratch:
        for number, item in enumerate(stock_items("image", Path(scratch))[:FEW]):
            if kind == "image":
                shutil.copy(item.content, folder)
            else:
                subprocess.run(["espeak-ng", "-w", folder / f"{number}.wav", texts[number]], check=True)
    return folder


@cache
def reference(model_id: str) -> tuple[list[torch.Tensor], torch.Tensor]:
    """A real input, and the model's first output for it."""
    kind, processor = MODELS[model_id], transformers.AutoProcessor.from_pretrained(model_id)
    with tempfile.TemporaryDirectory() as folder:
        samples = few_samples(kind, Path(folder))
        if kind == "text":
            options = {"padding": "max_length", "max_length": 128, "return_token_type_ids": False}
            made = processor(samples.read_text().splitlines()[-1], return_tensors="pt", **options)
        elif kind == "image":
            made = processor(Image.open(max(samples.iterdir())).convert("RGB"), return_tensors="pt")
        else:
            with wave.open(str(max(samples.iterdir()))) as sound:
                heard = np.frombuffer(sound.readframes(-1), np.int16) / 2**15
                places = np.arange(0, len(heard), sound.getframerate() / 16_000)
            heard = np.interp(places, range(len(heard)), heard)
            made = processor(heard, sampling_rate=16_000, return_tensors="pt")
    inputs = list(made.values())
    return inputs, tree_leaves(plain_script.load(model_id)[0](*inputs))[0]


def build_ours(model_id: str, name: str, scheme: str, folder: Path) -> float | None:
    kind, target = MODELS[model_id], {"format": name, "compression": scheme}
    config: dict[str, Any] = {"name": "model", "source": {"huggingface": model_id}, "targets": [target]}
    if kind == "speech":
        config["methods"] = ["encoder"]
    if kind == "speech" or name == "coreai":
        config["samples"] = str(few_samples(kind, folder / "samples").relative_to(folder))
    (folder / "model.json").write_text(json.dumps(config))
    command = ("build", folder / "model.json", "--out", folder / "out", "--no-cache")
    return cpu_seconds("-m", "packhouse", *command)


def compare(model_id: str, name: str, scheme: str, work: Path) -> list[str]:
    ours, script = (work / f"{Path(model_id).name}-{name}-{scheme}" / side for side in ("ours", "script"))
    suffix = FORMATS[name].suffix
    command = (plain_script.__file__, model_id, f"{name}-{scheme}", script)
    seconds = {
        ours / f"out/{name}/Model{suffix}": kept(
            ours / "seconds.json", lambda: build_ours(model_id, name, scheme, ours)
        ),
        script / f"model{suffix}": kept(script / "seconds.json", lambda: cpu_seconds(*command)),
    }

    def cells() -> list[str]:
        inputs, expected = reference(model_id)
        made = [path for path, taken in seconds.items() if taken]
        times, results = latencies([caller(path, name, inputs) for path in made])
        figures = {
            path: f"{size_of(path) / 1e6:.1f}, {psnr_db(expected, found[0]):.0f}, {ms:.1f}, "
            f"{seconds[path]:.0f}"
            for path, ms, found in zip(made, times, results, strict=True)
        }
        return [figures.get(path, "fails") for path in seconds]

    return list(kept(ours / "cells.json", cells)) if any(seconds.values()) else ["fails", "fails"]


def passes_alone(script: Path, name: str, work: Path) -> bool:
    """In a fork, as a converter or a runtime may abort."""
    if child := os.fork():
        return os.waitpid(child, 0)[1] == 0
    passed = False
    try:
        os.dup2(2, 1)
        model, inputs = runpy.run_path(str(script))["build"]()
        plain_script.SCRIPTS[name](model.eval(), inputs, "none", work)
        found = caller(work / f"model{FORMATS[name].suffix}", name, inputs)()
        pairs = zip(tree_leaves(model(*inputs)), found, strict=True)
        passed = all(psnr_db(*pair) >= PASSING_DB for pair in pairs)
    except Exception as error:
        print(f"{script.stem}: {type(error).__name__}: {str(error)[:200]}", file=sys.stderr, flush=True)
    finally:
        os._exit(not passed)


def count_alone(folder: Path, name: str, work: Path) -> None:
    __import__(f"packhouse_workers.formats.{name}.backend")
    scripts, failed = sorted(folder.glob("*.py")), []
    for script in scripts:
        own = work / "alone" / name / script.stem
        if not kept(own / "passes.json", partial(passes_alone, script, name, own)):
            failed.append(script.stem)
    print(f"{name} alone: {len(scripts) - len(failed)} of {len(scripts)} pass; not {', '.join(failed)}")


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--hard", type=Path, metavar="FOLDER")
    options = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)
    if options.hard:
        for name in options.words or MAKERS:
            count_alone(options.hard, name, options.work)
        return
    print(f"| model | format | scheme | ours: MB, dB, ms a call, s to build | the script |\n{'|---' * 5}|")
    for row in product(MODELS, MAKERS, ("none", "int8")):
        if all(word in " ".join(row) for word in options.words):
            print("|", " | ".join([*row, *compare(*row, options.work.absolute())]), "|", flush=True)


if __name__ == "__main__":
    main()
