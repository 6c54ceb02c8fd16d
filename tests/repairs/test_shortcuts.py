"""Our short route to a .pte gives what ExecuTorch's own does."""

import pytest
import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import to_edge, to_edge_transform_and_lower
from torch import nn

from packhouse_shared.readers.describe import describe
from packhouse_workers.bench.cases.capture import Capture
from packhouse_workers.formats import load_runtime
from packhouse_workers.formats.executorch import backend, lowering, program, shortcuts
from packhouse_workers.ir.program import to_program
from packhouse_workers.verify.runtime import call
from tests.repairs import harness

pytestmark = pytest.mark.slow


def picture(img, *, conv=nn.Conv2d(4, 4, 3), norm=nn.BatchNorm2d(4), slope=nn.PReLU(4)):
    pooled = nn.functional.max_pool2d(slope(norm(conv(img).relu())), 2)
    return torch.cat([nn.functional.interpolate(pooled, scale_factor=2.0, mode="bilinear")] * 6, 1).mean(
        (2, 3)
    )


def attention(text, tokens, *, project=nn.Linear(4, 4), conv=nn.Conv1d(4, 4, 1)):
    scores = (project(text) @ conv(text.mT) / text.shape[1] + tokens[:, None] * 2).softmax(-1)
    return (scores @ text).clone() - 1


def rows(x, *, norm=nn.BatchNorm1d(6)):
    return norm(x).relu()


def stock_route(graphs, constants, xnnpack):
    programs = {name: to_program(graph) for name, graph in graphs.items()}
    return to_edge_transform_and_lower(
        programs,
        partitioner=[XnnpackPartitioner()],
        constant_methods=constants,
        compile_config=lowering._config(),
    )


@pytest.mark.parametrize("case", [picture, attention, rows])
def test_the_short_route_gives_the_stock_routes_operators_and_results(case, monkeypatch, tmp_path):
    capture, found = Capture({"case": case}), []

    def look(path, name):
        runtime, described = load_runtime(path, name), describe(path)
        (method,) = runtime.interface.methods
        results = [call(runtime, method, sample.inputs) for sample in capture.samples(method)]
        found.append((set(described.operators), described.delegation, results))
        return runtime

    monkeypatch.setattr(harness, "load_runtime", look)
    harness.build(capture, harness.XNNPACK)
    monkeypatch.setattr(program, "to_edge", stock_route)
    monkeypatch.setattr(backend, "lower", program.lower.__wrapped__)
    harness.build(capture, harness.XNNPACK)
    short, stock = found
    assert short[0] == stock[0]
    assert [use.operators for use in short[1].backends.values()] == [
        use.operators for use in stock[1].backends.values()
    ]
    torch.testing.assert_close(short[2], stock[2], rtol=0, atol=0)


def test_a_pass_that_executorch_no_longer_has_is_an_error(monkeypatch):
    monkeypatch.setitem(shortcuts._EDGE_PASS_SUBJECTS, "RenamedPass", bool)
    with pytest.raises(LookupError, match="no RenamedPass"), shortcuts.shortcuts():
        to_edge(torch.export.export(nn.ReLU(), (torch.ones(2),)))
