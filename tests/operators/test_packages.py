"""Real .pte and .ptl files, with ExecuTorch's and PyTorch's own tools as oracles."""

import importlib
import os
import pickle
import random
import shutil
import subprocess
import sys
import tracemalloc
import zipfile

import pytest
import torch
from torch.jit.mobile import _get_model_bytecode_version, _get_model_ops_and_info
from torchgen.selective_build.selector import SelectiveBuilder

from packhouse_shared.errors import InputError
from packhouse_shared.hashing import hash_file
from packhouse_shared.manifest import Manifest
from packhouse_shared.operators.names import is_always_there
from packhouse_shared.operators.sources import read_needs
from packhouse_shared.readers.pte import describe_pte
from packhouse_shared.readers.ptl import describe_ptl
from tests.operators.helpers import OP_LISTS, load, missing, ops, save_ptl, without
from tests.support.samples import needs_samples

pytestmark = pytest.mark.slow


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(8, 16)

    def forward(self, x, counts):
        y = self.linear(x).sigmoid()
        return torch.cat([y, y]).cumsum(0), counts + counts


@pytest.fixture(scope="module")
def packages(tmp_path_factory):
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
    from executorch.exir import to_edge_transform_and_lower

    folder = tmp_path_factory.mktemp("packages")
    for name, partitioners in {"portable.pte": None, "xnnpack.pte": [XnnpackPartitioner()]}.items():
        program = torch.export.export(Net().eval(), (torch.randn(2, 8), torch.ones(3, dtype=torch.int32)))
        lowered = to_edge_transform_and_lower(program, partitioner=partitioners)
        (folder / name).write_bytes(lowered.to_executorch().buffer)
    save_ptl(Net(), folder / "zip.ptl")
    save_ptl(Net(), folder / "flat.ptl", _use_flatbuffer=True)
    return folder


def assert_same_as_executorch(path, folder):
    tool = importlib.import_module("executorch.codegen.tools.gen_oplist")
    tool.gen_oplist(folder / "theirs.yaml", model_file_path=str(path))
    ops("merge", path, "--out", folder, "--prune")
    theirs = load(folder / "theirs.yaml")
    for entry in theirs["operators"].values():
        del entry["debug_info"]
    assert load(folder / "selected_operators.yaml") == theirs
    assert ops("list", path, "--json").json()["operators"] == sorted(theirs["operators"])


def assert_same_as_pytorch(path):
    listed = ops("list", path, "--json").json()
    assert listed["operators"] == sorted(_get_model_ops_and_info(path))
    assert listed["bytecode_version"] == _get_model_bytecode_version(path)


def test_lists_equal_those_of_the_upstream_tools(packages, tmp_path):
    for path in packages.glob("*.pte"):
        assert_same_as_executorch(path, tmp_path)
    assert_same_as_pytorch(packages / "zip.ptl")
    zipped, flat = (ops("list", packages / name, "--json").json() for name in ("zip.ptl", "flat.ptl"))
    assert (flat["operators"], flat["bytecode_version"]) == (zipped["operators"], 9)


@needs_samples
def test_every_sample_reads_as_upstream_reads_it_or_says_why_not(tmp_path):
    for path in (OP_LISTS / "pte").glob("*.pte"):
        assert_same_as_executorch(path, tmp_path)
    for path in (OP_LISTS / "ptl").glob("*.ptl"):
        assert_same_as_pytorch(path)
    for path in OP_LISTS.glob("pt[el]/*"):
        if path.suffix == ".ptd":
            assert "holds only weights" in ops("list", path, expect=2).text
        else:
            description = (describe_pte if path.parent.name == "pte" else describe_ptl)(path)
            assert sorted(description.operators) == ops("list", path, "--json").json()["operators"]


@pytest.mark.parametrize("name", ["portable.pte", "xnnpack.pte", "zip.ptl"])
def test_a_list_without_any_one_root_fails_and_names_it(packages, tmp_path, name):
    ops("merge", packages / name, "--out", tmp_path)
    selected = tmp_path / "selected_operators.yaml"
    ops("check", packages / name, "--against", selected)
    (needs,) = read_needs(packages / name)
    roots = [root for root in needs.operators if not is_always_there(root, needs.format)]
    assert roots
    for root in roots:
        assert SelectiveBuilder.from_yaml_path(selected).is_root_operator(root)
        lacking = without(selected, root, tmp_path / "short.yaml")
        assert [name for _, name in missing(packages / name, "--against", lacking)] == [root]


def test_a_builds_rejected_target_is_never_left_out_unsaid(packages, tmp_path):
    path = shutil.copy(packages / "portable.pte", tmp_path / "m.pte")
    verified = {"passed": True, "psnr_db": 60, "level": "host", "inputs": "real", "samples": 1}
    package = {
        "target": "cpu",
        "format": "executorch",
        "path": "m.pte",
        "size_bytes": 1,
        "verification": verified,
    }
    manifest = Manifest(
        name="m",
        version="1",
        passed=False,
        packages=[package | {"sha256": hash_file(path)}],
        failures=[{"target": "small", "stage": "verify", "message": "missed a gate"}],
    )
    (tmp_path / "manifest.json").write_text(manifest.to_text())
    for command in (("merge", "--out", tmp_path / "app"), ("check", "--against", "all")):
        assert "target small was rejected" in ops(*command, tmp_path, expect=2).text
    assert not (tmp_path / "app").exists()
    listed = ops("list", tmp_path).text
    assert "target small was rejected" in listed and "aten::cumsum.out" in listed


def test_inspect_says_what_is_delegated_and_what_fell_back(packages):
    portable, xnnpack = describe_pte(packages / "portable.pte"), describe_pte(packages / "xnnpack.pte")
    assert [(each.dtype, each.shape) for each in portable.inputs] == [("float32", [2, 8]), ("int32", [3])]
    assert [each.shape for each in xnnpack.outputs] == [[4, 16], [3]]
    assert portable.weight_bytes == xnnpack.weight_bytes == (8 * 16 + 16) * 4
    assert portable.delegation.share == 0 and "aten::addmm.out (1)" in portable.warnings[0]
    delegation = xnnpack.delegation
    assert delegation.backends["XnnpackBackend"].operators == {"FullyConnected": 1, "Sigmoid": 1}
    assert delegation.portable == {"aten::cat.out": 1, "aten::cumsum.out": 1, "aten::add.out": 1}
    assert (delegation.share, xnnpack.warnings) == (0.4, [])
    assert (
        describe_ptl(packages / "flat.ptl").weight_bytes
        == describe_ptl(packages / "zip.ptl").weight_bytes
        == 576
    )


def test_listing_imports_no_torch(packages):
    for name in ("xnnpack.pte", "zip.ptl"):
        command = [sys.executable, "-X", "importtime", "-m", "packhouse", "ops", "list", packages / name]
        result = subprocess.run(command, capture_output=True, text=True, check=True)
        imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
        assert "aten::cumsum" in result.stdout and not imported & {"torch", "numpy", "pydantic", "yaml"}


def rezipped(source, path, change):
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(path, "w") as new:
        for name in old.namelist():
            new.writestr(name, change(old.read(name)) if name.endswith("/bytecode.pkl") else old.read(name))
    return path


def test_nothing_in_a_file_is_run(packages, tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return type(tmp_path).mkdir, (tmp_path / "ran",)

    path = rezipped(packages / "zip.ptl", tmp_path / "a.ptl", lambda _: pickle.dumps((8, MakesFolder()), 2))
    assert "layout of mobile bytecode" in ops("list", path, expect=2).text
    assert not (tmp_path / "ran").exists()


def test_other_files_are_refused_with_their_real_cause(packages, tmp_path):
    torch.jit.script(Net()).save(tmp_path / "script.pt")
    torch.save({}, tmp_path / "weights.ptl")
    (tmp_path / "empty.pte").touch()
    (tmp_path / "cut.pte").write_bytes((packages / "xnnpack.pte").read_bytes()[:-100])
    (tmp_path / "lfs.pte").write_text("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n")
    causes = {
        "script.pt": "without mobile bytecode",
        "weights.ptl": "a checkpoint",
        "empty.pte": "is empty",
        "cut.pte": "cut short",
        "lfs.pte": "Git LFS",
        "absent.ptl": "no such file",
    }
    for name, words in causes.items():
        assert words in ops("list", tmp_path / name, expect=2).text


def test_a_package_is_told_by_its_content_and_not_its_name(packages, tmp_path):
    (tmp_path / "download.zip").write_bytes((packages / "zip.ptl").read_bytes())
    assert ops("list", tmp_path / "download.zip").text == ops("list", packages / "zip.ptl").text


def test_a_list_from_a_pipe_is_read_whole():
    names = [f"aten::op{number:04}" for number in range(1000)]
    reading, writing = os.pipe()
    with open(reading) as pipe:
        with open(writing, "w") as file:
            file.write("\n".join(names))
        assert ops("list", f"/dev/fd/{pipe.fileno()}").text.split() == names


def damaged(data, generator):
    data = bytearray(data)
    for _ in range(generator.choice([1, 1, 2, 8])):
        at = generator.randrange(len(data))
        word = generator.choice(
            [0, 4, 2**31 - 1, 2**31, 2**32 - 1, 2**32 - 4, generator.randrange(len(data))]
        )
        changes = [generator.randbytes(1), word.to_bytes(4, "little"), data[at // 2 :][:8]]
        change = generator.choice(changes)
        data[at : at + len(change)] = change
    return bytes(data[: generator.randrange(len(data))] if generator.random() < 0.05 else data)


@pytest.mark.parametrize("name", ["portable.pte", "xnnpack.pte", "flat.ptl", "zip.ptl", "bytecode.ptl"])
def test_damaged_files_get_a_clear_error_in_bounded_memory(packages, tmp_path, name, rounds=300):
    generator, path, refused = random.Random(name), tmp_path / name, 0
    describe = describe_pte if path.suffix == ".pte" else describe_ptl
    tracemalloc.start()
    try:
        for _ in range(rounds):
            if name == "bytecode.ptl":
                rezipped(packages / "zip.ptl", path, lambda data: damaged(data, generator))
            else:
                path.write_bytes(damaged((packages / name).read_bytes(), generator))
            try:
                describe(path).model_dump_json()
                read_needs(path)
            except InputError as error:
                assert str(error).startswith((str(path), path.name))
                refused += 1
        assert tracemalloc.get_traced_memory()[1] < 20_000_000
    finally:
        tracemalloc.stop()
    assert rounds / 10 < refused < rounds
