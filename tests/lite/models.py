"""Small models, each with something that a trace would get wrong or that int8 treats in its own way."""

import torch
from torch import nn


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(500, 48)
        self.conv = nn.Conv2d(48, 48, (3, 1), padding=(1, 0))
        self.norm = nn.BatchNorm2d(48)
        self.linear = nn.Linear(48, 256)
        self.norm.running_mean.normal_()

    def forward(self, ids):
        length = ids.shape[1]
        x = self.norm(self.conv(self.table(ids).transpose(1, 2)[..., None]))[..., 0].transpose(1, 2)
        x = x + torch.arange(length).view(1, length, 1) / length
        y = self.linear(x[:, : length // 2 + 1])
        return {
            "scores": nn.functional.gelu(y),
            "masked": y.masked_fill(ids[:, :1, None] < 0, -torch.inf),
            "again": ids,
        }


class Stepper(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(64, 64)
        self.register_buffer("total", torch.ones(64))

    def forward(self, x):
        before = self.total.clone()
        self.total += self.linear(x)
        return before, self.total * 1

    def choose(self, x):
        y = torch.cond(x.sum() > 0, lambda x: x.cos(), lambda x: x * 3, (self.linear(x),))
        return torch.while_loop(lambda y: y.abs().max() > 0.1, lambda y: (y / 2,), (y,))[0]


class Branching(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(64, 64)

    def forward(self, x):
        if bool(x.sum() > 0):
            return {"y": self.linear(x).relu(), "positive": torch.ones(1)}
        return {"y": x.to_sparse().tanh().to_dense(), "positive": torch.zeros(1)}


class Outlier(nn.Module):
    """One large activation, which the weights ignore, takes all of int8's range."""

    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(65, 64)
        self.linear.weight.data[:, 64] = 0

    def forward(self, x):
        return self.linear(torch.cat([x, x.new_full((1, 1), 500.0)], 1))


def seeded(kind):
    torch.manual_seed(0)
    return kind().eval()


def mixed():
    return seeded(Mixed), (torch.randint(500, (1, 8)),)


def stepper():
    return seeded(Stepper), (torch.randn(64),)


def outlier():
    return seeded(Outlier), (torch.randn(1, 64),)
