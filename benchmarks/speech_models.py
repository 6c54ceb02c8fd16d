"""Whisper on one recording of up to 30 s: its transcripts, and a token's cost beside the export with no task.

python -m benchmarks.speech_models FOLDER RECORDING.wav
"""

import argparse
import json
import shutil
import statistics
import time
from pathlib import Path

import torch
from executorch.extension.pybindings import portable_lib

from benchmarks.language_models import made_once
from packhouse_shared.config.inputs import largest
from packhouse_workers.formats import load_runtime
from packhouse_workers.ir.tensors import torch_dtype
from packhouse_workers.verify.runtime import find_method

MODEL = "openai/whisper-tiny"
# Halfway through the words of 30 s.
POSITION = 48


def build(folder: Path, name: str, **keys: object) -> Path:
    config, out = folder / f"{name}.yaml", folder / name
    config.write_text(json.dumps({"name": "whisper", "source": {"huggingface": MODEL}} | keys))
    made_once(out, "-m", "packhouse", "build", config, "--out", out, "--no-cache")
    return out


def token_seconds(packages: dict[Path, str]) -> list[float]:
    """The CPU time of a call of each package's method. They take turns, so that each meets the same noise."""
    calls = []
    for path, name in packages.items():
        runtime = load_runtime(path, "executorch")
        method = find_method(runtime, name)
        inputs = {
            port.name: torch.rand([*map(largest, port.shape)]).to(torch_dtype(port.dtype))
            for port in method.inputs
        }
        print(f"{name} takes {', '.join(f'{key} {[*x.shape]}' for key, x in inputs.items())}")
        calls.append((runtime, method, inputs | {"cache_position": torch.tensor([POSITION])}))

    def seconds(runtime, method, inputs) -> float:
        start = time.thread_time()
        runtime.run(method, inputs)
        return time.thread_time() - start

    times = [[[seconds(*each) for _ in range(2)][1] for each in calls] for _ in range(20)]
    return [statistics.median(own) for own in zip(*times, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("recording", type=Path)
    options = parser.parse_args()
    folder = options.folder.absolute()
    (folder / "sounds").mkdir(parents=True, exist_ok=True)
    shutil.copy(options.recording, folder / "sounds")
    formats = ["executorch", "coreml"]
    ours = build(folder, "task", task="automatic-speech-recognition", samples="sounds", targets=formats)
    for package in json.loads((ours / "manifest.json").read_text())["packages"]:
        print(package["target"], package["verification"]["task"]["figures"])
    plain = build(folder, "plain", methods=["decoder"], targets=formats[:1])
    portable_lib._unsafe_reset_threadpool(1)
    torch.set_num_threads(1)
    own, other = token_seconds(
        {ours / "executorch/Whisper.pte": "text_decoder", plain / "executorch/Whisper.pte": "decoder"}
    )
    print(f"a token takes {own * 1e3:.1f} ms, {other / own:.1f} times less than {other * 1e3:.1f} ms")


if __name__ == "__main__":
    main()
