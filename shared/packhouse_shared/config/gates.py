"""The `gates` key."""

import re
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from packhouse_shared.config.schema import Section, Size

DEFAULT_MIN_PSNR_DB = 30.0
DEFAULT_MIN_INTEGER_AGREEMENT = 0.99
DEFAULT_MIN_TOP1_AGREEMENT = 0.95
DEFAULT_TOP_K = 5
LARGEST_TOP_K = 10


def _share(value: Any) -> Any:
    percent = re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*%\s*", str(value))
    return float(f"{percent[1]}e-2") if percent else value


Decibels = Annotated[float, Field(ge=0), BeforeValidator(lambda value: re.sub(r"(?i)\s*db$", "", str(value)))]
Portion = Annotated[float, Field(ge=0, le=1), BeforeValidator(_share)]


class OutputGates(Section):
    min_psnr_db: Decibels | None = None
    min_cosine: Annotated[float, Field(ge=-1, le=1)] | None = None
    max_error: Annotated[float, Field(ge=0)] | None = None
    min_integer_agreement: Portion | None = None
    min_top1_agreement: Portion | None = None
    # How often the model's top class is among the package's `top_k`.
    min_topk_agreement: Portion | None = None
    top_k: Annotated[int, Field(ge=1, le=LARGEST_TOP_K)] | None = None
    # On labelled samples.
    min_accuracy: Portion | None = None
    max_accuracy_drop: Portion | None = None


class Gates(OutputGates):
    max_size: Size | None = None
    # By an output's name, or by `method.output`. These win over the limits above.
    outputs: dict[str, OutputGates] = {}

    def over(self, defaults: "Gates") -> "Gates":
        own, inherited = self.model_dump(exclude_none=True), defaults.model_dump(exclude_none=True)
        outputs = inherited["outputs"]
        for name, limits in own["outputs"].items():
            outputs[name] = outputs.get(name, {}) | limits
        return Gates.model_validate(inherited | own | {"outputs": outputs})

    @property
    def limits_accuracy(self) -> bool:
        return bool(self.model_dump(exclude_defaults=True, exclude={"max_size", "top_k"}))
