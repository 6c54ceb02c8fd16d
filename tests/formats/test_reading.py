"""Packages of other makers are read as their own tools read them, and damaged ones give a message."""

import random
from collections import Counter

import pytest

from packhouse_shared.config import load_config
from packhouse_shared.errors import InputError
from packhouse_shared.formats import FORMATS, FormatName
from packhouse_shared.readers.describe import describe
from packhouse_shared.readers.sniffing import package_format
from tests.operators.helpers import ops
from tests.support.samples import SAMPLES, needs_samples

OTHERS = SAMPLES / "other_formats"


def test_the_names_for_typing_are_the_tables():
    assert set(FormatName.__args__) == set(FORMATS)


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    """An .ort and its config, as ONNX Runtime's own tool makes them."""
    from packhouse_workers.formats import onnx  # noqa: F401, I001  It switches telemetry off.
    from onnxruntime.tools.convert_onnx_models_to_ort import OptimizationStyle, convert_onnx_models_to_ort

    out = tmp_path_factory.mktemp("ort")
    convert_onnx_models_to_ort(
        OTHERS / "basic_pitch.onnx", out, [OptimizationStyle.Fixed], enable_type_reduction=True
    )
    return out / "basic_pitch.ort", next(out.glob("*.config"))


def entries(path):
    return [line for line in path.read_text().splitlines() if not line.startswith("#")]


@needs_samples
def test_an_onnx_is_read_as_onnx_reads_it():
    import onnx

    graph = onnx.load(OTHERS / "basic_pitch.onnx").graph
    description = describe(OTHERS / "basic_pitch.onnx")
    assert description.operators == Counter(node.op_type for node in graph.node)
    assert description.weight_bytes == sum(
        onnx.numpy_helper.to_array(each).nbytes for each in graph.initializer
    )
    for ours, theirs in ((description.inputs, graph.input), (description.outputs, graph.output)):
        shapes = [[size.dim_value or None for size in each.type.tensor_type.shape.dim] for each in theirs]
        assert [(each.name, each.shape) for each in ours] == list(
            zip([t.name for t in theirs], shapes, strict=True)
        )


@needs_samples
def test_the_config_is_the_one_that_onnx_runtime_writes(converted, tmp_path):
    package, config = converted
    ops("merge", package, "--out", tmp_path)
    assert entries(tmp_path / "onnx/required_operators.config") == entries(config)
    assert ops("diff", config, package).text == "no difference\n"


@needs_samples
@pytest.mark.parametrize(
    ("old", "new", "lacking"),
    [
        ("Transpose", "Tile", "missing operator Transpose"),
        ("ai.onnx;11;", "ai.onnx;10;", "missing operator version 11 of Conv"),
        ('Sqrt{"inputs": {"0": ["float"]}}', 'Sqrt{"inputs": {"0": ["double"]}}', "input 0 float of Sqrt"),
        ('Sqrt{"inputs": {"0": ["float"]}}', "Sqrt", None),
        ("\n", " \r\n\r\n", None),
    ],
)
def test_a_build_is_checked_by_operator_version_and_type(converted, tmp_path, old, new, lacking):
    package, config = converted
    assert old in config.read_text()
    (tmp_path / "app.config").write_text("\ufeff" + config.read_text().replace(old, new), newline="")
    said = ops("check", package, "--against", tmp_path / "app.config", expect=int(bool(lacking))).text
    assert (lacking or "loads") in said


@needs_samples
@pytest.mark.parametrize("path", sorted(OTHERS.glob("*.tflite")), ids=lambda path: path.stem)
def test_a_tflite_is_read_as_litert_reads_it(path, tmp_path):
    from ai_edge_litert.tools import flatbuffer_utils

    model, description = flatbuffer_utils.read_model(str(path)), describe(path)
    codes = [
        (
            code.customCode.decode() if code.customCode else flatbuffer_utils.opcode_to_name(model, index),
            code.version,
        )
        for index, code in enumerate(model.operatorCodes)
    ]
    calls = [codes[each.opcodeIndex][0] for graph in model.subgraphs for each in graph.operators]
    assert description.operators == Counter(calls)
    first = model.subgraphs[0]
    assert [len(each.shape) for each in description.inputs] == [
        len(first.tensors[i].shape) for i in first.inputs
    ]
    ops("merge", path, "--out", tmp_path)
    listed = [line.split() for line in entries(tmp_path / "litert/required_operators.txt")]
    assert {(name, int(each)) for name, *versions in listed for each in versions} == set(codes)
    resolver = (tmp_path / "litert/op_resolver.cc").read_text()
    assert resolver.count("resolver->Add") == len(listed)
    ops("check", path, "--against", tmp_path)
    (tmp_path / "later.txt").write_text("".join(f"{name} 99\n" for name, *_ in listed))
    assert "the build has 99" in ops("check", path, "--against", tmp_path / "later.txt", expect=1).text


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        (
            "targets: [tflite], inputs: {x: {shape: ['1..8']}}",
            "inputs.x.shape: LiteRT's converter takes no range",
        ),
        ("targets: [{format: litert, compression: int8-static}]", "can't be int8-static"),
        ("targets: [{format: ONNX Runtime, compression: int4-block48}]", "blocks are of 16"),
        ("targets: [{format: Core AI, compression: palette4}]", "can't be palette4"),
    ],
)
def test_what_a_format_lacks_is_refused_as_the_config_loads(tmp_path, keys, words):
    (tmp_path / "m.yaml").write_text(f"{{name: m, source: {{huggingface: a/b}}, {keys}}}")
    with pytest.raises(InputError, match=words):
        load_config(tmp_path / "m.yaml")


@needs_samples
def test_damage_gives_a_message_and_names_do_not_matter(converted, tmp_path):
    chance = random.Random(0)
    for path in (converted[0], *sorted(OTHERS.glob("basic_pitch.*"))):
        data, copy = path.read_bytes(), tmp_path / "download"
        copy.write_bytes(data)
        assert package_format(copy) == package_format(path)
        copy = copy.with_suffix(path.suffix)
        copy.write_bytes(data[: len(data) // 2])
        with pytest.raises(InputError, match="damaged"):
            describe(copy)
        for _ in range(10):
            damaged = bytearray(data)
            for _ in range(20):
                damaged[chance.randrange(-4000, 4000)] = chance.randrange(256)
            copy.write_bytes(damaged)
            try:
                describe(copy)
            except InputError as error:
                assert copy.name in str(error)
