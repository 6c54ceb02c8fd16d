"""Which models an app's lists came from. These files change with every model, so no compiler reads them."""

import json
import math
from collections.abc import Iterable, Sequence

import yaml

from packhouse_shared.operators.needs import Needs


def in_order(models: Iterable[Needs]) -> list[Needs]:
    """Sorted, and without repeats, so that the order of the arguments leaves no mark."""
    keyed = {
        (each.name, each.version or "", each.format, each.asset or "", each.md5 or "", *each.operators): each
        for each in models
    }
    return [keyed[key] for key in sorted(keyed)]


def model_configs(models: Sequence[Needs]) -> str:
    """`all_mobile_model_configs.yaml`. Each value is JSON, which is YAML too and far quicker to write."""
    lines = []
    for model in models:
        if model.format != "lite" or model.listed:
            continue
        about = {
            "name": model.name,
            "version": model.version or "1",
            "asset": model.asset,
            "md5_hash": model.md5,
        }
        entry: dict[str, object] = {
            "train": model.train,
            "root_operators": model.operators,
            "custom_classes": model.custom_classes,
        }
        if trace := model.trace:
            entry |= {
                "traced_on": trace.traced_on,
                "traced_operators": sorted(trace.all_operators),
                "traced_backends": trace.operators,
                "kernel_metadata": trace.kernel_dtypes or {},
                "build_features": trace.build_features,
            }
        lines.append(f"- model: {_flow(about)}")
        lines += [f"  {key}: {json.dumps(value)}" for key, value in entry.items()]
    return "\n".join(lines or ["[]"]) + "\n"


def _flow(about: dict[str, str | None]) -> str:
    """JSON and YAML escape what is beyond ASCII in different ways."""
    text = json.dumps(about)
    return yaml.safe_dump(about, default_flow_style=True, width=math.inf).strip() if "\\u" in text else text


def model_records(models: Sequence[Needs]) -> list[dict[str, object]]:
    return [
        {
            "name": model.name,
            "version": model.version,
            "format": model.format,
            "asset": model.asset,
            "md5": model.md5,
            "kind": "list" if model.listed else "model",
            "traced_on": model.trace and (model.trace.traced_on or "unknown"),
        }
        for model in models
    ]
