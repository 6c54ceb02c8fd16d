"""The names of compression schemes, and which targets can run each."""

import re
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from packhouse_shared.config.editors import either, only, text, words
from packhouse_shared.config.schema import problem
from packhouse_shared.documents import suggestion

AUTO = "auto"
PALETTE_BITS = (1, 2, 3, 4, 6, 8)
_INT4_BLOCK = 32
_EXAMPLES = (
    "none", AUTO, "fp16", "int8", "int8-static", "int8-dynamic", "int4", "int4-channel", "int4-block64",
    "palette4", "palette6", "palette4-group16", "palette4-scaled", "prune50", "prune50-int8",
)  # fmt: skip
_NAME = re.compile(
    r"(?:prune(?P<pruned>\d{1,3})%?)?"
    r"(?:(?P<half>fp16|float16)"
    r"|int(?P<int>[48])(?:(?P<channel>channel)|block(?P<block>[1-9]\d{0,4})|(?P<activations>static|dynamic))?"
    r"|palette(?P<palette>\d)(?:group(?P<group>[1-9]\d{0,4}))?(?P<scaled>scaled)?)?",
    re.ASCII,
)


@dataclass(frozen=True)
class Scheme:
    """How one layer's weight is stored."""

    kind: Literal["none", "fp16", "int", "palette"] = "none"
    bits: int = 0
    # Input channels that share a scale; 0 for a scale to each output channel.
    block: int = 0
    # Output channels that share a palette; 0 for one palette.
    group: int = 0
    # Each output channel is divided by a scale of its own before it is looked up in the palette.
    scaled: bool = False
    # The percentage of weights, the smallest, that become zero.
    pruned: int = 0
    activations: str = ""

    def __str__(self) -> str:
        usual_block = _INT4_BLOCK if (self.kind, self.bits) == ("int", 4) else 0
        parts = [
            self.pruned and f"prune{self.pruned}",
            self.kind != "none" and f"{self.kind}{self.bits or ''}",
            self.block != usual_block and (f"block{self.block}" if self.block else "channel"),
            self.group and f"group{self.group}",
            self.scaled and "scaled",
            self.activations,
        ]
        return "-".join(part for part in parts if isinstance(part, str) and part) or "none"

    @property
    def core_ml_needs(self) -> str:
        """The earliest system whose Core ML has the operators."""
        if self.block or self.group or self.scaled or self.bits == 3 or (self.kind, self.bits) == ("int", 4):
            return "ios18"
        if self.pruned and self.bits:
            return "ios18"
        if self.activations:
            return "ios17"
        return "ios15" if self == Scheme() else "ios16"


def parse_scheme(name: str) -> Scheme:
    squashed = re.sub(r"[\s_+-]", "", name.lower())
    if squashed in ("none", "off", "no", "false"):
        return Scheme()
    found = _NAME.fullmatch(squashed)
    if not found or not squashed:
        raise problem(f"unknown value {name!r}; {suggestion(name.lower(), _EXAMPLES)}")
    bits = int(found["int"] or found["palette"] or 0)
    scheme = Scheme(
        kind="int"
        if found["int"]
        else "palette"
        if found["palette"]
        else "fp16"
        if found["half"]
        else "none",
        bits=bits,
        block=int(found["block"] or (_INT4_BLOCK if found["int"] == "4" and not found["channel"] else 0)),
        group=int(found["group"] or 0),
        scaled=bool(found["scaled"]),
        pruned=int(found["pruned"] or 0),
        activations=found["activations"] or "",
    )
    if found["pruned"] and not 0 < scheme.pruned < 100:
        raise problem(f"{name!r}: prune from 1 to 99 percent")
    if scheme.kind == "palette" and bits not in PALETTE_BITS:
        raise problem(f"{name!r}: Core ML's palettes have 1, 2, 3, 4, 6 or 8 bits")
    if scheme.activations and bits != 8:
        raise problem(f"{name!r}: only int8 can be static or dynamic")
    if scheme.pruned and (scheme.group or scheme.scaled or scheme.activations or scheme.kind == "fp16"):
        raise problem(f"{name!r}: pruning goes with int8, int4 or a single palette")
    return scheme


def _scheme_or_auto(value: Any) -> str:
    return AUTO if str(value).strip().lower() == AUTO else _scheme(value)


def _scheme(value: Any) -> str:
    if isinstance(value, dict | list):
        raise problem(
            "expected the name of a scheme, such as int8; schemes for single layers go in `overrides`"
        )
    if str(value).strip().lower() == AUTO:
        raise problem("`auto` is for a whole target; it chooses for the layers that have no override")
    return str(parse_scheme(str(value)))


# What `parse_scheme` takes, as one pattern.
_BITS = f"[{''.join(map(str, PALETTE_BITS))}]"
_PRUNABLE = rf"(int[48](~(channel|block[1-9]\d*))?|palette{_BITS})"
_SPELLINGS = (
    rf"none|off|no|false|fp16|float16|int8~(static|dynamic)|{_PRUNABLE}|prune[1-9]\d?%?(~{_PRUNABLE})?"
    rf"|palette{_BITS}(~group[1-9]\d*)?(~scaled)?"
).replace("~", "[ _+-]*")  # fmt: skip
_TYPED = either(
    {"enum": [name for name in _EXAMPLES if name != AUTO]},
    text(_SPELLINGS, "Write a scheme such as int8, int4-block64, palette4-group16 or prune50-int8."),
    {"const": False},
)

SchemeName = Annotated[str, BeforeValidator(_scheme), only(_TYPED)]
Compression = Annotated[str, BeforeValidator(_scheme_or_auto), only(either(_TYPED, words([AUTO])))]


def core_ml_objection(name: str, min_os: str | None) -> str | None:
    scheme = parse_scheme("int8" if name == AUTO else name)
    if scheme.activations == "dynamic":
        return "Core ML can't scale activations as it runs; use int8, or int8-static"
    if min_os and min_os < scheme.core_ml_needs:
        others = "" if min_os == "ios15" else ", or use int8, palette4, palette6 or prune50"
        return f"{name} needs {scheme.core_ml_needs}, but min_os is {min_os}; raise min_os{others}"
    return None


def executorch_objection(name: str, backend: str) -> str | None:
    scheme = parse_scheme("int8" if name == AUTO else name)
    if scheme.kind == "palette" or scheme.pruned:
        return f"ExecuTorch has no kernels for {scheme}; use fp16, int8, int8-static or int4"
    if scheme.activations and backend != "xnnpack":
        return f"{scheme} needs `backend: xnnpack`"
    if backend == "xnnpack" and scheme.block and (scheme.bits != 4 or scheme.block % 32):
        return f"XNNPACK can't run {scheme}: its blocks are of int4, in multiples of 32"
    return None
