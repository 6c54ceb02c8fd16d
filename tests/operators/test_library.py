"""`ops library`, against the rules of PyTorch's pt_operator_library."""

import json

import pytest
from torchgen.selective_build.selector import SelectiveBuilder

from packhouse_shared.operators.names import base_operators
from tests.operators.helpers import OP_LISTS, load, ops, write
from tests.support.samples import needs_samples

GRAPH = {
    "__BASE__": ["aten::empty"],
    "__ROOT__": ["aten::isnan"],
    "aten::linear": ["aten::addmm", "aten::t"],
    "aten::addmm.out": ["aten::resize_", "aten::linear"],
}
MODELS = [
    {
        "model": {"name": "tagger", "version": 1, "asset": "small", "md5_hash": "aa"},
        "root_operators": ["aten::linear"],
    },
    {
        "model": {"name": "tagger", "version": 2, "asset": "small", "md5_hash": "bb"},
        "train": True,
        "root_operators": ["aten::linear"],
        "traced_operators": ["aten::linear", "aten::mm.out"],
        "kernel_metadata": {"mm": ["Float"]},
        "custom_classes": ["Packed"],
    },
]


@pytest.fixture
def library(tmp_path):
    graph = [{"name": name, "depends": [{"name": each} for each in called]} for name, called in GRAPH.items()]
    options = [
        "--dependencies",
        write(tmp_path / "graph.yaml", graph),
        "--models",
        write(tmp_path / "models.yaml", MODELS),
    ]

    def run(rules, *more, expect=0):
        result = ops(
            "library", write(tmp_path / "rules", rules), "--out", tmp_path, *options, *more, expect=expect
        )
        if expect:
            return result.text
        return SelectiveBuilder.from_yaml_path(tmp_path / "model_operators.yaml")

    return run


def flags(selector):
    """R is root, T is training, A is all overloads."""
    return {
        name: "R" * each.is_root_operator + "T" * each.is_used_for_training + "A" * each.include_all_overloads
        for name, each in selector.operators.items()
    }


def test_ops_bring_their_closure(library):
    rule = {"name": "a", "ops": [" aten::linear ", "aten::add.Tensor"], "include_base_operators": False}
    closure = ["aten::add", "aten::addmm", "aten::t", "aten::resize_", "aten::empty"]
    selector = library(rule)
    assert flags(selector) == {"aten::linear": "RA", "aten::add.Tensor": "RA"} | dict.fromkeys(closure, "A")
    assert selector.include_all_non_op_selectives
    trained = dict.fromkeys([*closure, "aten::isnan"], "TA")
    assert (
        flags(library(rule | {"train": True})) == {"aten::linear": "RTA", "aten::add.Tensor": "RTA"} | trained
    )


def test_base_operators_join_only_with_ops(library):
    selected = flags(library({"name": "a", "ops": ["aten::relu"]}))
    assert selected == dict.fromkeys([*base_operators(), "aten::relu"], "RA")
    assert flags(library({"name": "a"})) == {}
    assert library({"name": "a", "include_all_operators": True}).is_operator_selected("any::thing")


def test_each_model_is_static_or_traced(library):
    static = library({"name": "a", "model": {"name": "tagger", "versions": ["1"], "assets": ["small"]}})
    closure = ["aten::addmm", "aten::t", "aten::resize_", "aten::empty"]
    assert flags(static) == {"aten::linear": "RA"} | dict.fromkeys(closure, "A")
    traced = library({"name": "a", "model": {"name": "tagger", "versions": [2], "traced_backends": ["CPU"]}})
    assert flags(traced) == {"aten::linear": "RT", "aten::mm.out": "T"}
    assert traced.is_kernel_dtype_selected("mm", "Float") and not traced.is_kernel_dtype_selected(
        "mm", "Half"
    )
    data = traced.to_dict()
    assert (data["custom_classes"], data["operators"]["aten::mm.out"]["debug_info"]) == (
        ["Packed"],
        ("tagger",),
    )
    assert json.loads(data["debug_info"][0]) == {
        "asset_info": {"small": {"md5_hash": ["bb"]}},
        "is_new_style_rule": True,
    }


def test_a_buck_file_with_exported_deps(library):
    buck = """load("//:pt_ops.bzl", "pt_operator_library")
pt_operator_library(name = "top", exported_deps = [":ours", "//ml:relu"], visibility = ["PUBLIC"])
pt_operator_library(name = "relu", ops = ["aten::relu"], include_base_operators = False)
pt_operator_library(name = "ours", ops = ["my::op"], include_base_operators = False, check_decl = False)
"""
    assert flags(library(buck)) == {"aten::relu": "RA", "my::op": "RA", "aten::empty": "A"}
    assert "my::op" not in flags(library(buck, "--name", "relu"))
    assert "rules:3: libraries[1].ops: only literal" in library(
        buck.replace('["aten::relu"]', "OPS"), expect=2
    )


@pytest.mark.parametrize(
    ("rules", "words"),
    [
        (
            "name: a\nops:\n- aten::relu\n- aten::conv2D",
            "rules:4: libraries[0].ops[1]: there is no operator 'aten::conv2D'; did you mean aten::conv2d",
        ),
        ("{name: a, ops: [aten::add.tensor]}", "did you mean aten::add.Tensor"),
        ("{name: a, ops: [relu], check_decl: false}", "did you mean aten::relu"),
        ("{name: a, opps: []}", "did you mean 'ops'"),
        ("{name: a, model: {versions: [1]}}", "model.name: this key is required"),
        ("{name: a, model: {name: tagger}}", "model.versions: this key is required"),
        ("{name: a, model: {name: taggr, versions: [1]}}", "did you mean 'tagger'"),
        ("{name: a, model: {name: tagger, versions: [1, 3]}}", "tagger has no version '3'"),
        ("{name: a, model: {name: tagger, versions: [1], assets: [smal]}}", "no asset 'smal'"),
        (
            "{name: a, model: {name: tagger, versions: [1], traced_backends: [Metal]}}",
            "CPU, QuantizedCPU, SparseCPU",
        ),
        ("[{name: a, exported_deps: [b]}, {name: b, exported_deps: [a]}]", "a cycle"),
        ("{name: a, exported_deps: [b]}", "no rule is called 'b'"),
        ("[{name: a}, {name: b}]", "choose a rule with --name: a, b"),
        ("[{name: a}, {name: a}]", "two rules"),
    ],
)
def test_a_wrong_rule_is_refused(library, rules, words):
    assert words in library(rules, expect=2)


@needs_samples
def test_the_closure_over_pytorchs_own_graph_is_the_least_fixed_point(library):
    path = OP_LISTS / "yaml" / "default_op_deps.yaml"
    edges = {entry["name"]: {each["name"] for each in entry.get("depends", ())} for entry in load(path)}
    roots = load(OP_LISTS / "yaml" / "mobilenetv2.yaml")
    expected = {name.split(".")[0] for name in roots}
    while added := set().union(*(edges.get(name, ()) for name in expected)) - expected:
        expected |= added
    rule = {"name": "a", "ops": roots, "include_base_operators": False, "check_decl": False}
    assert set(library(rule, "--dependencies", path).operators) == expected | set(roots)
