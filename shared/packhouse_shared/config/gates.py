"""The `gates` key."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from packhouse_shared.config.editors import DECIMAL, also, text, typed_as
from packhouse_shared.config.schema import Section, Size, problem

DEFAULT_MIN_PSNR_DB = 30.0
DEFAULT_MIN_INTEGER_AGREEMENT = 0.99
DEFAULT_MIN_TOP1_AGREEMENT = 0.95
DEFAULT_TOP_K = 5
LARGEST_TOP_K = 10

_DECIBELS = f"({DECIMAL}) *db"
_PERCENT = r"(100(\.0+)?|\d\d?(\.\d+)?) *%"


def _decibels(value: Any) -> Any:
    return found[1] if (found := typed_as(_DECIBELS, value)) else value


def _share(value: Any) -> Any:
    if found := typed_as(_PERCENT, value):
        return float(f"{found[1]}e-2")
    if "%" in str(value):
        raise problem(f"{value!r} is not a percentage from 0% to 100%")
    return value


def _not_bare_points(value: Any) -> Any:
    """A stored config has 100% as a float. What people type comes as text."""
    if not isinstance(value, float) and (found := typed_as(DECIMAL, value)) and 1 <= float(found[0]) <= 100:
        raise problem(f"{found[0]} could be a share or percentage points; write {found[0]}% for points")
    return value


Decibels = Annotated[
    float, Field(ge=0), BeforeValidator(_decibels), also(text(_DECIBELS, "Write it like 35 or 35 dB."))
]
Portion = Annotated[
    float, Field(ge=0, le=1), BeforeValidator(_share), also(text(_PERCENT, "Write it like 0.98 or 98%."))
]


class OutputGates(Section):
    min_psnr_db: Decibels | None = Field(
        None, description="Of the worst output and sample, against the model."
    )
    min_cosine: Annotated[float, Field(ge=-1, le=1)] | None = None
    max_error: Annotated[float, Field(ge=0)] | None = None
    min_integer_agreement: Portion | None = None
    min_top1_agreement: Portion | None = None
    min_topk_agreement: Portion | None = Field(
        None, description="How often the model's top class is among the package's `top_k`."
    )
    top_k: Annotated[int, Field(ge=1, le=LARGEST_TOP_K)] | None = None
    min_accuracy: Portion | None = Field(None, description="On labelled samples.")
    max_accuracy_drop: Annotated[Portion, BeforeValidator(_not_bare_points)] | None = Field(
        None, description="On labelled samples, below the model's."
    )


class Gates(OutputGates):
    min_label_agreement: Portion | None = Field(None, description="A classifier gives the source's label.")
    max_score_error: Portion | None = Field(None, description="How far a task's scores are off, on average.")
    min_span_agreement: Portion | None = Field(None, description="Of the entities that either finds.")
    min_box_agreement: Portion | None = Field(None, description="Of the boxes that either finds.")
    min_neighbour_agreement: Portion | None = Field(
        None, description="A text has the same nearest text as by the source's embeddings."
    )
    max_length_error: Portion | None = Field(None, description="Of an embedding, against the source's.")
    max_kl: Annotated[float, Field(ge=0)] | None = Field(
        None, description="The KL divergence of the next token from the source's, in nats."
    )
    min_next_token_agreement: Portion | None = Field(None, description="The likeliest token is the source's.")
    max_perplexity_increase: Portion | None = Field(None, description="Over the source's, on the same text.")
    min_runner_agreement: Portion | None = Field(
        None, description="ExecuTorch's TextLLMRunner writes the text that the package's logits give."
    )
    max_word_error_rate: Portion | None = Field(None, description="Against the source's transcript.")
    max_size: Size | None = Field(None, description="Of each package, such as 70 MB.")
    outputs: dict[str, OutputGates] = Field(
        {}, description="By an output's name, or by `method.output`. These win over the other limits."
    )

    def over(self, defaults: "Gates") -> "Gates":
        own, inherited = self.model_dump(exclude_none=True), defaults.model_dump(exclude_none=True)
        outputs = inherited["outputs"]
        for name, limits in own["outputs"].items():
            outputs[name] = outputs.get(name, {}) | limits
        return Gates.model_validate(inherited | own | {"outputs": outputs})

    @property
    def limits_accuracy(self) -> bool:
        return bool(self.model_dump(exclude_defaults=True, exclude={"max_size", "top_k"}))
