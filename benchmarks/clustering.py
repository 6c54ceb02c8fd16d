"""Times our palettes against coremltools' k-means on a real model's weights, and compares their error.

    python benchmarks/clustering.py [MODEL] [--schemes palette4 palette6 palette4-group16]

Both get the same fp16 tensors, taking turns on each, on one thread. Times are CPU seconds.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import torch
from coremltools.optimize.coreml._quantization_passes import palettize_weights
from huggingface_hub import snapshot_download
from safetensors.torch import load_file

from packhouse_shared.config.schemes import parse_scheme
from packhouse_workers.compression.encode import encode


def theirs(weight: torch.Tensor, bits: int, group: int) -> tuple[float, np.ndarray]:
    start = time.process_time()
    found = [
        palettize_weights._get_lut_and_indices(part, "KMEANS", bits, None, 1, None)
        for part in np.split(weight.numpy(), len(weight) // (group or len(weight)))
    ]
    seconds = time.process_time() - start
    return seconds, np.concatenate([lut.ravel()[indices.ravel()] for lut, indices in found])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="microsoft/resnet-50")
    parser.add_argument("--schemes", nargs="+", default=["palette4", "palette6", "palette4-group16"])
    options = parser.parse_args()
    torch.set_num_threads(1)
    folder = Path(snapshot_download(options.model, allow_patterns=["model.safetensors"]))
    tensors = load_file(folder / "model.safetensors").values()
    weights = [each.half() for each in tensors if each.dim() > 1 and each.numel() >= 2048]

    print("scheme\tweights\tcoremltools s\tours s\ttimes as fast\tsquared error\tworst tensor")
    for scheme in map(parse_scheme, options.schemes):
        usable = [weight for weight in weights if len(weight) % (scheme.group or 1) == 0]
        seconds, errors = np.zeros(2), []
        for weight in usable:
            their_seconds, their_weight = theirs(weight, scheme.bits, scheme.group)
            start = time.process_time()
            stored = encode(weight, 0, scheme, torch.float16)
            seconds += (their_seconds, time.process_time() - start)
            exact = weight.double().numpy().ravel()
            errors.append(
                [((each - exact) ** 2).sum() for each in (their_weight, stored.expanded().numpy().ravel())]
            )
        their_errors, our_errors = np.transpose(errors)
        print(
            f"{scheme}\t{sum(map(torch.numel, usable)):,}\t{seconds[0]:.1f}\t{seconds[1]:.2f}\t"
            f"{seconds[0] / seconds[1]:.0f}\t{our_errors.sum() / their_errors.sum() - 1:+.2%}\t"
            f"{(our_errors / their_errors).max() - 1:+.2%}",
            flush=True,
        )


if __name__ == "__main__":
    main()
