"""A capture stores each weight once, in the checkpoint's type."""

import pytest
import safetensors.torch
import torch

from packhouse_shared.config.schemes import parse_scheme
from packhouse_workers.compression.encode import encode
from packhouse_workers.compression.storage import Storage
from packhouse_workers.compression.weights import Weight
from packhouse_workers.ir import weights
from packhouse_workers.ir.weights import MappedWeights, WeightWriter
from tests.compression.harness import Captured

MODEL = """
import torch
from torch import nn
class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.body = nn.Embedding(96, 64), nn.Linear(64, 64)
        self.head = nn.Linear(64, 96, bias=False)
        self.head.weight = self.table.weight
    def forward(self, ids):
        return self.head(self.embed(ids).relu())
    def embed(self, ids):
        return self.body(self.table(ids))
def build():
    ids = (torch.randint(96, (1, 8)),)
    return Model().bfloat16().float(), {"forward": ids, "embed": ids}
"""


def test_every_kind_of_tensor_comes_back_as_it_was(tmp_path):
    torch.manual_seed(0)
    tensors = [
        torch.tensor([True, False, True]),
        torch.randn(3, 5).half().float(),
        torch.randn(5, 3).t(),
        torch.randn(2, 3, dtype=torch.complex128).conj(),
        torch.tensor(7),
        torch.empty(0, 4),
        torch.arange(6.0)[1::2],
        torch.tensor([[float("inf"), 1 + 2**-20]]),
    ]
    writer = WeightWriter()
    keys = [writer.add("weight", each) for each in tensors]
    writer.save(tmp_path / "weights")
    mapped = MappedWeights(tmp_path / "weights")
    for key, tensor in zip(keys, tensors, strict=True):
        torch.testing.assert_close(mapped.get(key, tensor.dtype), tensor, rtol=0, atol=0)
    assert safetensors.torch.load_file(tmp_path / "weights")[keys[1]].equal(tensors[1].half())


@pytest.fixture(scope="module")
def captured(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tied")
    (folder / "tied_model.py").write_text(MODEL)
    return Captured(folder, {"python": "tied_model.py:build"})


@pytest.mark.slow
def test_methods_and_tied_layers_share_one_narrow_copy(captured):
    stored = safetensors.torch.load_file(captured.folder.weights).values()
    matrices = sorted((list(each.shape), each.dtype) for each in stored if each.dim() == 2)
    assert matrices == [([64, 64], torch.bfloat16), ([96, 64], torch.bfloat16)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("format", "keys"),
    [
        ("coreml", {"precision": "fp32"}),
        ("coreml", {"compression": "int4"}),
        ("executorch", {}),
        ("executorch", {"compression": "int4"}),
        ("lite", {}),
    ],
)
def test_weights_that_stay_narrow_give_the_same_package(captured, monkeypatch, format, keys):
    usual = captured.build(format, **keys)
    monkeypatch.setattr(weights, "MOST_WIDENED_AT_ONCE", 0)
    narrow = captured.build(format, **keys)
    assert narrow.size == usual.size
    assert narrow.verification == usual.verification


@pytest.mark.parametrize("scheme", ["int8", "int4"])
def test_a_weight_encoded_by_rows_equals_one_encoded_whole(scheme):
    class Half(Storage):
        choices = None

        def float_type(self, weight, scheme):
            return torch.float16

    stored = torch.randn(2100, 256, generator=torch.Generator().manual_seed(0)).bfloat16()
    whole = encode(stored.float(), 0, parse_scheme(scheme), torch.float16)
    by_rows = Half().encode(Weight("layer", weights.Narrow(stored), 0), parse_scheme(scheme))
    assert by_rows.data.equal(whole.data) and by_rows.scale.equal(whole.scale)
