"""How far a package's predictions of each next token are from the model's."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor

from packhouse_shared.task_file import Answer
from packhouse_workers.ir.tensors import Tensors
from packhouse_workers.tasks.protocol import Observed

# The rest count as one token, so that a row takes 8 kB and not 200.
_LIKELIEST = 1024


def predictions(logits: Tensor, following: Tensor) -> Tensors:
    """What is kept of the model's rows. `following` holds the token that really came after each."""
    logs = logits.log_softmax(-1)
    top = logs.topk(min(_LIKELIEST, logs.shape[-1]))
    return {
        "likeliest": top.indices.int(),
        "logs": top.values,
        "following": following,
        "following_logs": logs.gather(1, following[:, None])[:, 0],
    }


def compare(rows: Iterable[Tensor], true: Tensors) -> Answer:
    """Sums over the rows."""
    sums = {"rows": 0.0, "kl": 0.0, "same": 0.0, "surprise": 0.0, "true_surprise": 0.0}
    for row, likeliest, logs, following, true_log in zip(rows, *(true[name] for name in _KEPT), strict=True):
        found = row.double().log_softmax(-1)
        wanted, given = (_with_rest(each.double()) for each in (logs, found[likeliest.long()]))
        sums["rows"] += 1
        sums["kl"] += max(float((wanted.exp() * (wanted - given)).sum()), 0)
        sums["same"] += int(found.argmax() == likeliest[0])
        sums["surprise"] -= float(found[following])
        sums["true_surprise"] -= float(true_log)
    return sums


_KEPT = ("likeliest", "logs", "following", "following_logs")


def _with_rest(logs: Tensor) -> Tensor:
    return torch.cat([logs, (1 - logs.exp().sum(0, keepdim=True)).clamp(min=1e-9).log()])


def figures(observed: Observed) -> dict[str, float | None]:
    def mean(key: str) -> float:
        return float(sum(found[key] for _, found in observed) / sum(found["rows"] for _, found in observed))

    return {
        "kl": mean("kl"),
        "next_token_agreement": mean("same"),
        "perplexity_increase": math.expm1(min(mean("surprise") - mean("true_surprise"), 100)),
        "same_text": sum(case.truth["text"] == found["text"] for case, found in observed) / len(observed),
        "perplexity": math.exp(min(mean("surprise"), 100)),
    }
