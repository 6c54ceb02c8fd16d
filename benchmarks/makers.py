"""Sets our ONNX, LiteRT and Core AI packages beside those of each maker's documented script.

python benchmarks/makers.py [WORD...]             real models whose row has every word, such as dinov2 onnx
python benchmarks/makers.py --hard FOLDER FORMAT  how many models the maker's converter passes alone

Times are CPU time on one thread. Accuracy is on the script's own random input, for both.
"""

import argparse
import json
import os
import re
import runpy
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import Any

import plain_script
import psutil
import torch
from torch.utils._pytree import tree_leaves

from packhouse_shared.formats import FORMATS
from packhouse_shared.hashing import size_of
from packhouse_workers.formats import load_runtime
from packhouse_workers.verify.runtime import call

MODELS: dict[str, dict[str, Any]] = {
    "sentence-transformers/all-MiniLM-L6-v2": {},
    "microsoft/resnet-50": {},
    "facebook/dinov2-small": {},
    "openai/whisper-tiny": {"methods": ["encoder"]},
}
MAKERS = [name for name, row in FORMATS.items() if row.reader]
PASSING_DB = 40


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


def latencies(calls: list[Callable[[], Any]]) -> list[float]:
    """The median milliseconds of each, called in turns."""
    times: list[list[float]] = [[] for _ in calls]
    while len(times[0]) < 2 or (len(times[0]) < 30 and sum(map(sum, times)) < 3):
        for each, taken in zip(calls, times, strict=True):
            start = time.process_time()
            each()
            taken.append(time.process_time() - start)
    return [1000 * statistics.median(each) for each in times]


def compare(model_id: str, name: str, scheme: str, work: Path) -> list[str]:
    # The scheme that rounds activations as ONNX Runtime's own tool does.
    target = {"format": name, "compression": "int8-dynamic" if (name, scheme) == ("onnx", "int8") else scheme}
    # The script has no gate, and a miss would add a second attempt to our side alone.
    config = {
        "name": "model",
        "source": {"huggingface": model_id},
        "samples": "generated",
        "targets": [target],
    }
    (work / "model.json").write_text(json.dumps(config | MODELS[model_id] | {"gates": {"min_psnr_db": 0}}))
    suffix = FORMATS[name].suffix
    seconds = {
        work / f"out/{name}/Model{suffix}": cpu_seconds(
            "-m", "packhouse", "build", work / "model.json", "--out", work / "out", "--no-cache"
        ),
        work / f"model{suffix}": None
        if (name, scheme) == ("coreai", "int8")
        else cpu_seconds(plain_script.__file__, model_id, f"{name}-{scheme}", work),
    }
    model, inputs = plain_script.load(model_id)
    expected = tree_leaves(model(*inputs))[0]
    calls = {path: caller(path, name, inputs) for path, taken in seconds.items() if taken}
    scores = {path: psnr_db(expected, each()[0]) for path, each in calls.items()}
    times = dict(zip(calls, latencies(list(calls.values())), strict=True))
    return [
        f"{size_of(path) / 1e6:.1f} MB, {scores[path]:.0f} dB, {times[path]:.0f} ms, {taken:.0f} s"
        if taken
        else "none"
        for path, taken in seconds.items()
    ]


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


def count_alone(folder: Path, name: str) -> None:
    __import__(f"packhouse_workers.formats.{name}.backend")
    scripts, failed = sorted(folder.glob("*.py")), []
    for script in scripts:
        with tempfile.TemporaryDirectory() as work:
            if not passes_alone(script, name, Path(work)):
                failed.append(script.stem)
    print(f"{name} alone: {len(scripts) - len(failed)} of {len(scripts)} pass; not {', '.join(failed)}")


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--hard", nargs=2, metavar=("FOLDER", "FORMAT"))
    options = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)
    if options.hard:
        count_alone(Path(options.hard[0]), options.hard[1])
        return
    print(
        "| model | format | scheme | ours: size, accuracy, latency, build | the maker's script |\n"
        + "|---" * 5
        + "|"
    )
    for row in product(MODELS, MAKERS, ("none", "int8")):
        if all(word in " ".join(row) for word in options.words):
            with tempfile.TemporaryDirectory() as work:
                print("|", " | ".join([*row, *compare(*row, Path(work))]), "|", flush=True)


if __name__ == "__main__":
    main()
