"""What a conversion says of the package that it wrote."""

from pydantic import BaseModel

from packhouse_shared.details import Details
from packhouse_shared.errors import Cause
from packhouse_shared.manifest import Repair


class Converted(BaseModel):
    repairs: list[Repair] = []
    operators: list[str] = []
    backends: list[str] = []
    details: Details = {}
    warnings: list[str] = []
    # The package depends on the calibration samples' values, so it must be verified without them.
    calibrated: bool = False
    # Why it would miss its gates, as far as the conversion can tell.
    causes: list[Cause] = []
    # The named schemes that `auto` falls back on, in order.
    plain_schemes: list[str] = []
