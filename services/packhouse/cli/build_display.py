"""A finished build's table, warnings and verdict."""

from pathlib import Path

from rich.text import Text

from packhouse.cli.terminal import console, print_table
from packhouse_shared.config.targets import MANIFEST_FILE
from packhouse_shared.manifest import RUNS_GATE, Manifest, Package
from packhouse_shared.units import size_text


def print_summary(manifest: Manifest, out: Path) -> None:
    rows = list(map(_row, manifest.packages))
    built = {package.target for package in manifest.packages}
    for failure in manifest.failures:
        if failure.target not in built:
            rows.append([failure.target, "-", "-", "-", Text(f"failed to {failure.stage}", "red"), "-"])
    measure = "against the source" if manifest.config.get("task") else "PSNR"
    print_table(("target", "size", measure, "run by", "gates", "package"), rows, figures=("size", measure))
    print()

    notes = [("warning", "yellow", warning) for warning in manifest.warnings]
    for package in manifest.packages:
        if package.repairs:
            names = ", ".join(dict.fromkeys(repair.name for repair in package.repairs))
            notes.append((f"{package.target} repairs", "dim", names))
        notes += [(f"{package.target} warning", "yellow", warning) for warning in package.warnings]
    targets_by_message: dict[str, list[str]] = {}
    for failure in manifest.failures:
        targets_by_message.setdefault(failure.message, []).append(failure.target)
    notes += [(", ".join(targets), "red", message) for message, targets in targets_by_message.items()]
    verdict = ("passed", "bold green") if manifest.passed else ("failed", "bold red")
    notes.append((*verdict, f"{manifest.name} {manifest.version}, see {out / MANIFEST_FILE} and report.html"))
    for label, style, text in notes:
        console().print(Text.assemble((label, style), f": {text}"))


def _row(package: Package) -> list[str | Text]:
    verification = package.verification
    missed = [gate.name for gate in package.gates if not gate.passed]
    fault = "failed to run" if RUNS_GATE in missed else "missed " + ", ".join(missed)
    return [
        package.target,
        size_text(package.size_bytes),
        verification.headline or "-",
        f"{verification.level}, {verification.samples} {verification.inputs} samples",
        Text("passed", "green") if verification.passed else Text(fault, "red"),
        package.path,
    ]
