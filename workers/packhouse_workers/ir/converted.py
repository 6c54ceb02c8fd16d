"""What a conversion says of the package that it wrote."""

from pydantic import BaseModel

from packhouse_shared.details import Details
from packhouse_shared.manifest import Repair


class Converted(BaseModel):
    repairs: list[Repair] = []
    operators: list[str] = []
    backends: list[str] = []
    details: Details = {}
    warnings: list[str] = []
    # The package depends on the calibration samples' values, so it must be verified without them.
    calibrated: bool = False
