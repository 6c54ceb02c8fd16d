"""CPU time of `ops list` and `ops merge` as whole commands, beside the upstream tools in the same run.

Usage: python benchmarks/operator_lists.py PACKAGE...   (.pte and .ptl files)
"""

import os
import random
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

from packhouse_shared.operators.app import select
from packhouse_shared.operators.graph import builtin_graph
from packhouse_shared.operators.needs import Needs
from packhouse_shared.operators.writing import list_text

PACKHOUSE = ("-m", "packhouse", "ops")
PYTORCH_LIST = "import sys, torch.jit.mobile as m; print(sorted(m._get_model_ops_and_info(sys.argv[1])))"
EXECUTORCH = "executorch.codegen.tools"
KEYS = ["v1/6;0,1|6;0,1|6;0,1", "v1/6;0,1,2|6;0,1,2|6;0,1,2", "v1/4;0|4;0|4;0"]


def seconds(work: Path, *arguments: object, repeats: int = 3) -> float:
    """With compiled modules cached, as in an installed copy."""
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
    times = []
    for _ in range(repeats):
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        command = [sys.executable, *map(str, arguments)]
        subprocess.run(command, check=True, capture_output=True, cwd=work, env=environment)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        times.append(after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime)
    return min(times)


def listing(work: Path, packages: list[Path]) -> None:
    print(f"starting Python: {seconds(work, '-c', 'pass'):.3f} s")
    for path in packages:
        upstream = ("-c", PYTORCH_LIST, path)
        if path.suffix == ".pte":
            upstream = ("-m", f"{EXECUTORCH}.gen_oplist", "--output_path=out.yaml", "--model_file_path", path)
        ours, theirs = seconds(work, *PACKHOUSE, "list", path, "--json"), seconds(work, *upstream)
        size = path.stat().st_size / 1e6
        print(f"{path.name} ({size:.0f} MB): {ours:.3f} s, upstream {theirs:.2f} s, {theirs / ours:.1f}x")


def model_lists(runtime: str) -> list[str]:
    """A hundred different models of 25 root operators each; a lite model's list also has its closure."""
    generator = random.Random(0)
    families = [name for name in builtin_graph().edges if name.startswith("aten::")][::4]
    texts = []
    for _ in range(100):
        roots = generator.sample(families, 25)
        keys = {f"{name}.out": generator.sample(KEYS, 2) for name in roots}
        model = (
            Needs("lite", "m", roots)
            if runtime == "lite"
            else Needs("executorch", "m", [*keys], kernel_keys=keys)
        )
        texts.append(list_text(select([model]).whole))
    return texts


def merge_seconds(work: Path, paths: list[Path], repeats: int) -> float:
    (work / "paths").write_text("\n".join(map(str, paths)))
    return seconds(work, *PACKHOUSE, "merge", "@paths", "--out", "app", "--prune", repeats=repeats)


def merging(work: Path, packages: list[Path]) -> None:
    for runtime in ("lite", "executorch"):
        texts = model_lists(runtime)
        paths = [work / f"{number}.yaml" for number in range(10_000)]
        for number, path in enumerate(paths):
            # PyTorch's tools name the model in each entry, so no two files are alike.
            marked = f"    debug_info:\n    - model_{number}\n    include_all_overloads"
            path.write_text(texts[number % len(texts)].replace("    include_all_overloads", marked))
        many, thousand, few = (merge_seconds(work, paths[:count], 1) for count in (10_000, 1000, 30))
        options = ("--model-file-list-path=@paths", "--output-dir=.", "--allow-include-all-overloads")
        theirs = seconds(work, "-m", f"{EXECUTORCH}.gen_all_oplist", *options, repeats=1)
        print(
            f"merge {runtime} lists of {paths[0].stat().st_size / 1000:.0f} kB: 30 in {few:.2f} s (upstream "
            f"{theirs:.1f} s, {theirs / few:.0f}x), 1,000 in {thousand:.2f} s, 10,000 in {many:.1f} s"
        )
    small = [path for path in packages if path.stat().st_size < 100_000]
    if small:
        paths = [work / f"{number}{small[number % len(small)].suffix}" for number in range(10_000)]
        for number, path in enumerate(paths):
            path.symlink_to(small[number % len(small)])
        thousand, many = (merge_seconds(work, paths[:count], 1) for count in (1000, 10_000))
        print(f"merge packages under 100 kB: 1,000 in {thousand:.2f} s, 10,000 in {many:.1f} s")


if __name__ == "__main__":
    given = [Path(argument).absolute() for argument in sys.argv[1:]]
    with tempfile.TemporaryDirectory() as folder:
        listing(Path(folder), given)
        merging(Path(folder), given)
