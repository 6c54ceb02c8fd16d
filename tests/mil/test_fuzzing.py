"""Damaged files get one of our errors or a description, and never a crash."""

import os
import random
import re
import shutil
import struct
import tracemalloc
from contextlib import suppress

import pytest
import torch

from packhouse.difference import compare
from packhouse_shared.errors import InputError, RefusedError
from packhouse_shared.readers.describe import describe
from packhouse_shared.readers.mil import read_model
from packhouse_workers.mil import Executor
from tests.mil.programs import write, write_weight
from tests.support.samples import SAMPLES, needs_samples

ROUNDS = int(os.environ.get("PACKHOUSE_TEST_FUZZ_ROUNDS", "600"))
_MEMORY_LIMIT = 20_000_000
_NUMBERS = [
    "0",
    "-1",
    "2147483647",
    "9" * 18,
    "9" * 5000,
    "nan",
    "inf",
    "0x1p+9999",
    "?",
    '"',
    '"text"',
    "true",
]


@pytest.fixture
def folder(tmp_path):
    blob = write_weight(tmp_path, struct.pack("<16e", *range(16)))
    body = f"""
        tensor<fp16, [4, 4]> w = const()[name = string("w"), val = tensor<fp16, [4, 4]>({blob})];
        tensor<fp16, [4]> q = constexpr_affine_dequantize()[axis = int32(0), scale = fp16(0x1p-1),
            quantized_data = tensor<int8, [4]>([1, 2, 3, 4]), zero_point = int8(-1)];
        tensor<fp16, [?, 4]> a = linear(bias = q, weight = w, x = x);
        tensor<int32, [2]> s = shape(x = a);
        tensor<int32, [1]> n = slice_by_index(begin = tensor<int32, [1]>([0]),
            end = tensor<int32, [1]>([1]), x = s);
        tensor<int32, [3]> t = concat(axis = int32(0), values = (n, tensor<int32, [2]>([1, -1])));
        tensor<fp16, [?, 1, 4]> b = reshape(shape = t, x = a);
        tensor<fp16, [?, 1, 2]> c = conv(pad_type = string("custom"), pad = tensor<int32, [2]>([0, 0]),
            strides = tensor<int32, [1]>([2]), weight = tensor<fp16, [1, 1, 2]>([[[1, 2]]]), x = b);
        tensor<fp16, [?, 1, 2]> d = clip(alpha = fp16(-1), beta = fp16(3), x = c);
        tensor<fp16, [?, 1, 2]> e = pow(x = d, y = fp16(2.5));
        tensor<fp16, [?, 1]> f = reduce_sum(axes = tensor<int32, [1]>([-1]), x = e);
        tensor<fp16, [?, 1]> y = cond(pred = bool(true))
            () {{ tensor<fp16, [?, 1]> r = exp(x = f); }} -> (r)
            () {{ tensor<fp16, [?, 1]> r = layer_norm(epsilon = fp16(0), x = f); }} -> (r);
        write_state(data = q, input = memory);
    """
    file = write(tmp_path, "tensor<fp16, [?, 4]> x, state<tensor<fp16, [4]>> memory", body) / "model.mil"
    shapes = '(("DefaultShapes", {{"x", [2, 4]}}), ("RangeDims", {{"x", [[1, 8], [4, 4]]}}))'
    file.write_text(
        file.read_text().replace(") {", f") [FlexibleShapeInformation = tuple<string>({shapes})] {{", 1)
    )
    assert Executor(read_model(tmp_path)).run({"x": torch.ones(2, 4)})["y"].shape == (2, 1)
    return tmp_path


def _damaged_tokens(data, rng):
    tokens = re.findall(r'"[^"]*"|[-+.\w]+|\S', data.decode())
    for _ in range(rng.choice([1, 1, 2, 4])):
        at = rng.randrange(len(tokens))
        # Most swaps keep the grammar, so that the damage reaches what comes after the parser.
        alike = [
            each for each in tokens if each[0].isalpha() == tokens[at][0].isalpha() and each[-1].isalnum()
        ]
        choices = [rng.choice(alike), rng.choice(alike), rng.choice(_NUMBERS), rng.choice(tokens), "_"]
        tokens[at] = rng.choice(choices)
    return " ".join(tokens).replace("- >", "->").encode()


def _damaged_bytes(data, rng):
    data = bytearray(data)
    at = rng.randrange(len(data))
    match rng.randrange(5):
        case 0:
            del data[at:]
        case 1:
            data[at : at + 8] = b"\xff" * 8
        case 2:
            data[at : at + rng.randrange(8)] = rng.randbytes(rng.randrange(8))
        case _:
            data[at] ^= 1 << rng.randrange(8)
    return bytes(data)


def _fuzz(file, damage, use, rounds):
    """Some rounds must be refused, or the damage would not be reaching the reader."""
    original, refused = file.read_bytes(), 0
    for seed in range(rounds):
        file.write_bytes(damage(original, random.Random(seed)))
        if measured := seed % 20 == 0:
            tracemalloc.start()
        try:
            use()
        except (InputError, RefusedError):
            refused += 1
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise
        finally:
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
        assert not measured or peak < _MEMORY_LIMIT, f"seed {seed}"
    assert 0 < refused < rounds


@pytest.mark.parametrize("damage", [_damaged_tokens, _damaged_bytes])
def test_text(folder, damage):
    _fuzz(folder / "model.mil", damage, lambda: compare(folder, folder).model_dump_json(), ROUNDS)


def test_running_damaged_text(folder):
    def use():
        # A damaged size may be a sound request for gigabytes.
        if not re.search(r"\d{9}", (folder / "model.mil").read_text()):
            Executor(read_model(folder)).run({"x": torch.ones(2, 4)})

    _fuzz(folder / "model.mil", _damaged_tokens, use, ROUNDS)


def test_weight_file(folder):
    def use():
        with suppress(InputError):
            describe(folder)
        Executor(read_model(folder)).run({"x": torch.ones(2, 4)})

    _fuzz(folder / "weights/weight.bin", _damaged_bytes, use, ROUNDS // 2)


@needs_samples
@pytest.mark.parametrize(
    ("model", "file"),
    [
        ("silero/stft.mlpackage", "Data/com.apple.CoreML/model.mlmodel"),
        ("silero/stft.mlpackage", "Manifest.json"),
        ("coremltools/add_model.mlmodelc", "coremldata.bin"),
        ("old_mlmodel", "Image2Image.mlmodel"),
    ],
)
def test_binary_files(tmp_path, model, file):
    copy = shutil.copytree(SAMPLES / "coreml_packages" / model, tmp_path / "m", copy_function=shutil.copyfile)
    path = copy / file if model == "old_mlmodel" else copy
    _fuzz(copy / file, _damaged_bytes, lambda: describe(path).model_dump_json(), ROUNDS // 2)
