"""An fp16 package says which layer adds how much error."""

import pytest

pytestmark = pytest.mark.slow

MODEL = """
class Detour(nn.Module):
    def forward(self, x):
        return (x + 100) - 100
class Masked(nn.Module):
    def forward(self, x):
        return x.masked_fill(torch.arange(64) > 60, torch.finfo(x.dtype).min).softmax(-1)
class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.detour, self.masked = nn.Linear(64, 64), Detour(), Masked()
    def forward(self, x):
        return self.masked(self.detour(self.first(x).sin()))
def build():
    return Model(), (torch.randn(32, 64),)
"""


def test_the_layer_that_loses_precision_stands_out(build):
    targets = [{"format": "coreml", "name": name, "precision": name} for name in ("fp16", "fp32")]
    built = build(MODEL, targets=targets, gates={"min_psnr_db": 15}).passed()
    errors = built.package("fp16").details["fp16_errors"]
    # Near 100, fp16's step is 1/16, so the RMS error is 0.018, in values whose RMS is about a half.
    assert next(iter(errors)) == "detour"
    assert errors["detour"] == pytest.approx(0.018 / 0.5, rel=0.3)
    assert 1e-4 < errors["first"] < 1e-3
    assert errors["masked"] < 1e-3
    assert "fp16_errors" not in built.package("fp32").details
