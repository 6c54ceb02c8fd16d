"""Properties of lists, with torchgen's SelectiveBuilder as the oracle."""

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from torchgen.selective_build.selector import SelectiveBuilder, combine_selective_builders

from packhouse.operators.check import AppBuild, check
from packhouse_shared.errors import InputError
from packhouse_shared.operators.app import Selection, select
from packhouse_shared.operators.changes import additions
from packhouse_shared.operators.lists import ROOT, TRAINING, OperatorList, merge
from packhouse_shared.operators.needs import Needs, Trace
from packhouse_shared.operators.reading import parse_list, parse_lists
from packhouse_shared.operators.writing import list_data, list_text

NAMES = [f"aten::{name}{overload}" for name in ("add", "relu", "cat") for overload in ("", ".Tensor", ".out")]
TAGS = ["copy_", "fill cpu: 'a'", "true"]
DTYPES = ["Float", "Long", "Half"]

names = st.sampled_from(NAMES)
keys = st.frozensets(st.sampled_from(["default", "v1/6;0|6;0", "v1/6;0,1|3;0", "v1/4;"]), min_size=1)
words = st.frozensets(st.sampled_from(["LinearPackedParamsBase", "on", "null", "_1"]))
rarely = st.sampled_from([False] * 5 + [True])
lists = st.builds(
    OperatorList,
    operators=st.dictionaries(names, st.integers(0, 7)),
    kernel_metadata=st.dictionaries(st.sampled_from(TAGS), st.frozensets(st.sampled_from(DTYPES))),
    et_kernel_metadata=st.dictionaries(names, keys),
    custom_classes=words,
    build_features=words,
    include_all_operators=rarely,
    include_all_non_op_selectives=rarely,
)
some_names = st.lists(names, unique=True)
dtypes = st.dictionaries(st.sampled_from(TAGS), st.lists(st.sampled_from(DTYPES), min_size=1), min_size=1)
traces = st.builds(Trace, st.fixed_dictionaries({"CPU": some_names}), st.none() | dtypes)
models = st.one_of(
    st.builds(
        Needs,
        st.just("lite"),
        st.just("m"),
        some_names,
        trace=st.none() | traces,
        custom_classes=words.map(list),
    ),
    st.dictionaries(names, keys.map(list)).map(
        lambda used: Needs("executorch", "m", list(used), kernel_keys=used, backends=["XnnpackBackend"])
    ),
)
quick = settings(max_examples=60, derandomize=True, deadline=None, database=None)


@quick
@given(lists, lists, lists)
def test_merge_is_associative_commutative_and_idempotent(a, b, c):
    assert merge([merge([a, b]), c]) == merge([a, merge([b, c])])
    assert list_text(merge([a, b])) == list_text(merge([b, a]))
    assert merge([a, a]) == merge([a, OperatorList()]) == a


@quick
@given(lists, lists)
def test_torchgen_loads_a_merged_list_and_selects_the_same(a, b):
    merged = merge([a, b])
    written = SelectiveBuilder.from_yaml_str(list_text(merged))
    combined = combine_selective_builders(
        *(SelectiveBuilder.from_yaml_str(list_text(each)) for each in (a, b))
    )
    assert written.to_dict() == combined.to_dict()
    for name in NAMES:
        flags = merged.flags(name)
        assert written.is_operator_selected(name) == (flags is not None)
        assert written.is_operator_selected_for_training(name) == bool((flags or 0) & TRAINING)
        assert written.is_root_operator(name) == bool((flags or 0) & ROOT)


@quick
@given(st.lists(models, max_size=4), st.sampled_from(["safe", "static", "traced"]))
def test_a_merged_list_admits_each_of_its_models(app, mode):
    selection = select(app, mode=mode)
    assert Selection.from_json(selection.to_json()) == selection
    for model in app:
        for linked in (selection.whole, getattr(selection, model.format)):
            verdict = check(model, AppBuild("1", operators=linked, backends=selection.backends))
            # A static list knows nothing of traces.
            assert [item for item in verdict.missing if mode != "static" or "trace" not in item.detail] == []
        assert selection.additions(select([model], mode=mode)) == []


@quick
@given(lists, lists)
def test_a_merge_adds_nothing_to_itself(a, b):
    assert additions(merge([a, b]), a) == []


@quick
@given(lists, st.sampled_from([{}, {"indent": 4}, {"default_flow_style": True}, {"sort_keys": False}]))
def test_every_layout_reads_the_same(selection, layout):
    assert parse_list(list_text(selection), "a") == selection
    data = list_data(selection)
    for entry in data["operators"].values():
        entry["debug_info"] = ["model@1", "two words"][: len(layout) + 1]
    assert parse_list(yaml.safe_dump(data, **layout), "a") == selection


@settings(quick, max_examples=200)
@given(lists, st.data())
def test_a_damaged_list_reads_as_the_yaml_parser_reads_it(selection, data):
    """A comment after each key keeps the short cut for dumped lists from being taken."""
    lines = list_text(selection).split("\n")
    place = data.draw(st.integers(0, len(lines) - 1))
    pool = [*lines, "", "#", "  # note", " x", "---", "  - a", "      b", 'debug_info: "']
    lines[place : place + data.draw(st.integers(0, 1))] = [data.draw(st.sampled_from(pool))]
    outcomes = []
    for text in (
        "\n".join(lines),
        "\n".join(lines).replace("operators:\n", "operators: #\n").replace("metadata:\n", "metadata: #\n"),
    ):
        try:
            outcomes.append(parse_lists(text, "a"))
        except InputError as error:
            outcomes.append(str(error).split(":")[:2])
    assert outcomes[0] == outcomes[1]


@pytest.mark.parametrize("name", ['aten::a"b', "aten::a;b", "aten::a\n", "aten::${x}", "relu"])
def test_no_name_can_carry_code_into_a_generated_file(name):
    with pytest.raises(InputError, match="is not an operator"):
        Needs("executorch", "m", [name])
