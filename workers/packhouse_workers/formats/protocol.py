"""What a package format provides: a `convert(Conversion) -> Converted`, and a `load(Path) -> Runtime`."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel

from packhouse_shared.config import BuildConfig, Target
from packhouse_shared.manifest import Repair

if TYPE_CHECKING:
    from packhouse_workers.ir.saved import SavedCapture

OPERATOR_LIST = "selected_operators.yaml"


@dataclass(frozen=True)
class Conversion:
    config: BuildConfig
    target: Target
    capture: "SavedCapture"
    # Where to save the package. Files written beside it travel with it.
    path: Path
    # A first package missed its gates: look for the cause on the calibration samples, and repair it.
    diagnose: bool = False
    # The model has other methods too, which are converted apart.
    is_part: bool = False


class Converted(BaseModel):
    repairs: list[Repair] = []
    operators: list[str] = []
    backends: list[str] = []
    details: dict[str, Any] = {}
    warnings: list[str] = []
    # The package depends on the calibration samples' values, so it must be verified without them.
    calibrated: bool = False
