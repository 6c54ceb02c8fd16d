import html
import math
import shutil
import struct

import pytest
import torch

from packhouse_shared.errors import InputError
from packhouse_shared.interface import Range
from packhouse_shared.readers.describe import describe
from packhouse_shared.readers.mil import read_model
from packhouse_workers.mil import Executor
from tests.mil.programs import model, text, write, write_weight

CLEAN = text(
    "tensor<fp32, [1, 4]> my_input", 'tensor<fp32, [1, 4]> y = relu(x = my_input)[name = string("a|b")];'
)


def _lines(template):
    return "\n".join(template.format(n=n, line=line) for n, line in enumerate(CLEAN.splitlines(), 1))


AS_SAVED = {
    "byte order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16 with CRLF": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "table": _lines("| {line} |").replace("\n", "\n|---|\n", 1),
    "numbered table": _lines("| {n} | {line} |"),
    "line numbers": _lines("{n}\t{line}"),
    "numbers on their own lines": _lines("{n}\n{line}"),
    "spreadsheet": "\n".join(
        '"' + line.replace('"', '""') + '"' if "," in line else line for line in CLEAN.splitlines()
    ),
    "quoted": _lines("> {line}"),
    "page around it": f"model.mil at main\nRaw, 3 KB\n```\n{CLEAN}```\nTerms and privacy",
    "curly quotes and hard spaces": CLEAN.replace('("', "(\u201c")
    .replace('")', "\u201d)")
    .replace(" ", "\xa0"),
    "HTML source": html.escape(CLEAN),
    "Markdown escapes": CLEAN.replace("_", r"\_").replace("[", r"\[").replace("]", r"\]"),
    "comments": CLEAN.replace(";\n", "; // a note, with (brackets\n"),
    "one line": CLEAN.replace("\n", " "),
}


@pytest.mark.parametrize("form", AS_SAVED)
def test_text_reads_the_same_however_it_was_saved(tmp_path, form):
    saved = AS_SAVED[form]
    (tmp_path / "clean.mil").write_text(CLEAN)
    (tmp_path / "saved.txt").write_bytes(saved if isinstance(saved, bytes) else saved.encode())
    assert describe(tmp_path / "saved.txt") == describe(tmp_path / "clean.mil")
    assert read_model(tmp_path / "saved.txt").function().block.operations[0].name == "a|b"


def test_every_spelling_of_a_float(tmp_path):
    body = (
        "tensor<fp32, [6]> y = const()[val = tensor<fp32, [6]>([-0x1.8p+1, 0x1p-24, 2.5e-1, 3, -inf, nan])];"
    )
    *numbers, last = Executor(model(tmp_path, "", body)).run({})["y"].tolist()
    assert numbers == [-3, 2**-24, 0.25, 3, -math.inf]
    assert math.isnan(last)


@pytest.mark.parametrize(
    ("section", "shape", "accepted", "refused"),
    [
        ('("RangeDims", {{"x", [[1, 8], [2, -1]]}})', [Range(min=1, max=8), None], (8, 99), (9, 2)),
        (
            '("EnumeratedShapes", {{"a", {{"x", [1, 2]}}}, {"b", {{"x", [3, 4]}}}})',
            [[1, 3], [2, 4]],
            (3, 4),
            (1, 4),
        ),
    ],
)
def test_flexible_shapes(tmp_path, section, shape, accepted, refused):
    attribute = (
        f'[FlexibleShapeInformation = tuple<string>((("DefaultShapes", {{{{"x", [1, 2]}}}}), {section}))]'
    )
    source = text("tensor<fp32, [?, ?]> x", "tensor<fp32, [?, ?]> y = relu(x = x);")
    (tmp_path / "model.mil").write_text(source.replace(") {", f") {attribute} {{"))
    executor = Executor(read_model(tmp_path))
    (feature,) = executor.model.function().inputs
    assert (feature.shape, feature.default_shape) == (shape, [1, 2])
    assert executor.run({"x": torch.ones(accepted)})["y"].shape == accepted
    with pytest.raises(InputError, match="has the shape"):
        executor.run({"x": torch.ones(refused)})


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("name: a config", ": this is not MIL text"),
        (CLEAN[:-40], ":4: .*cut short"),
        (CLEAN.replace("x = my_input", "x = other"), ":4: 'other' is used but never defined"),
        (CLEAN.replace("fp32, [1, 4]> y", "fp33, [1, 4]> y"), ":4: 'fp33' is not a type"),
        (CLEAN.replace("];", "]"), ":4: expected ';'"),
        ("A title\n\n" + CLEAN.replace("x =", "x"), ":6: expected '='"),
        (CLEAN + CLEAN, "a second program"),
        (text("", "int8 y = const()[val = int8(300)];"), ":4: '300' is not a value of type int8"),
        (text("", "int8 y = const()[val = tensor<int8, [3]>([1, 2])];"), r"int8\[3\] has 2 values"),
        (text("", "int8 y = const()[val = int8(" + "[" * 5000), "nested over 32 deep"),
        (text("list<" * 5000, ""), "nested over 32 deep"),
        (text("", "cond() () {" * 5000), "nested over 32 deep"),
        (text("tensor<fp32, [" + "999999999999, " * 9 + "]> y", ""), "too many elements"),
        (text("", ";" * 200_001), "over 200,000 operations"),
        (text("", "," * 2_000_001), "over 2,000,000 arguments and values"),
    ],
    ids=lambda value: value[-30:],
)
def test_bad_text_is_explained_with_its_line(tmp_path, source, message):
    (tmp_path / "m.mil").write_text(source)
    with pytest.raises(InputError, match=f"m.mil.*{message}"):
        read_model(tmp_path / "m.mil")


def _weighted(folder):
    blob = write_weight(folder, struct.pack("<2e", 1, 2))
    return write(folder, "", f"tensor<fp16, [2]> y = const()[val = tensor<fp16, [2]>({blob})];")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:-1], "truncated: it has 131 bytes and needs 132"),
        (lambda data: data[:70], "truncated"),
        (lambda data: data.replace(b"\xef\xbe", b"\0\0"), "no weight starts at byte 64"),
        (
            lambda data: data.replace(b"\xde\x01", b"\xde\x02"),
            r"4 bytes of fp32, but the program has fp16\[2\]",
        ),
        (lambda data: b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
    ],
)
def test_a_damaged_weight_file_is_named(tmp_path, damage, message):
    file = _weighted(tmp_path) / "weights/weight.bin"
    file.write_bytes(damage(file.read_bytes()))
    for use in (lambda: describe(tmp_path), lambda: Executor(read_model(tmp_path)).run({})):
        with pytest.raises(InputError, match=f"weights/weight.bin .*{message}"):
            use()


def test_weights_stay_inside_the_models_folder(tmp_path):
    _weighted(tmp_path)
    (tmp_path / "inner").mkdir()
    (tmp_path / "inner/model.mil").write_text(
        (tmp_path / "model.mil").read_text().replace("path/", "path/../")
    )
    with pytest.raises(InputError, match="outside the model's folder"):
        Executor(read_model(tmp_path / "inner")).run({})


@pytest.mark.parametrize("inside", [".", "downloads/m.mlmodelc"])
def test_a_zip_runs_wherever_the_model_is_in_it(tmp_path, inside):
    _weighted(tmp_path / "root" / inside)
    (tmp_path / "root/__MACOSX").mkdir()
    (tmp_path / "root/__MACOSX/model.mil").write_bytes(b"\0")
    archive = shutil.make_archive(tmp_path / "m", "zip", tmp_path / "root")
    assert Executor(read_model(archive)).run({})["y"].tolist() == [1, 2]


def test_a_zip_of_two_models_is_ambiguous(tmp_path):
    for name in "ab":
        _weighted(tmp_path / "root" / name)
    with pytest.raises(InputError, match=r"several models \(a, b\)"):
        read_model(shutil.make_archive(tmp_path / "m", "zip", tmp_path / "root"))
