"""A language model's speed, size, error and build time, beside export_llm's and llama.cpp's. One thread.

python benchmarks/language_models.py FOLDER [--llama-cpp BIN]

FOLDER keeps every export, as export_llm's are slow. The peers have the model's shape and random weights.
"""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import time
from importlib import import_module, resources
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from executorch.extension.pybindings import portable_lib
from executorch.runtime import Runtime

import packhouse_workers.formats.executorch.kernels  # noqa: F401
from packhouse_workers.formats import load_runtime
from packhouse_workers.tasks.parts.decoding import Decoder

MODEL, CONTEXT = "HuggingFaceTB/SmolLM2-135M-Instruct", 2048
EXPORT_LLM = "executorch.extension.llm.export.export_llm"
SCHEMES = ("none", "int4")
# Tokens in a call, its position, and how often it is timed.
CALLS = {"decoding at 64": (1, 64, 40), "decoding at 1,024": (1, 1024, 30), "a prompt of 64": (64, 0, 10)}


def made_once(package: Path, *command: Any) -> float:
    """The CPU seconds that the command took when it made the package."""
    note = package.with_suffix(".seconds")
    if not note.exists():
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        subprocess.run(
            [sys.executable, *command],
            check=True,
            capture_output=True,
            cwd=package.parent,
            env=os.environ | {"OMP_NUM_THREADS": "1"},
        )
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        note.write_text(str(after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime))
    return float(note.read_text())


def build_ours(folder: Path, scheme: str) -> tuple[Path, float]:
    task, target = (
        {"name": "text-generation", "context": CONTEXT},
        {"format": "executorch", "compression": scheme},
    )
    config, out = folder / f"ours-{scheme}.yaml", folder / f"ours-{scheme}"
    config.write_text(
        json.dumps({"name": "ours", "source": {"huggingface": MODEL}, "task": task, "targets": [target]})
    )
    seconds = made_once(out, "-m", "packhouse", "build", config, "--out", out, "--no-cache")
    return out / "executorch/Ours.pte", seconds


def export_peer(folder: Path, scheme: str, shape: Any) -> tuple[Path, float]:
    package, sizes = folder / f"peer-{scheme}.pte", folder / "params.json"
    parameters = {
        "dim": shape.hidden_size, "hidden_dim": shape.intermediate_size, "norm_eps": shape.rms_norm_eps,
        "n_heads": shape.num_attention_heads, "n_kv_heads": shape.num_key_value_heads,
        "n_layers": shape.num_hidden_layers, "vocab_size": shape.vocab_size,
    }  # fmt: skip
    sizes.write_text(json.dumps(parameters))
    config = {
        "base": {"model_class": "llama3", "params": str(sizes)},
        "model": dict.fromkeys(("use_kv_cache", "use_sdpa_with_kv_cache", "enable_dynamic_shape"), True),
        "export": {"max_seq_length": 128, "max_context_length": CONTEXT, "output_name": str(package)},
        "backend": {"xnnpack": {"enabled": True, "extended_ops": True}},
    }
    if scheme == "int4":
        config["quantization"] = {"qmode": "8da4w", "group_size": 32, "embedding_quantize": "8,0"}
    (folder / "peer.yaml").write_text(json.dumps(config))
    return package, made_once(package, "-m", EXPORT_LLM, "--config", folder / "peer.yaml")


def rates(packages: list[Path]) -> dict[str, list[float]]:
    """Tokens a second of CPU time. The packages take turns, so that each meets the same noise."""
    programs = [Runtime.get().load_program(path) for path in packages]
    loaded = [program.load_method("forward") for program in programs]

    def seconds(method: Any, count: int, position: int) -> float:
        inputs, start = [torch.randint(1000, (1, count)), torch.tensor([position])], time.thread_time()
        method.execute(inputs)
        return time.thread_time() - start

    for method in loaded:
        for position in range(0, 1024, 64):
            seconds(method, 64, position)
    found = {}
    for name, (count, position, rounds) in CALLS.items():
        # The first of each pair brings back what the other package pushed out of the caches.
        times = [
            [[seconds(method, count, position) for _ in range(2)][1] for method in loaded]
            for _ in range(rounds)
        ]
        found[name] = [count / statistics.median(own) for own in zip(*times, strict=True)]
    return found


@torch.no_grad()
def divergences(package: Path) -> tuple[float, float]:
    """Of the package, and of the layers rounded as q4_0 does, on passages that nothing was calibrated on."""
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    passages = (
        resources.files("packhouse_workers.sources.samples").joinpath("passages.txt").read_text("utf-8")
    )
    texts = transformers.AutoTokenizer.from_pretrained(MODEL)(passages.split("\n\n")).input_ids
    runtime = load_runtime(package, "executorch")
    ours = [row for text in texts for row in Decoder(runtime, runtime.interface.methods[0]).rows(text)]

    def logs() -> torch.Tensor:
        return torch.cat([model(torch.tensor([text])).logits[0] for text in texts]).log_softmax(-1)

    true = logs()
    for layer in model.base_model.modules():
        if isinstance(layer, torch.nn.Linear):
            blocks = layer.weight.view(-1, 32)
            step = (blocks.gather(1, blocks.abs().argmax(1, keepdim=True)) / -8).half().float()
            blocks.copy_((blocks / step).nan_to_num().round().clamp(-8, 7) * step)
    first, second = (
        float((true.exp() * (true - each)).sum(1).mean())
        for each in (torch.stack(ours).log_softmax(-1), logs())
    )
    return first, second


def write_gguf(path: Path, shape: Any) -> None:
    import gguf

    width, inner, heads = shape.hidden_size, shape.intermediate_size, shape.num_attention_heads
    shared, writer = width // heads * shape.num_key_value_heads, gguf.GGUFWriter(path, "llama")
    writer.add_context_length(CONTEXT)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(inner)
    writer.add_block_count(shape.num_hidden_layers)
    writer.add_head_count(heads)
    writer.add_head_count_kv(shape.num_key_value_heads)
    writer.add_layer_norm_rms_eps(shape.rms_norm_eps)
    writer.add_vocab_size(shape.vocab_size)
    writer.add_tokenizer_model("none")
    layer = {
        "attn_norm": [width], "attn_q": [width, width], "attn_k": [shared, width], "attn_v": [shared, width],
        "attn_output": [width, width], "ffn_norm": [width], "ffn_gate": [inner, width],
        "ffn_up": [inner, width], "ffn_down": [width, inner],
    }  # fmt: skip
    tensors = {
        f"blk.{n}.{name}": size for n in range(shape.num_hidden_layers) for name, size in layer.items()
    }
    for name, size in {"token_embd": [shape.vocab_size, width], "output_norm": [width], **tensors}.items():
        writer.add_tensor(f"{name}.weight", np.random.default_rng(0).standard_normal(size, np.float32) / 50)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def llama_cpp_rates(tools: Path, folder: Path, scheme: str, shape: Any) -> dict[str, float]:
    """By its own benchmark. That reads the wall clock, so its best run counts."""
    exact, model = folder / "none.gguf", folder / f"{scheme}.gguf"
    if not exact.exists():
        write_gguf(exact, shape)
    if not model.exists():
        subprocess.run([tools / "llama-quantize", exact, model, "q4_0", "1"], check=True, capture_output=True)
    found = {}
    for name, (count, position, _) in CALLS.items():
        sizes = f"-p 0 -n 4 -r 20 -d {position}" if count == 1 else f"-p {count} -n 0 -r 5"
        command = [tools / "llama-bench", "-m", model, *f"-t 1 -o json {sizes}".split()]
        (result,) = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
        found[name] = max(result["samples_ts"])
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--llama-cpp", type=Path, help="the folder of llama-bench and llama-quantize")
    parser.add_argument("--schemes", nargs="+", choices=SCHEMES, default=SCHEMES)
    options = parser.parse_args()
    folder, shape = options.folder.absolute(), transformers.AutoConfig.from_pretrained(MODEL)
    folder.mkdir(exist_ok=True)
    import_module("executorch.kernels.quantized")
    portable_lib._unsafe_reset_threadpool(1)
    torch.set_num_threads(1)  # Attention calls torch's BLAS, which has threads of its own.
    for scheme in options.schemes:
        ours, seconds = build_ours(folder, scheme)
        peer, peers_seconds = export_peer(folder, scheme, shape)
        print(f"{scheme}: {ours.stat().st_size / 1e6:.1f} MB, against {peer.stat().st_size / 1e6:.1f}")
        print(f"  built in {seconds:.0f} s of CPU, {seconds / peers_seconds:.2f} of its {peers_seconds:.0f}")
        theirs = llama_cpp_rates(options.llama_cpp, folder, scheme, shape) if options.llama_cpp else {}
        for name, (own, other) in rates([ours, peer]).items():
            line = f"  {name}: {own:.0f} tokens a second, {own / other:.2f} times export_llm's {other:.0f}"
            print(
                line + (f", {own / theirs[name]:.2f} times llama.cpp's {theirs[name]:.0f}" if theirs else "")
            )
        if scheme == "int4":
            own, plain = divergences(ours)
            print(f"  KL divergence {own:.3f}, {own / plain:.2f} of plain rounding's {plain:.3f}")


if __name__ == "__main__":
    main()
