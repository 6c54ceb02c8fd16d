"""The names of compression schemes, and which targets can run each."""

import re
from collections import Counter
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from packhouse_shared.config.editors import either, only, text, typed_as, words
from packhouse_shared.config.schema import problem
from packhouse_shared.documents import suggestion

AUTO = "auto"
PALETTE_BITS = (1, 2, 3, 4, 6, 8)
_INT4_BLOCK = 32
_EXAMPLES = (
    "none", AUTO, "fp16", "int8", "int8-static", "int8-dynamic", "int4", "int4-channel", "int4-block64",
    "palette4", "palette6", "palette4-group16", "palette4-scaled", "prune50", "prune50-int8",
)  # fmt: skip
_BITS = f"[{''.join(map(str, PALETTE_BITS))}]"
_COUNT = r"[1-9]\d{0,4}"
_PRUNABLE = rf"(int[48](~(channel|block{_COUNT}))?|palette{_BITS})"
# Every scheme that exists. A tilde stands for any separators.
_SPELLINGS = (
    rf"none|off|no|false|fp16|float16|int8~(static|dynamic)|{_PRUNABLE}|prune[1-9]\d?%?(~{_PRUNABLE})?"
    rf"|palette{_BITS}(~group{_COUNT})?(~scaled)?"
).replace("~", "[ _+-]*")  # fmt: skip
_PART = re.compile(r"(prune|fp|float|int|palette|channel|block|group|scaled|static|dynamic)(\d*)")
# Why a name that looks like a scheme is none.
_RULES = {
    r"prune(0+|\d{3,})(?!\d)": "prune from 1 to 99 percent",
    rf"palette(?!{_BITS}(?!\d))\d": "Core ML's palettes have 1, 2, 3, 4, 6 or 8 bits",
    "int4(static|dynamic)": "only int8 can be static or dynamic",
    "prune.*(fp16|float16|group|scaled|static|dynamic)": "pruning goes with int8, int4 or a single palette",
}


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
    if not typed_as(_SPELLINGS, squashed):
        for pattern, rule in _RULES.items():
            if re.search(pattern, squashed):
                raise problem(f"{name!r}: {rule}")
        raise problem(f"unknown value {name!r}; {suggestion(name.lower(), _EXAMPLES)}")
    parts = Counter({part: int(number or 1) for part, number in _PART.findall(squashed)})
    half = parts["fp"] or parts["float"]
    return Scheme(
        kind="int" if parts["int"] else "palette" if parts["palette"] else "fp16" if half else "none",
        bits=parts["int"] or parts["palette"],
        block=parts["block"] or (_INT4_BLOCK if parts["int"] == 4 and not parts["channel"] else 0),
        group=parts["group"],
        scaled="scaled" in parts,
        pruned=parts["prune"],
        activations="static" if parts["static"] else "dynamic" if parts["dynamic"] else "",
    )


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
