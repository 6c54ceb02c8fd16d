"""Small models with every kind of layer that is compressed."""

import torch
from torch import nn


class Layers(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(300, 64)
        self.pixels = nn.Sequential(
            nn.Conv2d(4, 64, 3, padding=1, bias=False), nn.ReLU(), nn.Conv2d(64, 64, 3, stride=2)
        )
        self.body = nn.Sequential(nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU())
        self.head = nn.Linear(256, 32)

    def forward(self, tokens, picture):
        return self.head(self.body(self.words(tokens) + self.pixels(picture).mean((2, 3)).unsqueeze(1) * 8))


def layers():
    return Layers().eval(), (torch.randint(300, (1, 12)), torch.rand(1, 4, 8, 8))


class Awkward(nn.Module):
    """Sizes that no block divides, a tied table, and convolutions that are transposed, grouped and 1-d."""

    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(101, 70)
        self.odd = nn.Linear(70, 37, bias=False)
        self.line = nn.Conv1d(37, 130, 3, padding=1)
        self.depthwise = nn.Conv2d(130, 130, 3, padding=1, groups=130)
        self.up = nn.ConvTranspose2d(130, 6, 2, stride=2)
        self.matrix = nn.Parameter(torch.randn(37, 70) / 6)

    def forward(self, tokens):
        hidden = self.odd(self.words(tokens))
        picture = self.line(hidden.transpose(1, 2)).reshape(1, 130, 3, -1)
        return nn.functional.linear(hidden @ self.matrix, self.words.weight), self.up(self.depthwise(picture))


def awkward():
    return Awkward().eval(), (torch.randint(101, (1, 12)),)


class Uneven(nn.Module):
    """A large layer that hardly matters, beside a small one that does."""

    def __init__(self):
        super().__init__()
        self.delicate = nn.Linear(64, 64)
        self.robust = nn.Sequential(nn.Linear(64, 1024), nn.ReLU(), nn.Linear(1024, 64))

    def forward(self, x):
        return self.delicate(x) + self.robust(x) * 0.05


def uneven():
    return Uneven().eval(), (torch.randn(16, 64),)


class Deciding(Uneven):
    def forward(self, x):
        return super().forward(x)[:, :4].argmax(-1)


def deciding():
    return Deciding().eval(), (torch.randn(64, 64),)


class Remembering(nn.Module):
    def __init__(self):
        super().__init__()
        self.step = nn.Linear(64, 64)
        self.register_buffer("memory", torch.zeros(1, 64))

    def forward(self, x):
        self.memory.copy_(torch.tanh(self.step(x + self.memory)))
        return self.memory * 2


def remembering():
    return Remembering().eval(), (torch.randn(1, 64),)


class Reading(nn.Module):
    """Tells texts with more a's from texts with more b's, and brings its own preprocessor."""

    def preprocess(self, text):
        return torch.tensor([text.count("a"), text.count("b")], dtype=torch.float32)

    def forward(self, counts):
        return counts * 2, -counts


def reading():
    return Reading(), (torch.ones(1, 2),)


def plain():
    return nn.Tanh(), (torch.ones(1, 3, 4, 4),)


def listening():
    return nn.Tanh(), (torch.ones(1, 100),)


class Blocks(nn.Module):
    """Residual convolutions, then attention over a flexible number of tokens, in two methods."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv2d(3, 32, 5, padding=2), nn.BatchNorm2d(32), nn.ReLU(), nn.MaxPool2d(2)
        )
        self.branch = nn.Sequential(nn.Conv2d(32, 32, 3, padding=1), nn.ReLU6(), nn.Conv2d(32, 32, 1))
        self.words = nn.Embedding(200, 32)
        self.mix = nn.Linear(32, 96)
        self.norm = nn.LayerNorm(32)

    def forward(self, tokens):
        hidden = self.words(tokens)
        query, key, values = self.mix(hidden).chunk(3, -1)
        return self.norm(hidden + (query @ key.transpose(1, 2) / 6).softmax(-1) @ values)

    def look(self, picture):
        features = self.stem(picture)
        return self.mix((self.branch(features) + features).relu().mean((2, 3)))


def blocks():
    return Blocks().eval()


class Smooth(nn.Module):
    """For inputs whose neighbours are alike: strided and 1-d convolutions, and a layer that is used twice."""

    def __init__(self):
        super().__init__()
        self.picture = nn.Conv2d(8, 32, (3, 5), stride=(2, 1), padding=(1, 2), bias=False)
        self.line = nn.Conv1d(32, 64, 3, dilation=2)
        self.twice = nn.Linear(64, 64)

    def forward(self, x):
        return self.twice(self.twice(self.line(self.picture(x).flatten(2)).transpose(1, 2)))


def smooth():
    return Smooth().eval(), (torch.randn(1, 8, 16, 16),)
