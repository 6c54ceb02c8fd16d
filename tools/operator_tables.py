"""Regenerates the operator tables in `packhouse_shared/operators/data` from the installed PyTorch.

The dependency graph is a static analysis of x86-64 `libtorch_cpu.so`: an operator depends on each operator
whose dispatcher entry its kernels can reach through calls, function pointers and vtables. Needs binutils.
"""

import re
import subprocess
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from functools import reduce
from importlib.resources import files
from operator import or_
from pathlib import Path

import torch
import torchgen
import yaml
from torchgen.gen import parse_native_yaml

DATA = Path(str(files("packhouse_shared.operators"))) / "data"
LIBRARY = Path(torch.__file__).parent / "lib" / "libtorch_cpu.so"
MOBILE_KEYS = "CPU|QuantizedCPU|SparseCPU|Composite(?:Im|Ex)plicitAutograd(?:NonFunctional)?"
# Kernels of these are registered by hand, with nothing that ties a function to a name: one entry covers each.
NAMESPACES = ("quantized", "_quantized", "sparse")
# Code that phones don't have, and the interpreter, through which everything reaches everything.
NOT_FOLLOWED = re.compile(
    r"(?i:mkldnn|onednn|dnnl|ideep|fbgemm|(?<!use_)cudnn(?!_is_acceptable)|miopen)|mkl_|^_ZNK?5torch(?:3jit|8autograd|7Library)"
    r"|^_ZNK?3c1010Dispatcher|PackedLinearWeight(?!sQnnp)|PackedConvWeight(?!sQnnp)"
)


def binutils(*command: str) -> list[list[str]]:
    text = subprocess.run([*command, LIBRARY], check=True, capture_output=True, text=True).stdout
    return [line.split() for line in text.splitlines()]


class Binary:
    """Symbols, and the symbols that each refers to."""

    def __init__(self) -> None:
        self.bytes = LIBRARY.read_bytes()
        rows = [row for row in binutils("nm", "-S", "--defined-only") if len(row) == 4]
        self.symbols = [(int(row[0], 16), row[3]) for row in rows]
        self.names = dict(self.symbols)
        self.sizes = {int(row[0], 16): int(row[1], 16) for row in rows}
        self.code = {int(row[0], 16) for row in rows if row[2] in "tTW"}
        self.starts = sorted(self.sizes)
        self.pointers = {}
        for row in binutils("readelf", "-rW"):
            if len(row) >= 4 and row[2].startswith("R_X86_64") and "TP" not in row[2]:
                self.pointers[int(row[0], 16)] = int(row[3], 16)

    def _owner(self, address: int) -> int | None:
        start = self.starts[bisect_right(self.starts, address) - 1]
        return start if start <= address < start + self.sizes[start] else None

    def _relative(self, address: int) -> int:
        return address + 4 + int.from_bytes(self.bytes[address : address + 4], "little", signed=True)

    def _targets(self, start: int) -> Iterator[int]:
        end = start + self.sizes[start]
        if start not in self.code:
            yield from (self.pointers[slot] for slot in range(start, end, 8) if slot in self.pointers)
            return
        code = self.bytes[start:end]
        for jump in re.finditer(rb"[\xe8\xe9]|\x0f[\x80-\x8f]", code):
            target = self._relative(start + jump.end())
            if target in self.code:
                yield target
            elif 0 < target < len(self.bytes) - 6 and self.bytes[target : target + 2] == b"\xff\x25":
                yield self.pointers.get(self._relative(target + 2), 0)  # A stub that jumps through the GOT.
        for load in re.finditer(rb"[\x8b\x8d\x7e\x16][\x05\x0d\x15\x1d\x25\x2d\x35\x3d]", code):
            target = self._relative(start + load.end())
            if target in self.code or target in self.pointers or self._owner(target) not in self.code:
                yield target if self._owner(target) else self.pointers.get(target, 0)

    def _references(self, start: int) -> set[int]:
        owners = {self._owner(target) for target in self._targets(start)}
        return {owner for owner in owners if owner and not NOT_FOLLOWED.search(self.names[owner])}

    def reached(self, starts: set[int], entries: dict[int, int]) -> dict[int, int]:
        """For each symbol, the union of the bits of the entries that it leads to."""
        callers: dict[int, list[int]] = {start: [] for start in starts}
        queue = list(starts)
        while queue:
            caller = queue.pop()
            for address in () if caller in entries else self._references(caller):
                if address not in callers:
                    queue.append(address)
                callers.setdefault(address, []).append(caller)
        bits = {address: entries.get(address, 0) for address in callers}
        changed = {address for address in callers if bits[address]}
        while changed:
            callees, changed = changed, set()
            for callee in callees:
                for caller in callers[callee]:
                    if bits[callee] & ~bits[caller]:
                        bits[caller] |= bits[callee]
                        changed.add(caller)
        return bits


def identifier(mangled: str, prefix: str) -> str | None:
    """The length-prefixed name that follows `prefix`."""
    found = re.match(prefix + r"(\d+)", mangled)
    return mangled[found.end() : found.end() + int(found[1])] if found else None


def dependencies() -> dict[str, set[str]]:
    native = Path(torchgen.__file__).parent / "packaged" / "ATen" / "native"
    functions = parse_native_yaml(str(native / "native_functions.yaml"), str(native / "tags.yaml"))
    families, wrappers = {}, {}
    for function in functions.native_functions:
        name = function.func.name
        families[name.unambiguous_name()] = family = f"aten::{name.name}"
        # Structured kernels have the overload last, and others have it first.
        stem = f"{name.name}{'_out' * function.func.is_out_fn()}"
        for spelling in (stem, f"{stem}_{name.overload_name}", f"{name.overload_name}_{stem}"):
            wrappers.setdefault(spelling, set()).add(family)
    binary = Binary()
    entries: dict[int, str] = {}
    kernels: dict[str, set[int]] = defaultdict(set)
    for address, symbol in binary.symbols:
        if address not in binary.code or not ("_ops" in symbol or "wrapper_" in symbol or "_init_" in symbol):
            continue
        if (entry := identifier(symbol, "_ZN2at4_ops")) in families:
            entries[address] = families[entry]
        elif found := re.search(rf"(\d+)wrapper_({MOBILE_KEYS})_", symbol):
            # The digits may begin with the last one of `_GLOBAL__N_1`.
            spelling = symbol[found.end() : found.end(1) + int(found[1][-2:])]
            for family in wrappers.get(spelling, ()):
                kernels[family].add(address)
        elif found := re.search(rf"TORCH_LIBRARY_IMPL_init_({'|'.join(NAMESPACES)})_", symbol):
            kernels[f"{found[1]}::*"].add(address)
    bits = {family: 1 << index for index, family in enumerate(set(entries.values()))}
    reached = binary.reached(set().union(*kernels.values()), {each: bits[entries[each]] for each in entries})
    masks = {family: reduce(or_, (reached[start] for start in starts)) for family, starts in kernels.items()}
    return {family: {name for name in bits if mask & bits[name]} - {family} for family, mask in masks.items()}


def declared() -> set[str]:
    schemas = torch._C._jit_get_all_schemas()
    names = {".".join(filter(None, (schema.name, schema.overload_name))) for schema in schemas}
    kernels = files("executorch") / "kernels"
    for table in ("portable/functions.yaml", "portable/custom_ops.yaml", "quantized/quantized.yaml"):
        for entry in yaml.safe_load((kernels / table).read_text()):
            name = (entry.get("op") or entry["func"]).partition("(")[0]
            names.add(name if "::" in name else f"aten::{name}")
    namespaces = (
        "aten",
        "prim",
        "quantized",
        "_quantized",
        "sparse",
        "quantized_decomposed",
        "dim_order_ops",
    )
    return {name for name in names if name.partition("::")[0] in namespaces}


def write(name: str, table: dict[str, set[str]]) -> None:
    lines = [" ".join([key, *sorted(table[key])]).replace(" aten::", " ") for key in sorted(table)]
    header = f"# Made by tools/operator_tables.py from PyTorch {torch.__version__.partition('+')[0]}."
    (DATA / name).write_text("\n".join([header, *lines, ""]))


def main() -> None:
    overloads = defaultdict(set)
    for name in declared():
        family, _, overload = name.partition(".")
        overloads[family].add(f".{overload}")
    write("declared.txt", overloads)
    write("dependencies.txt", {family: needed for family, needed in dependencies().items() if needed})


if __name__ == "__main__":
    main()
