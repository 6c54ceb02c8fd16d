"""Real packages go through a release, into an app whose Kotlin is compiled and run against stand-ins."""

import json
import re
from pathlib import Path

import pytest

import packhouse
from packhouse.release.file import load_release
from packhouse.release.local import check_locally
from packhouse_workers import pipeline
from tests.release.stand_in import Project, blockers
from tests.release.test_calls import parsed_swift, run_unit_tests
from tests.release.test_fetch import fetched
from tests.support.building import HEADER

pytestmark = pytest.mark.slow

ANDROID = Path(__file__).with_name("android")
COUNTER = """
class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(1, dtype=torch.int32))
    def count(self, x):
        self.total += x
        return self.total * 2
    def scale(self, x):
        return x * 3
def build():
    return Model(), {"count": (torch.ones(1).int(),), "scale": (torch.ones(3).int(),)}
"""


def test_the_app_gets_its_lists_and_code_that_calls_each_runtime(warm_children, tmp_path):
    project = Project(tmp_path)
    (tmp_path / "model.py").write_text(HEADER + COUNTER)
    methods = {"count": {}, "scale": {"inputs": {"x": {"shape": [[2, 3]]}}}}
    model = {"name": "counter", "source": {"python": "model.py:build"}, "methods": methods}
    config = project.write(model | {"targets": ["litert", "onnx", "coreai"]})

    def check(**keys):
        outcome = check_locally(
            load_release(project.release(config, **keys)),
            project.lock,
            lambda loaded, out: packhouse.build(loaded, out, pipeline.Context(warm_children)),
        )
        outcome.save(project.lock)
        return blockers(outcome.verdict)

    builds = [
        {"build": name, "format": name, "platform": "android", "from_release": True, "runtime_version": "9.0"}
        for name in ("tflite", "onnx")
    ]
    apple = {"build": "apple", "format": "coreai", "min_os": "ios27"}
    assert check(candidate=[*builds, apple]) == []
    packages = json.loads(project.lock.read_text())["models"][0]["packages"]
    assert [each["platforms"] for each in packages] == [["android"], ["android"], ["ios"]]

    files = fetched(project)
    assert b"BuiltinOperator_MUL" in files["android/operators/litert/op_resolver.cc"][0]
    assert (
        b'Mul{"inputs": {"0": ["int32_t"]}}' in files["android/operators/onnx/required_operators.config"][0]
    )
    assert "ios/Sources/NotesModels/Models/counter/Counter.aimodel/main.mlirb" in files
    module, stand_ins = tmp_path / "out/android", (ANDROID / "runtimes.java.txt").read_text()
    for package, name, body in re.findall(r"== (\S+)\.(\w+)\n(.*?)(?=\n== |\Z)", stand_ins, re.DOTALL):
        (module / package).mkdir(exist_ok=True)
        (module / package / f"{name}.java").write_text(f"package {package};\n{body}")
    assert "OK (2 tests)" in run_unit_tests(module, ANDROID / "EnginesTest.kt")()

    for name, path in {
        "litert": "LiteRTModels",
        "onnx": "OnnxModels",
        "coreai": "Sources/NotesModels/CoreAIModels",
    }.items():
        build = apple if name == "coreai" else builds[0] | {"format": name, "platform": "ios"}
        project.lock.unlink()
        assert check(candidate=[build]) == []
        engine = parsed_swift(project)[f"ios/{path}.swift"]
        assert '"scale": [:]' in engine and re.search(r'total": TensorBytes\("int32", \[1\]\)', engine)
