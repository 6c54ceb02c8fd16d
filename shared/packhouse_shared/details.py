"""A package's `details` in the manifest: the facts that only some formats or schemes have."""

from pydantic import ConfigDict, with_config
from typing_extensions import TypedDict


class WeightRecord(TypedDict):
    name: str
    scheme: str
    size_bytes: int
    # The stored weight's RMS error over the model's RMS.
    error: float | None


class RecipeKeys(TypedDict, total=False):
    """The keys of a target that gives the same package as `auto` did."""

    compression: str
    overrides: dict[str, str]
    correct_bias: bool
    correct_rounding: bool


class Candidate(TypedDict):
    size_bytes: int
    psnr_db: float | None
    top1_agreement: float | None
    accurate_enough: bool
    chosen: bool
    layers: dict[str, int]


# A manifest keeps the keys that a later release wrote.
@with_config(ConfigDict(extra="allow"))
class Details(TypedDict, total=False):
    # Compression: the count of layers by scheme, and the largest and least exact weights.
    layers: dict[str, int]
    weights: list[WeightRecord]

    # `auto`.
    recipe: RecipeKeys
    candidates: list[Candidate]
    error_shares: dict[str, float | None]

    # Core ML.
    min_os: str
    precision: str
    fp16_errors: dict[str, float | None]

    # ExecuTorch.
    backend: str

    # PyTorch Mobile.
    route: str
    optimization: str
    int8_layers: dict[str, int]
    bytecode_version: int
    operator_version: int
    custom_classes: list[str]
    traced_operators: dict[str, list[str]]
    traced_on: str | None
    kernel_dtypes: str
