import json
import re
import struct
import subprocess
import sys
import zipfile

import pytest

from packhouse_shared.errors import InputError
from packhouse_shared.readers.describe import describe
from tests.mil.programs import write, write_weight
from tests.support.cli import packhouse
from tests.support.samples import SAMPLES, needs_samples

PACKAGES = SAMPLES / "coreml_packages"
MODELS = [*(SAMPLES / "mil").glob("*.[mt][ix][lt]"), *PACKAGES.glob("*/*.ml*"), PACKAGES / "ane_attention"]


@needs_samples
@pytest.mark.parametrize("path", sorted(MODELS), ids=lambda path: path.name)
def test_every_sample_inspects(path, capsys):
    from packhouse.cli.inspect import inspect

    inspect(path, as_json=True)
    described = json.loads(capsys.readouterr().out)
    assert described["format"] == "coreml"
    assert described["inputs"] and described["outputs"] and described["operators"]
    inspect(path)
    assert described["outputs"][0]["name"] in capsys.readouterr().out


@needs_samples
def test_text_pasted_from_a_web_page():
    described = json.loads(packhouse("inspect", SAMPLES / "mil/vocoder_pasted_from_web.txt", "--json").stdout)
    ports = [(each["name"], each["shape"]) for each in described["inputs"] + described["outputs"]]
    assert ports == [("mel", [1, 100, 282]), ("audio", [1, 143872])]
    assert described["opset"] == described["min_os"] == "ios17"
    assert [described["operators"][name] for name in ("conv", "linear", "conv_transpose")] == [15, 23, 2]


@needs_samples
@pytest.mark.parametrize("name", ["fp16", "int8", "palette_4bit", "pruned_int8"])
@pytest.mark.parametrize("kind", ["mlpackage", "mlmodelc"])
def test_agrees_with_what_apples_compiler_wrote(name, kind):
    compiled = PACKAGES / "silero" / f"{name}.mlmodelc"
    (apple,) = json.loads((compiled / "metadata.json").read_text())
    described = describe(compiled.with_suffix(f".{kind}"))
    histogram = {
        key.split(".")[-1].lower(): count for key, count in apple["mlProgramOperationTypeHistogram"].items()
    }
    assert {key.replace("_", ""): count for key, count in described.operators.items()} == histogram
    assert described.min_os == "ios" + apple["availability"]["iOS"].removesuffix(".0")
    weights = (compiled / "weights/weight.bin").read_bytes()
    records = [
        match.start() for match in re.finditer(b"\xef\xbe\xad\xde", weights) if match.start() % 64 == 0
    ]
    assert described.weight_bytes == sum(struct.unpack_from("<Q", weights, at + 8)[0] for at in records)


@needs_samples
@pytest.mark.parametrize(
    ("file", "expected", "shown"),
    [
        ("pte/2024-09_add.pte", "executorch", "delegated"),
        ("ptl/sequence.ptl", "lite", "bytecode"),
        ("ptl/test_versioned_div_tensor_v2.ptl.ff", "lite", "bytecode"),
    ],
)
def test_the_format_is_told_by_content(tmp_path, file, expected, shown):
    disguised = tmp_path / "model.mlmodel"
    disguised.write_bytes((SAMPLES / "op_lists" / file).read_bytes())
    assert describe(disguised).format == expected
    assert shown in packhouse("inspect", disguised).stdout


def test_costs(tmp_path):
    blob = write_weight(tmp_path, bytes(2 * 8 * 4))
    body = f"""
        tensor<fp16, [8, 4]> w = const()[val = tensor<fp16, [8, 4]>({blob})];
        tensor<fp16, [3, 8]> a = linear(weight = w, x = x);
        tensor<fp16, [3, 8]> b = relu(x = a);
        tensor<fp16, [8, 8]> y = matmul(transpose_x = bool(true), x = b, y = b);
    """
    described = describe(write(tmp_path, "tensor<fp16, [3, 4]> x", body))
    layers = [(each.name, each.flops, each.weight_bytes) for each in described.heaviest_layers]
    assert layers == [("y", 2 * 8 * 8 * 3, 0), ("a", 2 * 3 * 8 * 4, 64), ("b", 24, 0)]
    assert described.flops == 384 + 192 + 24
    assert described.peak_activation_bytes == 2 * (24 + 64)
    assert described.weight_bytes_by_type == {"float16": 64}


@pytest.mark.parametrize(
    ("first", "second", "warning"),
    [
        ("relu(x = x)", "exp(x = a)", "exp overflows for inputs above 11.1"),
        ("clip(x = x, alpha = fp16(-inf), beta = fp16(11))", "exp(x = a)", None),
        ("clip(x = x, alpha = fp16(0), beta = fp16(12))", "exp(x = a)", "exp overflows"),
        ("reduce_max(x = x)", "sub(x = x, y = a); tensor<fp16, [9000]> z = exp(x = y)", None),
        ("relu(x = x)", "mul(x = a, y = a)", "square overflows for inputs beyond 256"),
        ("relu(x = x)", "pow(x = a, y = fp16(3))", "exponent 3 overflows for inputs beyond 40"),
        ("sin(x = x)", "pow(x = a, y = fp16(3))", None),
        ("relu(x = x)", "reduce_sum(x = a)", "reduce_sum of 9,000 terms"),
        ("sigmoid(x = x)", "reduce_sum(x = a)", None),
        ("add(x = x, y = fp16(1e-12))", "rsqrt(x = a)", "epsilon of rsqrt underflows to zero"),
        ("add(x = x, y = fp16(1e-3))", "rsqrt(x = a)", None),
        ("relu(x = x)", "layer_norm(x = a, epsilon = fp16(1e-6))", "below the smallest normal"),
        ("relu(x = x)", "mul(x = a, y = fp16(-inf))", "infinite constant"),
        ("relu(x = x)", "cumsum(x = a)", "Neural Engine (estimate): sorts, searches and running sums"),
    ],
)
def test_warnings(tmp_path, first, second, warning):
    result = "fp16" if "reduce" in second else "tensor<fp16, [9000]>"
    body = f"tensor<fp16, [9000]> a = {first}; {result} y = {second};"
    warnings = describe(write(tmp_path, "tensor<fp16, [9000]> x", body)).warnings
    assert [warning in each and "(estimate)" in each for each in warnings] == ([True] if warning else [])


def test_fp32_has_no_fp16_hazards_but_leaves_the_neural_engine(tmp_path):
    (warning,) = describe(
        write(tmp_path, "tensor<fp32, [2]> x", "tensor<fp32, [2]> y = exp(x = x);")
    ).warnings
    assert warning == "Neural Engine (estimate): operations in fp32 are likely to run on the CPU or GPU: y"


def test_needs_nothing_beyond_the_light_install(tmp_path):
    write(tmp_path, "tensor<fp32, [2]> x", "tensor<fp32, [2]> y = exp(x = x);")
    script = (
        "import sys; sys.modules.update(torch=None, numpy=None, coremltools=None, google=None);"
        "from packhouse.cli import main; main()"
    )
    result = subprocess.run(
        [sys.executable, "-c", script, "inspect", tmp_path], capture_output=True, text=True
    )
    assert "exp (1)" in result.stdout, result.stderr


def test_names_cannot_steer_the_terminal(tmp_path):
    write(tmp_path, 'fp32 "\x1b[2J"', "", '"\x1b[2J"')
    assert r"\x1b[2J" in packhouse("inspect", tmp_path).stdout


def test_what_is_not_a_package_is_named(tmp_path):
    with zipfile.ZipFile(tmp_path / "m.pt2", "w") as archive:
        archive.writestr("m/archive_format", "pt2")
    (tmp_path / "cut.zip").write_bytes((tmp_path / "m.pt2").read_bytes()[:50])
    (tmp_path / "empty.mil").touch()
    (tmp_path / "photo.png").write_bytes(b"\x89PNG\r\n\x1a\n\0\0\0")
    expected = {
        "m.pt2": "packhouse build",
        "cut.zip": "truncated",
        "empty.mil": "is empty",
        ".": "holds no package",
        "photo.png": "not a package",
    }
    for name, message in expected.items():
        with pytest.raises(InputError, match=message):
            describe(tmp_path / name)
    assert "no such file" in packhouse("inspect", tmp_path / "absent", expect=2).stderr
