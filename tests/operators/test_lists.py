"""`ops merge`, `diff`, `why` and `check`, on lists and on described packages."""

import ast
import shutil
import subprocess
from importlib.resources import files

import pytest
from junitparser import JUnitXml

from packhouse_shared.operators.names import base_operators, prim_operators
from tests.operators.helpers import OP_LISTS, described, load, missing, ops, write
from tests.support.samples import needs_samples

FLOATS, INTS = "v1/6;0,1|6;0,1|6;0,1", "v1/3;0|3;0|3;0"
PROVENANCE = {"provenance.json", "all_mobile_model_configs.yaml"}


@pytest.fixture(autouse=True)
def _in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def pte(path, keys, **facts):
    return described(path, "executorch", list(keys), kernel_keys=keys, **facts)


def native_files(folder):
    paths = (path for path in folder.rglob("*") if path.is_file() and path.name not in PROVENANCE)
    return {path: (path.read_bytes(), path.stat().st_mtime_ns, path.stat().st_ino) for path in paths}


@pytest.mark.parametrize(
    "data",
    [
        b"- aten::add.Tensor\n- aten::relu\n",
        b"\xef\xbb\xbf# ours\r\n- aten::relu \r\n\r\n- 'aten::add.Tensor'\r\n- aten::relu\r\n",
        "aten::relu\naten::add.Tensor\n".encode("utf-16"),
        b"# from the app's log\naten::relu, aten::add.Tensor,\n",
        b'["aten::relu", "aten::add.Tensor"]',
        b'{"operators": ["aten::relu", "aten::add.Tensor"]}',
        b"Operators:\n  aten::relu:\n  aten::add.Tensor: {Is-Root-Operator: Yes}\n",
        b"include_all_kernel_dtypes: True\noperators:\n  aten::relu: {}\n  aten::add.Tensor: {}\n",
        b"root_operators:\n  aten::relu: 32\n  aten::add.Tensor: 7\n",
    ],
)
def test_lists_read_as_people_and_tools_write_them(tmp_path, data):
    (tmp_path / "list").write_bytes(data)
    assert ops("list", "list", "--json").json()["operators"] == ["aten::add.Tensor", "aten::relu"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "the file is empty"),
        ("hello", "neither a package nor an operator list"),
        ("- aten::relu\n- relu\n", "list:2: [1]: 'relu' is not an operator"),
        ("aten::relu\n\nrelu\n", "list:3"),
        ("operator: {}", "did you mean 'operators'"),
        ("operators:\n  aten::relu:\n    is_root_operator: maybe", "list:3"),
        ("et_kernel_metadata:\n  aten::add.out: [float]", "is not a kernel key"),
        ("- name: aten::add\n  depends: []", "dependency graph"),
        ("[" * 100, "nested deeper"),
    ],
)
def test_a_bad_list_is_refused_with_its_place(tmp_path, text, words):
    assert words in ops("list", write(tmp_path / "list", text), expect=2).text


def test_an_update_that_needs_nothing_new_touches_no_native_file(tmp_path):
    app = tmp_path / "app"
    lite = described(tmp_path / "l.json", "lite", ["aten::linear", "aten::relu"], version="1")
    program = pte(tmp_path / "p.json", {"aten::add.out": [FLOATS], "aten::mul.out": [FLOATS]})
    ops("merge", lite, program, "--out", app)
    before, provenance = native_files(app), (app / "all_mobile_model_configs.yaml").read_text()

    described(lite, "lite", ["aten::relu", "aten::linear"], version="2")
    ops("merge", program, lite, "--out", app)
    assert native_files(app) == before
    assert (app / "all_mobile_model_configs.yaml").read_text() != provenance

    pte(program, {"aten::add.out": ["v1/6;0|6;0|6;0"]})
    assert "--prune" in ops("merge", program, lite, "--out", app).text
    assert native_files(app) == before

    changed = ops("merge", program, lite, "--out", app, "--prune", "--json").json()["changed"]
    assert changed["executorch/selected_operators.cmake"] and not changed["selected_mobile_ops.h"]
    assert "aten::mul.out" not in load(app / "selected_operators.yaml")["operators"]

    pte(program, {"aten::add.out": [INTS]})
    assert ops("merge", program, lite, "--out", app, "--json").json()["changed"]["selected_operators.yaml"]
    ops("merge", program, "--out", app)
    assert list(load(app / "selected_operators.yaml")["operators"]) == ["aten::add.out"]


def test_merging_what_merge_wrote_gives_the_same(tmp_path):
    trace = {"operators": {"QuantizedCPU": ["aten::q_scale"]}, "traced_on": "worker"}
    lite = described(tmp_path / "l.json", "lite", ["aten::linear"], name='a: "b" \U0001f600', trace=trace)
    program = pte(tmp_path / "p.json", {"aten::add.out": [FLOATS]})
    write(tmp_path / "paths", f"{lite}\n\n{program}\n")
    ops("merge", "@paths", "--out", "first")
    ops("merge", "first/selected_operators.yaml", "--out", "second")
    ops("merge", "first/all_mobile_model_configs.yaml", "first/executorch", "--out", "third")
    for name in ("selected_operators.yaml", "selected_mobile_ops.h", "executorch/selected_operators.yaml"):
        assert len({(tmp_path / folder / name).read_text() for folder in ("first", "second", "third")}) == 1
    (config,) = load(tmp_path / "third/all_mobile_model_configs.yaml")
    assert config["model"]["name"] == 'a: "b" \U0001f600'
    assert (config["traced_backends"], config["traced_on"]) == (trace["operators"], "worker")


def test_modes(tmp_path):
    graph = write(
        tmp_path / "graph.yaml",
        [{"name": f"my::{a}", "depends": [{"name": f"my::{b}"}]} for a, b in ("ab", "cd")],
    )
    trace = {"operators": {"CPU": ["my::a.x", "my::c.y"]}, "traced_on": "worker"}
    model = described(tmp_path / "m.json", "lite", ["my::a.x"], trace=trace)

    def selected(mode):
        return set(
            ops("merge", model, "--out", "app", "--mode", mode, "--dependencies", graph, "--json").json()[
                "operators"
            ]
        )

    assert selected("safe") == {"my::a.x", "my::a", "my::b", "my::c", "my::d"} | base_operators()
    assert selected("static") == {"my::a.x", "my::a", "my::b"}
    assert selected("traced") == {"my::a.x", "my::c.y"}
    assert "a phone may run other" in ops("merge", model, "--out", "app", "--mode", "traced").text
    assert load(tmp_path / "app/selected_operators.yaml")["include_all_non_op_selectives"]
    for operator, line in {
        "my::b": "m: my::a.x -> my::b (closure)",
        "my::d": "m: my::c -> my::d (traced)",
        "my::a": "m: my::a.x (root)",
        "copy_": "m: aten::copy_ (base)",
    }.items():
        assert ops("why", operator, model, "--dependencies", graph).text == f"{line}\n"
    assert "did you mean aten::conv2d" in ops("why", "aten::conv2", model, expect=1).text


def test_diff_shows_what_a_new_model_adds(tmp_path):
    old = pte(tmp_path / "old.json", {"aten::add.out": [FLOATS], "aten::cat.out": [FLOATS]})
    new = pte(
        tmp_path / "new.json",
        {"aten::add.out": [FLOATS, INTS], "aten::mm.out": [FLOATS]},
        backends=["VulkanBackend"],
    )
    assert ops("diff", old, new, "--exit-code", expect=1).text.splitlines() == [
        "+ operator aten::mm.out: root",
        "+ dtype int32 of aten::add.out: the kernel is built for float32",
        "+ backend VulkanBackend",
        "- operator aten::cat.out: root",
    ]
    ops("merge", old, new, "--out", "app")
    assert ops("diff", "app", new, "--json", "--exit-code").json()["added"] == []


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")
def test_the_header_selects_what_the_list_does_in_pytorchs_own_checks(tmp_path):
    operators = {"quantized::add": {}, "quantized::mul": {"is_root_operator": False}}
    listed = {"operators": operators, "kernel_metadata": {'a "b"': ["Float"]}, "custom_classes": ["Packed"]}
    ops("merge", write(tmp_path / "list.yaml", listed), "--out", "ATen")
    source = r"""
        #include <cassert>
        #include <ATen/core/op_registration/op_allowlist.h>
        using namespace c10::impl;
        static_assert(op_allowlist_check("quantized::add") && !op_allowlist_check("quantized::mul"));
        static_assert(custom_class_allowlist_check("Packed") && !custom_class_allowlist_check("Other"));
        static_assert(at::should_include_kernel_dtype("a \"b\"", at::kFloat));
        static_assert(!at::should_include_kernel_dtype("a \"b\"", at::kLong));
    """
    include = files("torchgen").parent / "torch" / "include"
    command = ["g++", "-std=c++20", "-fsyntax-only", "-DTEMPLATE_SELECTIVE_BUILD", "-I.", f"-I{include}"]
    subprocess.run([*command, write(tmp_path / "check.cpp", source)], check=True)


def test_snippets_name_the_kernels_and_backends(tmp_path):
    keys = {"aten::add.out": [FLOATS], "aten::mm.out": [FLOATS], "executorch_prim::add.Scalar": ["v1"]}
    ops("merge", pte(tmp_path / "p.json", keys, backends=["XnnpackBackend", "Ours"]), "--out", ".")
    variables = {}
    exec((tmp_path / "executorch/selected_operators.bzl").read_text(), variables)
    assert variables["ROOT_OPS"] == ["aten::add.out", "aten::mm.out"]
    assert variables["BACKENDS"] == ["Ours", "XnnpackBackend"]
    calls = [
        statement.value.func.id for statement in ast.parse((tmp_path / "executorch/BUCK").read_text()).body
    ]
    assert calls == ["load", "export_file", "et_operator_library"]
    if shutil.which("cmake"):
        script = """include(executorch/selected_operators.cmake)
            message("${PACKHOUSE_ROOT_OPS} ${PACKHOUSE_BACKEND_LIBRARIES}")"""
        shown = subprocess.run(
            ["cmake", "-P", write(tmp_path / "a.cmake", script)], capture_output=True, text=True
        )
        assert shown.stderr == "aten::add.out,aten::mm.out xnnpack_backend\n"


@pytest.mark.parametrize(
    ("runtime", "operator", "known"),
    [("executorch", "aten::add.out", "--against=all"), ("coreml", "relu", "--min-os=ios17")],
)
def test_a_build_whose_operators_are_not_known_is_not_known_to_load(tmp_path, runtime, operator, known):
    package = described(tmp_path / "m.json", runtime, [operator], min_os="ios17")
    check = ("check", package, "--format", runtime, "--junit", "report.xml")
    assert "is NOT KNOWN to load" in ops(*check, expect=1).text
    assert JUnitXml.fromfile("report.xml").failures == 1
    ops(*check, known)
    assert JUnitXml.fromfile("report.xml").failures == 0
    ops(*check, "--against=all", "--runtime-version=", expect=2)
    assert JUnitXml.fromfile("report.xml").errors == 1


def test_check_names_each_thing_that_an_executorch_build_lacks(tmp_path):
    ops(
        "merge",
        pte(tmp_path / "old.json", {"aten::add.out": [FLOATS], "aten::mul.out": [FLOATS]}),
        "--out",
        "app",
    )
    keys = {
        "aten::add.out": [INTS],
        "aten::mul.Scalar_out": [FLOATS],
        "aten::mm.out": [FLOATS],
        "aten::sym_size.int": [INTS],
    }
    new = pte(
        tmp_path / "new.json",
        keys,
        backends=["CoreMLBackend", "XnnpackBackend"],
        exporter_version="1.4.1",
        min_os="ios17",
    )
    assert missing(
        new, "--against", "app", "--backends", "XNNPACK", "--runtime-version", "1.3", "--min-os", "macOS 13.4"
    ) == {
        ("dtype", "int32 of aten::add.out"),
        ("overload", "aten::mul.Scalar_out"),
        ("operator", "aten::mm.out"),
        ("backend", "CoreMLBackend"),
        ("runtime_version", "1.4.1"),
        ("opset", "ios17"),
    }
    assert missing(new, "--format", "lite") == {("format", "executorch")}
    (verdict,) = ops("check", new, "--format", "executorch", "--against", "all", "--json").json()["verdicts"]
    assert [each.split(":")[0] for each in verdict["unchecked"]] == [
        "backends",
        "runtime_version",
        "min_os",
    ]
    for version, warnings in {"1.4.0": 0, "v1.5": 0, "1.10": 1, "2.0.0": 1}.items():
        (verdict,) = ops("check", new, "--against=all", "--runtime-version", version, "--json").json()[
            "verdicts"
        ]
        assert len(verdict["warnings"]) == warnings
    ops("check", pte(tmp_path / "rank.json", {"aten::add.out": ["v1/6;0|6;0|6;0"]}), "--against", "app")


def test_check_names_each_thing_that_a_lite_build_lacks(tmp_path):
    trace = {"operators": {"CPU": ["aten::addmm"]}, "kernel_dtypes": {"addmm": ["Float", "Half"]}}
    roots = ["aten::linear", "aten::gelu", "aten::add.int"]
    model = described(
        tmp_path / "m.json",
        "lite",
        roots,
        trace=trace,
        custom_classes=["Packed"],
        bytecode_version=8,
        operator_version=10,
    )
    operators = {"aten::linear": {}, "aten::gelu": {"is_root_operator": False}}
    linked = write(tmp_path / "app.yaml", {"operators": operators, "kernel_metadata": {"addmm": ["Float"]}})
    assert missing(model, "--against", linked, "--runtime-version", "1.10.0") == {
        ("operator", "aten::gelu"),
        ("operator", "aten::addmm"),
        ("dtype", "Half of addmm"),
        ("custom_class", "Packed"),
        ("bytecode_version", "8"),
        ("operator_version", "10"),
    }
    ops(
        "check",
        model,
        "--against",
        write(linked, {"include_all_operators": True}),
        "--runtime-version",
        "2.1",
    )


def test_one_call_checks_every_model_against_every_build(tmp_path):
    first = pte(tmp_path / "first.json", {"aten::add.out": [FLOATS]}, name="<first>\x01")
    second = pte(tmp_path / "second.json", {"aten::mm.out": [FLOATS]})
    twin = described(tmp_path / "twin.json", "coreml", ["matmul"], name="second", min_os="ios17")
    ops("merge", first, "--out", "shipped/old")
    builds = """shipped:
      - {build: 4.10, format: ExecuTorch, operators: shipped\\old\\selected_operators.yaml, backends: []}
      - {build: 5, format: coreml, min_os: iOS 18}"""
    ops(
        "check",
        first,
        second,
        twin,
        "--builds",
        write(tmp_path / "builds.yaml", builds),
        "--junit",
        "out/r.xml",
        expect=1,
    )
    assert {
        suite.name: [(case.name, [each.message for each in case.result]) for case in suite]
        for suite in JUnitXml.fromfile("out/r.xml")
    } == {
        "4.10": [("<first>\ufffd", []), ("second", ["missing operator aten::mm.out"])],
        "5": [("<first>\ufffd", ["missing format executorch: the build runs coreml"]), ("second", [])],
    }
    write(tmp_path / "builds.yaml", "- build: 1\n  format: lite\n  runtime_version: newest")
    assert "builds.yaml:3" in ops("check", first, "--builds", "builds.yaml", expect=2).text
    assert "--against" in ops("check", first, expect=2).text


@needs_samples
def test_the_base_and_prim_operators_are_pytorchs():
    assert base_operators() == set((OP_LISTS / "base_operators.txt").read_text().split())
    assert prim_operators() == set((OP_LISTS / "prim_operators.txt").read_text().split())


@needs_samples
def test_every_sample_list_reads_or_says_why_not():
    for path in (OP_LISTS / "yaml").glob("*.yaml"):
        data = load(path)
        if "deps" in path.name:
            assert "dependency graph" in ops("list", path, expect=2).text
        else:
            names = data if isinstance(data, list) else data.get("operators") or data["root_operators"]
            assert ops("list", path, "--json").json()["operators"] == sorted(names)


@needs_samples
def test_core_ml_packages_are_checked_by_opset():
    path = OP_LISTS.parent / "mil" / "vocoder_pasted_from_web.txt"
    assert "conv_transpose" in ops("list", path, "--json").json()["operators"]
    assert missing(path, "--min-os", "16.4") == {("opset", "ios17")}
    ops("check", path, "--min-os", "watchOS 10")
