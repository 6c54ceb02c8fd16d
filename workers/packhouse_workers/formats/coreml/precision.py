"""Chooses which operators of a method stay in fp32."""

from torch.fx import Node

from packhouse_shared.interface import Method
from packhouse_workers.diagnosis.counters import around_counters
from packhouse_workers.diagnosis.decisions import leading_to_decisions
from packhouse_workers.diagnosis.keep_fp32 import fewest_in_fp32
from packhouse_workers.diagnosis.remedies import Remedy
from packhouse_workers.diagnosis.spectra import front_end
from packhouse_workers.formats.backend import Conversion
from packhouse_workers.ir.graph import Graph
from packhouse_workers.ir.nodes import work
from packhouse_workers.ir.places import node_cause
from packhouse_workers.repairs.ledger import Ledger
from packhouse_workers.sandbox import progress

# Below this many multiplications, handing the work to the Neural Engine costs more than doing it.
_TRIVIAL_WORK = 10**6
_MOST_SAMPLES = 8


def choose_fp32(job: Conversion, graph: Graph, method: Method, ledger: Ledger) -> set[Node]:
    chosen: set[Node] = set()
    if ledger.allows("exact-decisions") and work(deciding := leading_to_decisions(graph)) <= _TRIVIAL_WORK:
        chosen |= _noted("exact-decisions", deciding, ledger)
    for repair, find in (("exact-spectra", front_end), ("exact-counters", around_counters)):
        if ledger.allows(repair):
            chosen |= _noted(repair, find(graph), ledger)
    if Remedy.KEEP_FP32 in job.remedies and ledger.allows("keep-fp32"):
        progress(message=f"finding where fp16's error enters {method.name}")
        samples = job.capture.samples(method, calibration_only=True)[:_MOST_SAMPLES]
        found = fewest_in_fp32(graph, method, samples, job.gates, chosen, ledger.allows("clamp-constants"))
        chosen |= _noted("keep-fp32", found, ledger)
    return chosen


def _noted(repair: str, nodes: list[Node], ledger: Ledger) -> set[Node]:
    for node in nodes:
        place = node_cause(node, "")
        line = f" at {':'.join(place.source.split(':')[:2])}" if place.source else ""
        ledger.note(repair, f"{place.operator} in {place.module}{line}")
    return set(nodes)
