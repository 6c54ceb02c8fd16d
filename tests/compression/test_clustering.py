import pytest
import torch
from coremltools._deps import _kmeans1d

from packhouse_workers.compression.clustering import cluster

COUNT = 6000
SHAPES = {
    "normal": lambda: torch.randn(COUNT),
    "heavy tails": lambda: torch.randn(COUNT) / (torch.rand(COUNT) + 0.02),
    "one far outlier": lambda: torch.cat([torch.randn(COUNT), torch.tensor([300.0])]),
    "two humps": lambda: torch.randn(COUNT) + 8 * torch.randint(2, (COUNT,)),
    "far from zero": lambda: torch.randn(COUNT) * 0.01 + 1,
    "tiny": lambda: torch.randn(COUNT) * 1e-12,
    "mostly zero": lambda: torch.randn(COUNT) * (torch.rand(COUNT) < 0.2),
}


@pytest.mark.parametrize("count", [2, 16, 64])
@pytest.mark.parametrize("shape", SHAPES)
def test_is_near_the_exact_optimum(shape, count):
    torch.manual_seed(0)
    values = SHAPES[shape]()
    exact = _kmeans1d.cluster(values.tolist(), count)
    least = (torch.tensor(exact.centroids, dtype=torch.float64)[exact.clusters] - values).square().sum()
    (centres,), (indices,) = cluster(values[None], count)
    assert (centres[indices.long()].double() - values).square().sum() <= least * 1.04


@pytest.mark.parametrize("values", [[0.0], [3.0], [-1e30, 1e30], [-2.0, 0.0, 0.5, 7.0]])
@pytest.mark.parametrize("count", [4, 256])
def test_keeps_a_few_distinct_values(values, count):
    values = torch.tensor(values).repeat(50)
    (centres,), (indices,) = cluster(values[None], count)
    assert torch.allclose(centres[indices.long()], values, atol=0.005 * float(values.abs().max()) + 1e-20)


@pytest.mark.parametrize(("rows", "length"), [(300, 100), (2, 70_000)])
def test_groups_are_solved_apart(rows, length):
    torch.manual_seed(0)
    groups = torch.randn(rows, length) * torch.logspace(-3, 3, rows)[:, None]
    centres, indices = cluster(groups, 8)
    for row in (0, rows - 1):
        alone = cluster(groups[row : row + 1], 8)
        assert torch.equal(centres[row], alone[0][0])
        assert torch.equal(indices[row], alone[1][0])
