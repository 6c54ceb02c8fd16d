"""The short way to a functional graph gives what the model and torch's own way give."""

from collections import Counter

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from packhouse_workers.capture.functional import functional


class Calls(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function
        self.conv, self.norm = nn.Conv2d(2, 2, 1), nn.BatchNorm2d(2)
        self.norm.running_mean += 0.5
        self.register_buffer("total", torch.zeros(1))

    def forward(self, x):
        return self.function(self, x)


def overwrites_what_a_view_sees(model, x):
    y = model.conv(x)
    view = y.flatten(1)
    y.relu_()
    return view + 1


def overwrites_through_a_cast(model, x):
    y = model.conv(x)
    y.to(torch.float32).mul_(3)
    return y + 1


SHORT = {
    "residual": lambda m, x: m.norm(m.conv(x)).add_(x).relu_(),
    "norm as the result": lambda m, x: m.norm(x),
    "copies": lambda m, x: F.dropout(x.transpose(1, 2).contiguous(), 0.5, False).flatten(1),
    "casts": lambda m, x: ((x + 1).to(torch.float32).reshape(-1).to(torch.int32), (x * 2).float()),
}
LONG = {
    "view": overwrites_what_a_view_sees,
    "cast": overwrites_through_a_cast,
    "input": lambda m, x: x.relu_() + 1,
    "state": lambda m, x: x + m.total.add_(1),
    "wider operand": lambda m, x: m.conv(x).add_(x.double()),
}


def operators(program):
    names = (str(node.target) for node in program.graph.nodes if node.op == "call_function")
    return Counter(name.replace("aten.view.", "aten.reshape.") for name in names if "clone" not in name)


@pytest.mark.parametrize("name", [*SHORT, *LONG])
@torch.no_grad()
def test_the_graph_is_functional_and_right(name):
    model, x = Calls((SHORT | LONG)[name]).eval(), torch.randn(1, 2, 3, 3)
    stock = torch.export.export(model, (x.clone(),)).run_decompositions({})
    exported = torch.export.export(model, (x.clone(),))
    program = functional(exported)
    assert (program is exported) == (name in SHORT)
    program.validate()
    assert operators(program) == operators(stock)
    found = program.module()(x.clone())
    model.total.zero_()
    torch.testing.assert_close(found, model(x.clone()))
