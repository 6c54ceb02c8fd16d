"""How a build's cost grows: with the graph's nodes, and with a language model's weights. Needs Linux.

python benchmarks/model_size.py nodes [COUNT...]
python benchmarks/model_size.py weights [LAYERS]
"""

import argparse
import json
import re
import sys
import tempfile
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

import packhouse
from packhouse import local
from packhouse_shared.hashing import size_of
from packhouse_workers import pipeline

FORMATS = ("coreml", "executorch")
DEEP = """
import torch
class Block(torch.nn.Linear):
    def forward(self, x):
        return x + torch.sigmoid(super().forward(x)) * x.tanh() * 0.01
def build():
    return torch.nn.Sequential(*(Block(32, 32) for _ in range({blocks}))), (torch.randn(1, 8, 32),)
"""
NODES_IN_A_BLOCK = 6
# The shape of Llama 3.2 1B, with random weights.
LLAMA = """
import sys, torch, transformers
config = transformers.LlamaConfig(
    vocab_size=128256, hidden_size=2048, intermediate_size=8192, num_hidden_layers=int(sys.argv[2]),
    num_attention_heads=32, num_key_value_heads=8, tie_word_embeddings=True,
)
transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(sys.argv[1])
""".strip()


@dataclass
class Cost:
    cpu_seconds: float = 0
    # Of all processes together. Mapped files are left out, as the system can drop their pages.
    peak_bytes: int = 0


def measured(config: dict[str, Any], work: Path, context: pipeline.Context) -> Cost:
    cost, done, seconds = Cost(), threading.Event(), dict[int, float]()
    before = {each.pid: sum(each.cpu_times()[:2]) for each in psutil.Process().children(recursive=True)}

    def watch() -> None:
        while not done.wait(0.05):
            total = 0
            for each in (psutil.Process(), *psutil.Process().children(recursive=True)):
                with suppress(psutil.Error, OSError):
                    memory = Path(f"/proc/{each.pid}/smaps_rollup").read_text()
                    total += 1024 * sum(map(int, re.findall(r"Pss_(?:Anon|Shmem): +(\d+)", memory)))
                    if each.pid != psutil.Process().pid:
                        seconds[each.pid] = sum(each.cpu_times()[:2]) - before.get(each.pid, 0)
            cost.peak_bytes = max(cost.peak_bytes, total)

    (work / "model.json").write_text(json.dumps({"name": "model"} | config))
    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        manifest = packhouse.build(work / "model.json", work / "out", context)
    finally:
        done.set()
        watcher.join()
    assert manifest.passed, manifest.failures
    cost.cpu_seconds = sum(seconds.values())
    return cost


def nodes(counts: list[int], work: Path, context: pipeline.Context) -> None:
    print("| format | nodes | CPU | memory |\n|---|---|---|---|")
    for name in FORMATS:
        # The first build pays for the imports.
        for count in (NODES_IN_A_BLOCK, *counts):
            (work / "deep.py").write_text(DEEP.format(blocks=count // NODES_IN_A_BLOCK))
            cost = measured({"source": {"python": "deep.py:build"}, "targets": [name]}, work, context)
            if count in counts:
                print(
                    f"| {name} | {count} | {cost.cpu_seconds:.1f} s | {cost.peak_bytes / 1e9:.2f} GB |",
                    flush=True,
                )


def weights(layers: int, work: Path, context: pipeline.Context) -> None:
    assert psutil.Popen([sys.executable, "-c", LLAMA, work / "llama", str(layers)]).wait() == 0
    config = {
        "source": {"huggingface": "./llama"},
        "inputs": {"input_ids": {"shape": [1, 16]}},
        "samples": "generated",
        "targets": [{"format": name, "compression": "int4"} for name in FORMATS],
        # Random weights have no structure for 4 bits to keep.
        "gates": {"min_psnr_db": 10},
    }
    start, cost = time.perf_counter(), measured(config, work, context)
    checkpoint = size_of(work / "llama")
    print(
        f"A checkpoint of {checkpoint / 1e9:.2f} GB took {cost.peak_bytes / 1e9:.2f} GB "
        f"({cost.peak_bytes / checkpoint:.2f} times), and {time.perf_counter() - start:.0f} s"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("of", choices=["nodes", "weights"])
    parser.add_argument("sizes", nargs="*", type=int)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as work, local.session(cache=False) as context:
        if options.of == "nodes":
            nodes(options.sizes or [300, 3000], Path(work), context)
        else:
            weights(options.sizes[0] if options.sizes else 16, Path(work), context)


if __name__ == "__main__":
    main()
