"""Builds every model in a folder of `build()` files for each format, and counts those that pass.

    python benchmarks/hard_models.py ../shared/samples/models [NAME...] [--formats coreml,onnx]

The folder's `stock.tsv`, if it has one, says which models must be refused and what the stock tools do.
"""

import argparse
import csv
import json
import sys
import tempfile
from pathlib import Path

import packhouse
from packhouse_shared.formats import FORMATS
from packhouse_shared.manifest import Manifest
from packhouse_shared.settings.worker import WorkerSettings
from packhouse_workers import pipeline
from packhouse_workers.sandbox import Children


def build(script: Path, formats: list[str], context: pipeline.Context) -> Manifest:
    config = {
        "name": script.stem,
        "source": {"python": f"{script.absolute()}:build"},
        "targets": formats,
    }
    with tempfile.TemporaryDirectory() as work:
        Path(work, "model.json").write_text(json.dumps(config))
        return packhouse.build(Path(work, "model.json"), Path(work, "out"), context)


def names_its_line(manifest: Manifest, script: Path) -> bool:
    places = [[cause.source or "" for cause in failure.causes] for failure in manifest.failures]
    return not manifest.packages and all(
        any(p.startswith(f"{script.name}:") for p in each) for each in places
    )


def cells(manifest: Manifest, formats: list[str]) -> list[str]:
    found = {failure.target: " ".join(failure.message.split())[:300] for failure in manifest.failures}
    for package in manifest.packages:
        if package.verification.passed:
            repairs = ", ".join(repair.name for repair in package.repairs)
            found[package.target] = f"{package.verification.psnr_db} dB {repairs}".strip()
    return [found[name] for name in formats]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--formats", type=lambda text: text.split(","), default="coreml,executorch")
    parser.add_argument("--verbose", action="store_true")
    options = parser.parse_args()
    table = options.folder / "stock.tsv"
    rows = csv.DictReader(table.read_text().splitlines(), delimiter="\t") if table.exists() else []
    to_refuse = {row["case"] for row in rows if row["expect"] == "refuse"}
    scripts = [
        each for each in sorted(options.folder.glob("*.py")) if each.stem in (options.names or [each.stem])
    ]

    right: dict[bool, list[bool]] = {False: [], True: []}
    with Children(WorkerSettings(), confine=False) as children:
        context = pipeline.Context(children, log=print if options.verbose else lambda line: None)
        titles = ["model", "as expected", *(FORMATS[name].title for name in options.formats)]
        print(f"| {' | '.join(titles)} |\n{'|---' * len(titles)}|")
        for script in scripts:
            manifest, refuse = build(script.absolute(), options.formats, context), script.stem in to_refuse
            right[refuse].append(names_its_line(manifest, script) if refuse else manifest.passed)
            print(
                "|",
                " | ".join(
                    [script.stem, "yes" if right[refuse][-1] else "NO", *cells(manifest, options.formats)]
                ),
                "|",
                flush=True,
            )
    print(f"\n{sum(right[False])} of {len(right[False])} pass in every format")
    print(f"{sum(right[True])} of {len(right[True])} are refused with their line")
    return 0 if all(right[False] + right[True]) else 1


if __name__ == "__main__":
    sys.exit(main())
