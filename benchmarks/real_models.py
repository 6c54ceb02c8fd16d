"""Builds well-known models in both formats, and prints their sizes and errors.

    python benchmarks/real_models.py [--out DIR] [WORD...]

Words choose the models whose ids hold them.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import packhouse
from packhouse_shared.config import BuildConfig
from packhouse_shared.manifest import Manifest, Package
from packhouse_shared.settings.worker import WorkerSettings
from packhouse_workers import pipeline
from packhouse_workers.sandbox import Children

FORMATS = ("coreml", "executorch")
GATES = {"none": 40, "int8": 30}
PROMPT = "The best way to learn a new language is"
GREEDY_TOKENS = 16

# The model, what is built of it, whether int8 is built too, and the rest of its config.
MODELS: list[tuple[str, str, bool, dict[str, Any]]] = [
    ("microsoft/resnet-50", "", True, {}),
    ("sentence-transformers/all-MiniLM-L6-v2", "", True, {}),
    ("distilbert/distilbert-base-uncased-finetuned-sst-2-english", "", True, {}),
    ("facebook/dinov2-small", "", True, {}),
    ("openai/whisper-tiny", "encoder", True, {"methods": ["encoder"]}),
    ("openai/whisper-tiny", "whole", False, {}),
    ("google/vit-base-patch16-224", "", False, {}),
    ("facebook/wav2vec2-base-960h", "", False, {}),
    ("google-t5/t5-small", "", False, {}),
    (
        "distilbert/distilgpt2",
        "cache",
        False,
        {"source": {"kv_cache": 64}, "inputs": {"input_ids": {"shape": [1, "1..16"]}}},
    ),
]


def config_for(model: str, with_int8: bool, rest: dict[str, Any]) -> BuildConfig:
    targets = [
        {"name": f"{name}-{scheme}", "format": name, "compression": scheme, "gates": {"min_psnr_db": limit}}
        for name in FORMATS
        for scheme, limit in GATES.items()
        if with_int8 or scheme == "none"
    ]
    source = {"huggingface": model, **rest.get("source", {})}
    return BuildConfig.model_validate(
        rest | {"name": model.split("/")[1], "source": source, "samples": "generated", "targets": targets}
    )


def cell(manifest: Manifest, target: str) -> str:
    failures = [" ".join(each.message.split())[:400] for each in manifest.failures if each.target == target]
    for package in manifest.packages:
        if package.target == target and not failures:
            kept = sum(len(each.operators) for each in package.repairs if each.name == "keep-fp32")
            note = f", {kept} in fp32" if kept else ""
            return f"{package.verification.psnr_db:.1f} dB, {package.size_bytes / 1e6:.0f} MB{note}"
    return f"FAILED: {failures[0]}" if failures else ""


def matching_tokens(model_id: str, out: Path, package: Package) -> int:
    """How many greedy tokens agree with the eager model's, which runs without a cache."""
    import torch
    import transformers

    from packhouse_workers.formats import load_runtime
    from packhouse_workers.verify.runtime import call, find_method

    model = transformers.AutoModelForCausalLM.from_pretrained(model_id).eval()
    text = new = transformers.AutoTokenizer.from_pretrained(model_id)(PROMPT, return_tensors="pt").input_ids
    runtime = load_runtime(out / package.path, package.format)
    for matched in range(GREEDY_TOKENS):
        positions = torch.arange(text.shape[1] - new.shape[1], text.shape[1])
        logits = call(runtime, find_method(runtime, None), {"input_ids": new, "cache_position": positions})[
            "logits"
        ]
        new = logits[:, -1:].argmax(-1)
        with torch.no_grad():
            if new.item() != model(text, use_cache=False).logits[0, -1].argmax().item():
                return matched
        text = torch.cat([text, new], 1)
    return GREEDY_TOKENS


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--out", type=Path, help="keep the packages here")
    options = parser.parse_args()
    passed = True
    print(
        "| model | Core ML fp16 | Core ML int8 | ExecuTorch fp32 | ExecuTorch int8 |\n|---|---|---|---|---|"
    )
    with Children(WorkerSettings(), confine=False) as children, tempfile.TemporaryDirectory() as work:
        for model, part, with_int8, rest in MODELS:
            label = f"{model}, {part}" if part else model
            if not any(word in label for word in options.words or [""]):
                continue
            out = (options.out or Path(work)) / f"{model.split('/')[1]}-{part}".rstrip("-")
            file = Path(work, "model.json")
            file.write_text(json.dumps(config_for(model, with_int8, rest).to_json()))
            manifest = packhouse.build(file, out, pipeline.Context(children))
            cells = {
                f"{name}-{scheme}": cell(manifest, f"{name}-{scheme}") for name in FORMATS for scheme in GATES
            }
            passed &= manifest.passed
            for package in manifest.packages if part == "cache" else ():
                matched = matching_tokens(model, out, package)
                cells[package.target] += f", {matched} of {GREEDY_TOKENS} greedy tokens"
                passed &= matched == GREEDY_TOKENS
            print("|", " | ".join([label, *cells.values()]), "|", flush=True)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
