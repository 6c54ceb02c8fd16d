"""The built-in dependency graph, against what PyTorch dispatches."""

import pytest
import torch

from packhouse_shared.operators.graph import builtin_graph
from packhouse_shared.operators.lists import base_name
from packhouse_shared.operators.names import base_operators
from packhouse_workers.formats.lite.trace import trace


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("relu6", ()),
        ("logsumexp", ([0],)),
        ("cummax", (0,)),
        ("median", (0,)),
        ("linalg_inv", ()),
        ("softmax", (0,)),
    ],
)
def test_the_closure_has_what_runs_beneath_an_operator(name, arguments):
    matrix = torch.eye(4).t()
    seen = trace(lambda: getattr(torch.ops.aten, name)(matrix, *arguments)).all_operators
    closure = builtin_graph().closure([f"aten::{name}", *base_operators()])
    assert len(seen) > 1 and set(map(base_name, seen)) <= closure
    assert "aten::convolution" not in closure
