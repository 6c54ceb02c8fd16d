"""Reading, filtering and writing operator cases."""

import csv
import io
import json
import math
from collections import Counter

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from packhouse.bench.files import parse_cases, read_cases
from packhouse_shared.bench.arguments import (
    ITEM_BYTES,
    Arguments,
    Constant,
    TensorSpec,
    format_arguments,
    parse_arguments,
)
from packhouse_shared.bench.cases import Case, select, to_log, with_float_type
from packhouse_shared.errors import InputError
from tests.support.cli import packhouse
from tests.support.samples import SAMPLES, needs_samples

ADD = "((T([2, 3], f16), T([2, 3], f16, stride=(1, 2))), {'alpha': 2})"
COPY = """((T([], i64),), {'dtype': f16, 'device': "torch.device('cpu')"})"""
ROWS = [("aten.add.Tensor", "a", ADD), ("aten.add.Tensor", "b", ADD), ("aten._to_copy.default", "a", COPY)]
CASES = [Case("aten.add.Tensor", ADD, {"a": 1, "b": 1}), Case("aten._to_copy.default", COPY, {"a": 1})]

sizes = st.lists(st.integers(0, 10**6), max_size=4).map(tuple)
tensors = sizes.flatmap(
    lambda shape: st.builds(
        TensorSpec,
        st.just(shape),
        st.sampled_from(list(ITEM_BYTES)),
        st.none() | st.tuples(*[st.integers(0, 99)] * len(shape)),
    )
)
plain = st.one_of(
    tensors,
    st.none(),
    st.booleans(),
    st.integers(-(2**63), 2**63),
    st.floats(allow_nan=False),
    st.text("abc ,()'->", max_size=8),
    st.sampled_from([*ITEM_BYTES, "strided", "channels_last"]).map(Constant),
)
values = plain | st.lists(plain, max_size=3)


@settings(
    derandomize=True, deadline=None, max_examples=100, database=None, suppress_health_check=list(HealthCheck)
)
@given(st.lists(values, max_size=4), st.dictionaries(st.sampled_from(["dim", "dtype"]), values))
def test_what_is_written_reads_back(positional, named):
    arguments = Arguments(tuple(positional), named)
    assert repr(parse_arguments(format_arguments(arguments))) == repr(arguments)


@settings(
    derandomize=True, deadline=None, max_examples=300, database=None, suppress_health_check=list(HealthCheck)
)
@given(st.integers(0, len(ADD)), st.integers(0, 4), st.text("T()[]{},:'\" -.e1fj\u0663", max_size=4))
def test_damage_gives_a_case_or_a_message(start, length, inserted):
    try:
        (case,) = parse_cases(
            {"m": f"Operator: aten.add\ncnt: 1, {ADD[:start]}{inserted}{ADD[start + length :]}"}
        )
    except InputError as error:
        assert str(error).startswith("m:2: ")
    else:
        assert format_arguments(parse_arguments(case.args)) == case.args


def test_values():
    text = "( (T([0,2],torch.float32,(0,1)), -inf, 1e-05, -1, [None, True], torch.strided, 'cuda',), {} )"
    assert parse_arguments(text).positional == (
        TensorSpec((0, 2), "float32", (0, 1)),
        -math.inf,
        1e-05,
        -1,
        [None, True],
        Constant("strided"),
        "cuda",
    )


def _delimited(rows, header=("operator", "model", "args"), **options):
    text = io.StringIO()
    csv.writer(text, **options).writerows([header, *rows] if header else rows)
    return text.getvalue()


OBJECTS = [dict(zip(("operator name", "used in model", "args"), row, strict=True)) for row in ROWS]
FORMS = {
    "markdown": "|operator|model|args|\n|-|-|-|\n"
    + "".join(f"| `{o}` | {m} | `{a}` |\n" for o, m, a in ROWS),
    "page": "operator name stringclasses 2\nvalues | args |\n|---|\n"
    + "".join(f"{' | '.join(row)} |\n" for row in ROWS)
    + "Sign in",
    "tabs": "".join("\t".join(row) + "\n" for row in ROWS),
    "csv": _delimited(ROWS),
    "titled": "My models, 2025\n\n" + _delimited(ROWS, ("Operator", "Model", "Args"), delimiter=";") + ";;\n",
    "reordered": _delimited([row[::-1] for row in ROWS], ("args", "model", "operator")),
    "numbered": _delimited([(n, *row) for n, row in enumerate(ROWS)], None, quoting=csv.QUOTE_ALL),
    "lines": "\n\n".join(map(json.dumps, OBJECTS)),
    "json": json.dumps(OBJECTS, indent=2),
    "other names": _delimited(ROWS)
    .replace("aten.add.", "torch.ops.aten.add.")
    .replace("aten._to_copy.default", "aten::_to_copy"),
    "typeset": _delimited(ROWS).replace("'alpha': ", "\u2018alpha\u2019:\u00a0"),
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_table_reads_the_same(form, encoding, tmp_path):
    (tmp_path / "table").write_bytes(FORMS[form].encode(encoding))
    assert read_cases([tmp_path / "table"]) == CASES


def test_a_line_break_in_a_cell_loses_nothing():
    header = ("operator", "args", "note", "count")
    rows = [("aten.add.Tensor", ADD.replace(", ", ",\n", 2), 'a "two-line"\nnote', 1200)]
    text = _delimited([*rows, ("aten.mul.Tensor", f"{ADD}\n", "", 7)], header, lineterminator="\n")
    cases = parse_cases({"net.csv": text})
    assert [(case.args, case.calls) for case in cases] == [(ADD, 1200), (ADD, 7)]
    with pytest.raises(InputError, match=r"net\.csv:2: a quote opens here"):
        parse_cases({"net.csv": f'operator,args,count\naten.add.Tensor,"{ADD}\n'})


def test_logs_add_up_by_model_and_write_back(tmp_path):
    for name, count in (("one/net_training.txt", 3), ("two/net.txt", 4), ("two/other.txt", 5)):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(
            f"Operator: aten.add.Tensor\r\ncnt: {count}, {ADD}\r\ncnt: 1, {ADD.replace(' ', '')}"
        )
    (tmp_path / "README.md").write_text("Logs of some models.")
    (case,) = read_cases([tmp_path, tmp_path / "two/other.txt"])
    assert case.models == {f"{tmp_path}/one/net_training": 4, f"{tmp_path}/two/net": 5, "other": 6}
    assert to_log([case]) == f"Operator: aten.add.Tensor\ncnt: 15, {ADD}\n"


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("cnt: 1, ((__import__('os').system('id'),), {})", "unknown name '__import__'"),
        ("cnt: 1, ((torch.load,), {})", "unknown name 'torch.load'"),
        ("cnt: 1, ((2**99,), {})", "expected a tensor, number"),
        ("cnt: 1, ((T([2], f17),), {})", "unknown dtype 'f17'"),
        ("cnt: 1, ((T([-2], f16),), {})", "write a tensor like"),
        ("cnt: 1, ((T([2], f16, stride=(1, 1)),), {})", "as many strides"),
        ("cnt: 1, ((T([2], f16), [1, ", "the arguments end"),
        ("cnt: 1, " + "(" * 100_000, "limit of 8 levels"),
        ("cnt: 1, " + "1" * 1_000_001, "limit of 1,000,000 characters"),
        (f"cnt: -1, {ADD}", "whole number"),
        (json.dumps({"operator": "aten.add", "args": ADD, "count": None}), "whole number"),
        (f"cnt: 1.200, {ADD}", "whole number"),
        (f"cnt 1, {ADD}", "expected `cnt: N, ARGS`"),
        (f"aten.add.Tensor,a,{ADD}", "quoted, in CSV"),
        (f"aten.add.Tensor | a | {ADD[:20]}", "a row of operator"),
        ('{"operator": "aten.add.Tensor"}', "`args` are text"),
        ("Operator: rm -rf", "not an operator's name"),
    ],
    ids=lambda text: text[:24],
)
def test_a_bad_line_is_named(line, words):
    with pytest.raises(InputError, match=r"^log\.txt:2: ") as caught:
        parse_cases({"log.txt": f"Operator: aten.add.Tensor\n{line}"})
    assert words in str(caught.value)


@pytest.mark.parametrize(
    "line",
    [
        "[12:00:01] Operator: aten.mul.Tensor",
        "Operater: aten.mul.Tensor",
        "Operater: mul",
        "Opertor fbgemm.mul.default",
        "perator: torchvision::nms",
        "# Operator: aten.mul.Tensor",
        "**Operator:** `aten.mul.Tensor`",
        "Operator = aten.mul.Tensor",
    ],
)
def test_cases_are_never_filed_under_the_operator_before(line):
    log = f"Operator: aten.add.Tensor\ncnt: 1, {ADD}\n{line}\ncnt: 2, {ADD}"
    with pytest.raises(InputError, match=r"log\.txt:4: which operator") as caught:
        parse_cases({"log.txt": log})
    assert line in str(caught.value)


def test_notes_in_a_log_change_nothing():
    log = f"Operators of net.py\nOperator: aten.add.Tensor\n-----\nPage 2\n# cnt: 9, {ADD}\ncnt: 1,200, {ADD}"
    assert parse_cases({"net.txt": log}) == [Case("aten.add.Tensor", ADD, {"net": 1200})]


@pytest.mark.parametrize("column", range(4))
@pytest.mark.parametrize(
    ("typed", "count"),
    [("1,200", 1200), ('"1,200"', 1200), ("1,200,300", 1200300), ("1 200", 1200), ("", 1), ("7.0", 7)],
)
def test_a_count_is_read_as_typed_in_any_column(column, typed, count):
    header, row = ["operator", "model", "args"], ["aten.add.Tensor", "net", f'"{ADD}"']
    header.insert(column, "count")
    row.insert(column, typed)
    cases = parse_cases({"table.csv": f"{','.join(header)}\n{','.join(row)}"})
    assert cases == [Case("aten.add.Tensor", ADD, {"net": count})]


@pytest.mark.parametrize(
    "table",
    [
        f'operator,args,count\naten.add.Tensor,"{ADD}",1,20',
        f'count,operator,args\n1,20,aten.add.Tensor,"{ADD}"',
        f'model,operator,args\nnet, large,aten.add.Tensor,"{ADD}"',
    ],
)
def test_a_row_that_does_not_fit_its_header_is_named(table):
    with pytest.raises(InputError, match=r"table\.csv:2: this row"):
        parse_cases({"table.csv": table})


def test_a_grouped_count_without_a_header_is_not_a_model():
    assert parse_cases({"net.txt": f"aten.add.Tensor | {ADD} | 1,200"})[0].models == {"net": 1200}


def test_a_file_without_cases_is_refused():
    with pytest.raises(InputError, match="found no cases"):
        parse_cases({"notes.txt": "Nothing here."})


def test_filters():
    assert select(CASES, operators=["ADD"]) == select(CASES, operators=["aten::a*"]) == CASES[:1]
    assert select(CASES, dtypes=["int64"]) == CASES[1:]
    assert select(CASES, models=["b"]) == [Case("aten.add.Tensor", ADD, {"b": 1})]
    with pytest.raises(InputError, match="no case matches"):
        select(CASES, operators=["ad"])


def test_the_override_changes_float_types_only_and_merges():
    wide = Case("aten.add.Tensor", ADD.replace("f16", "f32"), {"a": 5})
    assert with_float_type([*CASES, wide], "fp32") == [
        Case(wide.operator, wide.args, {"a": 6, "b": 1}),
        Case("aten._to_copy.default", COPY.replace("f16", "f32"), {"a": 1}),
    ]


@needs_samples
def test_the_public_logs_and_tables():
    expected = Counter()
    for log in (SAMPLES / "operator_logs").glob("*/*.txt"):
        for line in log.read_text().splitlines():
            if line.startswith("Operator"):
                operator = line.split()[1]
            else:
                count, args = line.removeprefix("cnt: ").split(", ", 1)
                expected[operator, args] += int(count)
    cases = json.loads(packhouse("bench", SAMPLES / "operator_logs", "--plan", "--json").stdout)["cases"]
    assert {(case["operator"], case["args"]): case["count"] for case in cases} == expected
    assert (len(cases), len({case["operator"] for case in cases})) == (18_208, 180)
    rows = read_cases([SAMPLES / "operator_tables"])
    assert (len(rows), sum(case.calls for case in rows)) == (171, 200)
