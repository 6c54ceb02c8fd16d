"""Compares `compression: auto` with single schemes on a real model, on the same held-out samples.

    python benchmarks/auto_compression.py sentence-transformers/all-MiniLM-L6-v2
    python benchmarks/auto_compression.py microsoft/resnet-50 --photos FOLDER [--schemes int4+bias+rounding]

Texts are sentences of Python's own documentation; images are seeded crops of the photos in FOLDER. The
stages run in this process, on one thread. Seconds are CPU time, with verification and any second attempt.
"""

import argparse
import contextlib
import random
import re
import tempfile
import time
from pathlib import Path
from pydoc_data.topics import topics

import torch
from PIL import Image

import packhouse_workers.formats.coreml.quick_import  # noqa: F401
from packhouse_shared.config import BuildConfig
from packhouse_shared.formats import FORMATS
from packhouse_shared.hashing import size_of
from packhouse_workers.diagnosis.remedies import Remedy
from packhouse_workers.ir.folder import CaptureFolder, CaptureIndex
from packhouse_workers.sources import hub
from packhouse_workers.stages.capture import capture
from packhouse_workers.stages.convert import convert
from packhouse_workers.stages.verify import verify
from packhouse_workers.verify.gates import Measured, apply_gates

# By size, so that the first to pass is the best.
SCHEMES = "palette4-group16 int4 int4-block16 palette6 palette6-scaled palette6-group16 int8 none"


def write_samples(work: Path, photos: Path | None, count: int) -> str:
    chance = random.Random(0)
    if not photos:
        prose = " ".join(" ".join(topics.values()).split())
        sentences = sorted(set(re.findall(r"(?<=\. )[A-Z][a-zA-Z, ]{40,400}\.", prose)))
        (work / "samples.txt").write_text("\n".join(chance.sample(sentences, count)))
        return "samples.txt"
    (work / "samples").mkdir()
    files = sorted(photos.iterdir())
    for number in range(count):
        photo = Image.open(files[number % len(files)]).convert("RGB")
        side = int(min(photo.size) * chance.uniform(0.6, 1))
        left, top = (chance.randint(0, size - side) for size in photo.size)
        photo.crop((left, top, left + side, top + side)).save(work / "samples" / f"{number}.bmp")
    return "samples"


def attempt(config: BuildConfig, folder: CaptureFolder, second: bool) -> tuple[bool, int, list[object]]:
    (target,) = config.targets
    with tempfile.TemporaryDirectory() as out:
        path = Path(out, "Model" + FORMATS[target.format].suffix)
        converted = convert(
            config.to_json(), target.name, str(folder.path), str(path), list(Remedy) if second else []
        )
        measured = Measured(**verify(str(path), target.format, str(folder.path), calibrated=True))
        size, found = size_of(path), measured.verification
    passed = all(
        gate.passed for gate in apply_gates(measured, size, config.gates, bool(folder.read_index().labels))
    )
    cosine = min(output.cosine or 0 for output in found.outputs)
    top = [f"{found.outputs[0].top_agreement(k):.3f}" for k in (1, 5)]
    tried = [(each["size_bytes"], each["psnr_db"]) for each in converted["details"].get("candidates", [])]
    return (
        passed,
        size,
        [
            f"{size / 1e6:.2f}",
            found.psnr_db,
            f"{cosine:.4f}",
            *top,
            converted["details"].get("layers"),
            tried,
        ],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--photos", type=Path)
    parser.add_argument("--samples", type=int, default=64)
    parser.add_argument("--min-psnr-db", type=float, default=35)
    parser.add_argument("--format", default="coreml", choices=["coreml", "executorch"])
    parser.add_argument("--schemes", nargs="+", default=SCHEMES.split())
    options = parser.parse_args()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as name:
        work, folder = Path(name), CaptureFolder(Path(name, "capture"))
        keys = {
            "name": "model",
            "source": {"huggingface": options.model},
            "samples": write_samples(work, options.photos, options.samples),
            "gates": {"min_psnr_db": options.min_psnr_db},
        }
        hub.fetch(options.model, None, work / "model")
        folder.path.mkdir()
        start = time.process_time()
        with contextlib.chdir(folder.path):
            captured = capture(keys | {"targets": [options.format]}, name, str(work / "model"))
        folder.index_file.write_text(CaptureIndex(**captured["index"]).model_dump_json())
        print(f"capture\t{time.process_time() - start:.0f} s")

        print("scheme\tpassed\tseconds\tMB\tPSNR\tcosine\ttop-1\ttop-5\tlayers\ttried")
        sizes = {}
        for scheme in ["auto", *options.schemes]:
            compression, *corrections = scheme.split("+")
            target = {"format": options.format, "compression": compression}
            target |= {f"correct_{each}": True for each in corrections}
            config, start = BuildConfig.model_validate(keys | {"targets": [target]}), time.process_time()
            for second in (False, True)[: 1 + (compression == "auto")]:
                passed, size, cells = attempt(config, folder, second)
                print(scheme, passed, f"{time.process_time() - start:.0f}", *cells, sep="\t", flush=True)
                if passed:
                    sizes[scheme] = size
                    break
            if scheme != "auto" and passed:
                break
        if len(sizes) == 2:
            print(f"auto is {1 - sizes['auto'] / sizes[scheme]:.1%} smaller than {scheme}")


if __name__ == "__main__":
    main()
