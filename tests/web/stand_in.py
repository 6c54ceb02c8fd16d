"""The quick pipeline, with markup in every text that a model or its author can choose."""

from packhouse_shared.errors import Cause, RefusedError
from packhouse_shared.events import Event
from packhouse_shared.interface import Feature, Method, Port
from packhouse_shared.manifest import Contents, GateResult, OutputComparison, Repair
from tests.support import quick_pipeline
from tests.support.quick_pipeline import PRELOAD

__all__ = ["PRELOAD", "capture", "package"]

HOSTILE = """"'></textarea></pre></title></svg><img src=x class=planted onerror=alert(1)>{{7*7}}${x}\\(y)"""


def capture(config, root, folder, context):
    context.log(HOSTILE)
    if config.metadata.get("capture") == "refuse":
        cause = Cause(HOSTILE, operator="aten.nonzero", module="head", source="model.py:7", hint="use a mask")
        raise RefusedError("the model has a shape that depends on its data", [cause])
    record = quick_pipeline.capture(config, root, folder, context)
    record.warnings, record.source.location = [HOSTILE], HOSTILE
    return record


def package(config, target_name, capture_folder, out, context):
    context.report(Event(stage="verify", status="finished", target=target_name, message=HOSTILE))
    result = quick_pipeline.package(config, target_name, capture_folder, out, context)
    made, tensor = result.package, {"name": HOSTILE, "dtype": "float32", "shape": [1, 4]}
    port = Port(**tensor, feature=Feature(**tensor))
    made.methods = [Method(name=HOSTILE, inputs=[port], outputs=[port])]
    made.operators = config.metadata.get("operators", "aten::relu").split() if made.format == "lite" else []
    made.repairs = [Repair(name=HOSTILE, detail=HOSTILE, operators=[HOSTILE])]
    made.gates = [GateResult(name=HOSTILE, limit=1, value=None, passed=not result.failure, message=HOSTILE)]
    made.contents = Contents(weight_bytes=4000, weight_bytes_by_type={HOSTILE: 4000}, operators={HOSTILE: 2})
    made.verification.psnr_db = float(config.metadata.get("psnr", 60))
    made.verification.outputs = [OutputComparison(method=HOSTILE, name=HOSTILE, problem=HOSTILE)]
    made.warnings = [HOSTILE]
    tried = {
        "psnr_db": 40,
        "top1_agreement": None,
        "accurate_enough": True,
        "chosen": True,
        "layers": {HOSTILE: 1},
    }
    made.details = {
        "layers": {HOSTILE: 1},
        "weights": [{"name": HOSTILE, "scheme": HOSTILE, "size_bytes": 4000, "error": 0.01}],
        "candidates": [tried | {"size_bytes": size} for size in (2000, 4096)],
        "recipe": {"overrides": {HOSTILE: "int8"}},
    }
    return result
