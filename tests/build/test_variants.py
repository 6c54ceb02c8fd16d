"""The variants of a format start from one repaired graph."""

import pytest

from packhouse_shared.hashing import hash_path

pytestmark = pytest.mark.slow

MODEL = """
class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(8, 32, 3), nn.BatchNorm2d(32), nn.ReLU())
        self.head = nn.Linear(32, 64)
    def forward(self, x):
        return self.head(self.body(x).diff().mean((2, 3))) + torch.arange(64).sin()
def build():
    torch.manual_seed(0)
    return Model(), (torch.randn(1, 8, 8, 8),)
"""
TARGETS = [
    {"format": kind, "compression": scheme, "name": f"{kind}-{scheme}", "gates": {"min_psnr_db": 10}}
    for kind in ("coreml", "executorch")
    for scheme in ("int8", "none")
]


def repaired_by_themselves(built):
    return {event.target for event in built.events if event.message.startswith("repairing")}


def test_variants_are_repaired_once_and_equal_those_built_alone(build):
    together = build(MODEL, targets=TARGETS).passed()
    assert not repaired_by_themselves(together)
    for targets in (TARGETS[::2], TARGETS[1::2]):
        alone = build(targets=targets).passed()
        assert repaired_by_themselves(alone) == {each["name"] for each in targets}
        for package in alone.manifest.packages:
            assert package.repairs
            assert package == together.package(package.target)
            assert hash_path(together.path(package.target)) == package.sha256


def test_a_variant_that_skips_a_repair_has_its_own_graph(build):
    strict = {"format": "coreml", "name": "strict", "skip_repairs": ["fold-constants"]}
    built = build(MODEL, targets=[*TARGETS[:2], strict])
    assert repaired_by_themselves(built) == {"strict"}
