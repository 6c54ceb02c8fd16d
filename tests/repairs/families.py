"""Small models of whole kinds. Each function is a `python` source."""

import math

import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.utils import rnn

if not hasattr(torch.ops.families, "doubled"):
    torch.library.define("families::doubled", "(Tensor x, float by=2.0) -> Tensor")
    torch.library.impl("families::doubled", "cpu", lambda x, by=2.0: x * by)


@torch.library.custom_op("families::soft_limit", mutates_args=())
def soft_limit(x: torch.Tensor, limit: float = 0.5) -> torch.Tensor:
    return limit * torch.ops.families.doubled(x).tanh()


@torch.library.custom_op("families::outside", mutates_args=())
def outside(x: torch.Tensor) -> torch.Tensor:
    return torch.from_numpy(x.numpy() * 2)


class Function(nn.Module):
    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, *tensors):
        return self.function(*self.layers, *tensors)


def custom_operators():
    return Function(
        lambda x: F.linear(input=soft_limit(x), weight=torch.eye(6)) + torch.ops.families.doubled(x, 3.0)
    ), (torch.randn(2, 6),)


def opaque_operator():
    return Function(lambda x: outside(x) + 1), (torch.randn(2, 6),)


def routed():
    def route(gate, first, second, third, x):
        shares, chosen = gate(x).softmax(-1).topk(2)
        total = torch.zeros_like(x)
        for number, expert in enumerate((first, second, third)):
            rows, ranks = torch.where(chosen == number)
            total.index_add_(0, rows, expert(x[rows]).relu() * shares[rows, ranks, None])
            total[rows] += first(x[rows])
        return total

    return Function(route, nn.Linear(8, 3), *(nn.Linear(8, 8) for _ in range(3))), (torch.randn(6, 8),)


def sorted_by_expert():
    def route(gate, first, second, third, x):
        chosen = gate(x).argmax(-1)
        order, counts = chosen.argsort(stable=True), F.one_hot(chosen, 3).sum(0)
        print(f"the busiest expert has {counts.max():d} tokens")
        pieces = zip((first, second, third), x[order].split(counts.tolist()), strict=True)
        results = torch.cat([expert(piece).softmax(0) for expert, piece in pieces])
        return x.index_add(0, order, results), results.view(2, 3, 8)

    return Function(route, nn.Linear(8, 3), *(nn.Linear(8, 8) for _ in range(3))), (torch.randn(6, 8),)


def by_kind():
    def treat(first, second, x):
        is_first = x[..., 0] > 0
        x = x.masked_scatter(is_first[..., None], first(x[is_first]))
        return x.masked_scatter(~is_first[..., None], second(x[~is_first]))

    return Function(treat, nn.Linear(4, 4), nn.LayerNorm(4)), (torch.randn(2, 5, 4),)


def tied():
    def predict(table, ids):
        return F.linear(table(ids).tanh(), table.weight)

    return Function(predict, nn.Embedding(1000, 64)), (torch.tensor([[1, 5, 999]]),)


def experts():
    import transformers

    settings = transformers.MixtralConfig(
        vocab_size=32, hidden_size=16, intermediate_size=16, num_hidden_layers=1, num_attention_heads=2,
        num_key_value_heads=1, num_local_experts=4, initializer_range=0.3,
    )  # fmt: skip
    return transformers.MixtralModel(settings).layers[0].mlp, (torch.randn(1, 5, 16),)


def grouped():
    def product(x, weights):
        return torch._grouped_mm(
            x, weights, (x[:, :3] > 0).sum(0).cumsum(0).clamp(max=8).int().index_fill(0, torch.tensor(2), 8)
        )

    return Function(product), (torch.randn(8, 4), torch.randn(3, 4, 4))


def selections():
    def select(x):
        rows, high = x[x[:, 0] > 0], x[x > 1]
        best = rows[rows[:, 1].argsort(descending=True)][:3]
        both = torch.cat([high, x.masked_select(x < -1)])
        levels, counts = (x * 2).long().unique(return_counts=True)
        return rows.softmax(0), best, (x > 0.5).nonzero(), both - both.mean(), levels, counts, rows.T @ rows

    return Function(select), (torch.randn(12, 4),)


def loops():
    from torch._higher_order_ops import map as map_rows
    from torch._higher_order_ops import scan, while_loop

    def run(x):
        last, steps = scan(lambda h, row: ((h * 0.5 + row).tanh(), h + row), torch.zeros(4), x)
        count, halved = while_loop(
            lambda step, y: (step < 6) & (y.abs().max() > 0.3),
            lambda step, y: (step + 1, y / 2),
            (torch.tensor(0), last * 3),
        )
        return steps, count, halved, map_rows(lambda row: row.cumsum(0), x)

    return Function(run), (torch.randn(5, 4),)


def endless():
    from torch._higher_order_ops import while_loop

    return Function(lambda x: while_loop(lambda y: y.abs().max() > 1, lambda y: (y / 2,), (x,))), (
        torch.randn(4),
    )


def packed():
    def run(lstm, x, lengths):
        steps, (last, cell) = lstm(
            rnn.pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False)
        )
        padded, _ = rnn.pad_packed_sequence(steps, batch_first=True)
        return padded, padded.mean(1), steps.data.sum(0), last, cell

    return Function(run, nn.LSTM(3, 4, batch_first=True, bidirectional=True)), (
        torch.randn(3, 4, 3),
        torch.tensor([2, 4, 1]),
    )


def resized():
    def run(x):
        padded = F.pad(x, (0, -x.shape[3] % 8, 0, -x.shape[2] % 8), mode="reflect")
        sizes = [F.interpolate(x, (7, 20), mode=mode, antialias=True) for mode in ("bilinear", "bicubic")]
        return F.avg_pool2d(padded, 8), *sizes

    return Function(run), (torch.randn(1, 2, 13, 19),)


def one_channel_last():
    model = nn.Conv2d(1, 4, 3).to(memory_format=torch.channels_last)
    return model, (torch.randn(1, 1, 8, 8).to(memory_format=torch.channels_last),)


def _layers():
    return nn.Sequential(nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 128)).eval(), (torch.randn(2, 128),)


def narrow_floats():
    model, (x,) = _layers()
    return model.bfloat16(), (x.bfloat16(),)


def _by_torchao(choose):
    from torchao import quantization as q

    model, example = _layers()
    q.quantize_(model, choose(q))
    return model, example


def _four_bits(q):
    return q.Int8DynamicActivationIntxWeightConfig(weight_dtype=torch.int4, weight_granularity=q.PerGroup(32))


def torchao_int4():
    return _by_torchao(_four_bits)


def torchao_int8():
    return _by_torchao(lambda q: q.Int8DynamicActivationInt8WeightConfig())


def torchao_trained():
    from torchao.quantization.qat import QATConfig

    return _by_torchao(lambda q: QATConfig(_four_bits(q), step="prepare"))


def pt2e():
    from executorch.backends.xnnpack.quantizer import xnnpack_quantizer as xnnpack
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

    model, example = _layers()
    model = Function(lambda first, second, x: (y := first(x)) + second(y), model[0], model[2])
    quantizer = xnnpack.XNNPACKQuantizer().set_global(xnnpack.get_symmetric_quantization_config())
    observed = prepare_pt2e(torch.export.export(model, example).module(), quantizer)
    for _ in range(8):
        observed(torch.randn(2, 128))
    return convert_pt2e(observed), example


def with_observers():
    from torch.ao import quantization as q

    model, example = _layers()
    model = q.QuantWrapper(model).train()
    model.qconfig = q.get_default_qat_qconfig("qnnpack")
    q.prepare_qat(model, inplace=True)(torch.randn(64, 128))
    return model, example


def old_dynamic():
    model, example = _layers()
    return torch.ao.quantization.quantize_dynamic(model), example


def greedy_nms(boxes, scores, threshold):
    kept = []
    for number in scores.sort(descending=True, stable=True).indices.tolist():
        box, others = boxes[number], boxes[kept]
        shared = (others[:, 2:].minimum(box[2:]) - others[:, :2].maximum(box[:2])).relu().prod(1)
        union = (box[2:] - box[:2]).prod() + (others[:, 2:] - others[:, :2]).prod(1) - shared
        if not (shared / union > threshold).any():
            kept.append(number)
    return torch.tensor(kept, dtype=torch.int64)


def detector():
    from packhouse_workers.capture.vision import nms, roi_align

    def detect(cells, features):
        boxes, scores = (
            torch.cat([cells[:, :2] * 200, cells[:, :2] * 200 + cells[:, 2:4] * 400], 1),
            cells[:, 4],
        )
        boxes, scores = boxes[scores > 0.3], scores[scores > 0.3]
        boxes = boxes[nms(boxes, scores, 0.3)]
        return boxes, roi_align(features, F.pad(boxes, (1, 0)), 0.01, 2, 2, 2, True).flatten(1)

    return Function(detect), (torch.rand(12, 5), torch.randn(1, 2, 6, 6))


def point(plane, y, x):
    """Bilinear, with zeros outside."""
    corners = [
        (row, column)
        for row in (math.floor(y), math.floor(y) + 1)
        for column in (math.floor(x), math.floor(x) + 1)
    ]
    inside = [(r, c) for r, c in corners if 0 <= r < plane.shape[-2] and 0 <= c < plane.shape[-1]]
    return sum(
        (plane[..., r, c] * (1 - abs(y - r)) * (1 - abs(x - c)) for r, c in inside), plane[..., 0, 0] * 0
    )
