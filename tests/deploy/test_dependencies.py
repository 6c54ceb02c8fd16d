import ast
import sys
import tomllib
from importlib.metadata import packages_distributions

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.deploy.files import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = PROJECT["optional-dependencies"]


@pytest.mark.slow
def test_all_that_is_imported_is_declared():
    texts = PROJECT["dependencies"] + [each for name in EXTRAS.keys() - {"dev"} for each in EXTRAS[name]]
    declared, owners = {canonicalize_name(Requirement(text).name) for text in texts}, packages_distributions()
    imported = set()
    for file in (
        file for folder in ("services", "shared", "workers") for file in (ROOT / folder).rglob("*.py")
    ):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                imported |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                imported.add(node.module.partition(".")[0])
    foreign = {name for name in imported - sys.stdlib_module_names if not name.startswith("packhouse")}
    # These are in the environment of LiteRT's converter, which has a lock of its own.
    foreign -= {"litert_torch", "jax"}
    assert {
        name for name in foreign if declared.isdisjoint(map(canonicalize_name, owners.get(name, [name])))
    } == set()


@pytest.mark.parametrize(
    ("system", "machine", "release", "python", "refusal"),
    [
        ("linux", "x86_64", "6.22.0-21-generic", "3.11", None),
        ("darwin", "arm64", "23.0.0", "3.13", None),
        ("darwin", "arm64", "22.6.0", "3.11", "macos.14"),
        ("darwin", "x86_64", "24.1.0", "3.11", "macos.on.arm64"),
        ("linux", "aarch64", "6.8.0", "3.11", "linux.on.x86.64"),
        ("win32", "AMD64", "11", "3.11", "linux.on.x86.64"),
        ("linux", "x86_64", "6.8.0", "3.14", "python.3.11.to.3.13"),
    ],
)
def test_a_platform_without_wheels_meets_a_requirement_that_says_so(
    system, machine, release, python, refusal
):
    platform = {"sys_platform": system, "platform_machine": machine, "platform_release": release}
    requirements = (each for each in map(Requirement, EXTRAS["worker"]) if each.marker)
    met = [
        str(each.specifier)
        for each in requirements
        if each.marker.evaluate(platform | {"python_version": python})
    ]
    assert [refusal in each for each in met if "packhouse.needs" in each] == [True] * bool(refusal)
