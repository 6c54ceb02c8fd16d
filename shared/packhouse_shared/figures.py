"""The figures by which a task's answers are judged, and their default limits."""

from dataclasses import dataclass

from packhouse_shared.config import Gates


@dataclass(frozen=True)
class Figure:
    title: str
    # A format specification.
    form: str
    # The key of `gates` that limits it, which starts with min or max.
    gate: str | None = None
    default: float | None = None

    def text(self, value: float) -> str:
        return f"{self.title} {value:{self.form}}"

    @property
    def is_error(self) -> bool:
        return (self.gate or "").startswith("max")

    def badness(self, value: float) -> float:
        return value if self.is_error else -value

    def limit(self, gates: Gates) -> float | None:
        given: float | None = getattr(gates, self.gate) if self.gate else None
        return self.default if given is None else given


# docs/figures.md gives the measurements behind the defaults.
FIGURES = {
    "label_agreement": Figure("same label", ".1%", "min_label_agreement", 0.95),
    "score_error": Figure("score error", ".4f", "max_score_error", 0.03),
    "span_agreement": Figure("same spans", ".1%", "min_span_agreement", 0.95),
    "box_agreement": Figure("matched boxes", ".1%", "min_box_agreement", 0.9),
    "cosine": Figure("cosine", ".5f", "min_cosine", 0.99),
    "neighbour_agreement": Figure("same neighbour", ".1%", "min_neighbour_agreement", 0.9),
    "length_error": Figure("length error", ".1%", "max_length_error", 0.05),
    "kl": Figure("KL divergence", ".4f", "max_kl", 0.15),
    "next_token_agreement": Figure("same next token", ".1%", "min_next_token_agreement", 0.75),
    "perplexity_increase": Figure("perplexity increase", ".1%", "max_perplexity_increase", 0.2),
    "perplexity": Figure("perplexity", ".2f"),
    "same_text": Figure("same greedy text", ".0%"),
    "runner_agreement": Figure("same text in the runner", ".0%", "min_runner_agreement", 1.0),
    "word_error_rate": Figure("word error rate", ".1%", "max_word_error_rate", 0.1),
}
TASK_GATES = {figure.gate for figure in FIGURES.values() if figure.gate}
