"""The Swift and Kotlin that call the models. The Kotlin is compiled, and its own unit tests are run."""

import os
import re
import subprocess
from pathlib import Path
from string import Template

import pytest
import tree_sitter_swift
from tree_sitter import Language, Parser

from packhouse.release.layout import lay_out
from packhouse.release.lockfile import read_lock
from packhouse.release.verify import verify_files
from packhouse_shared.errors import RefusedError
from tests.release.tasked import every_task, picture_model, port
from tests.release.test_fetch import cached, fetched
from tests.support.servers import find

pytestmark = pytest.mark.slow

ANDROID = Path(__file__).with_name("android")
RUNTIMES = {
    "org.pytorch.executorch": {"float": "FLOAT", "double": "DOUBLE", "value": "EValue", "loader": "Module"},
    "org.pytorch": {"float": "FLOAT32", "double": "FLOAT64", "value": "IValue", "loader": "LiteModuleLoader"},
}


def plain_models(project):
    ids, level = ("int64", [1, {"min": 1, "max": 8}]), ("uint8", [])
    method = {
        "inputs": [port("token_ids", *ids), port("class", *level)],
        "outputs": [port("level", *level), port("0", *ids)],
    }
    return [
        project.model("plain", method=method),
        project.model("old", targets=["lite"], method=method),
        project.model("masked", method={"inputs": [port("mask", "bool", [4])]}),
    ]


def run_unit_tests(module, *more):
    """Compiles an Android module against stand-ins for Android and the runtimes. Gives JUnit's report."""
    needed = {name: find(name) for name in ("kotlinc", "junit4.jar", "json-android.jar")}
    assert all(needed.values()), "run `python -m tests.support.servers install`"
    for package, words in RUNTIMES.items():
        text = Template((ANDROID / "runtime.java.txt").read_text()).substitute(words)
        for name, body in re.findall(r"== (\S+)\n(.*?)(?=\n== |\Z)", text, re.DOTALL):
            inside, _, stem = f"{package}.{name}".rpartition(".")
            (module / inside).mkdir(exist_ok=True)
            (module / inside / f"{stem}.java").write_text(f"package {inside};\n{body}")
    tools = Path(needed["kotlinc"]).parent
    # conda-forge's kotlinc finds itself by CONDA_PREFIX.
    env = os.environ | {"CONDA_PREFIX": str(tools.parent), "PATH": f"{tools}{os.pathsep}{os.environ['PATH']}"}
    env |= {"JAVA_TOOL_OPTIONS": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"}
    libraries = [needed["junit4.jar"], needed["json-android.jar"], "classes"]

    def run(*command):
        done = subprocess.run(command, cwd=module, env=env, capture_output=True, text=True)
        assert done.returncode == 0, re.sub(r"\n\tat (org|java|jdk).*", "", done.stdout + done.stderr)[:8000]
        return done.stdout

    run("javac", "--release", "11", "-d", "classes", *module.rglob("*.java"), *ANDROID.glob("*.java"))
    run(
        "kotlinc",
        "-cp",
        os.pathsep.join(libraries),
        "-include-runtime",
        "-d",
        "app.jar",
        *module.rglob("*.kt"),
        *more,
    )
    tests = [f"{each.parent.parent.name}.{each.parent.name}.{each.stem}" for each in module.rglob("*Test.kt")]
    junit = ("java", "-cp", os.pathsep.join([*libraries, "app.jar"]), "org.junit.runner.JUnitCore")
    return lambda: run(*junit, *tests, *(each.stem for each in more))


def test_the_kotlin_gives_the_recorded_answers(project):
    project.check(*every_task(project, ["executorch"]), *plain_models(project), platforms="android")
    files = fetched(project)
    masked = files["android/src/main/java/packhouse/notes_models/MaskedModel.kt"][0]
    assert b"no forward(): the runtime's API here has no bool tensor" in masked
    junit = run_unit_tests(project.folder / "out/android", ANDROID / "AppTest.kt")
    assert "OK (20 tests)" in junit()

    assets = project.folder / "out/android/src/main/assets/packhouse"
    (assets / "cased/assets/tokenizer.json").write_bytes(
        (assets / "uncased/assets/tokenizer.json").read_bytes()
    )
    (assets / "bicubic/assets/task.json").write_bytes((assets / "bilinear/assets/task.json").read_bytes())
    with pytest.raises(AssertionError, match="There were 2 failures"):
        junit()


def faults(node):
    if node.is_error or node.is_missing:
        yield f"line {node.start_point.row + 1}: {node.text[:80]}"
    for child in node.children:
        yield from faults(child)


def parsed_swift(project):
    parser, tree = Parser(Language(tree_sitter_swift.language())), lay_out(read_lock(project.lock)[0], cached)
    sources = {path: text for path, text in tree.items() if path.endswith(".swift")}
    assert not [
        (path, each)
        for path, text in sources.items()
        for each in faults(parser.parse(text.encode()).root_node)
    ]
    return sources


@pytest.mark.parametrize("target", ["coreml", "executorch"])
def test_the_swift_parses(project, target):
    project.check(*every_task(project, [target]), *plain_models(project), platforms="ios")
    sources = parsed_swift(project)
    assert sum("/Tests/" in path for path in sources) == 13 and ".testTarget(" in sources["ios/Package.swift"]
    for name, call in {
        "Bilinear": "classify(_ image: CGImage) throws -> [Classification]",
        "Box": "detect(_ image: ModelPicture) throws -> [Detection]",
        "Cased": "entities(_ text: String) throws -> [NamedEntity]",
        "OwnTokenizer": "embed(_ text: String) throws -> [Float]",
        "Masked": "mask: ModelTensor<Bool>",
        "Whisper": "transcribe(_ samples: [Float]) throws -> String",
        "Translator": "tokenizer: TextCodec",
    }.items():
        assert call in sources[f"ios/Sources/NotesModels/{name}Model.swift"]
    runner = {"coreml": "LanguageModelWithStatefulKVCache(", "executorch": "TextRunner("}[target]
    assert runner in sources["ios/ChatModel.swift"]


def test_core_ml_keeps_off_a_processor_that_a_device_rule_ruled_out(project):
    project.check(project.model(targets=["coreml"], verification={"ruled_out": ["neural_engine"]}))
    source = lay_out(read_lock(project.lock)[0], cached)["ios/Sources/NotesModels/BundledModel.swift"]
    assert "allowsGPU: true" in source and "allowsNeuralEngine: false" in source


def test_code_is_never_made_from_settings_that_the_lock_does_not_pin(project):
    project.check(picture_model(project, "photo", "image-classification", ["coreml"], shortest_side=15))
    before, lock, out = fetched(project), read_lock(project.lock)[0], project.folder / "out"
    verify_files(lock, out)
    (settings,) = out.rglob("task.json")
    settings.write_text(settings.read_text().replace('"shortest_side":15', '"shortest_side":16'))
    with pytest.raises(RefusedError, match=r"changed: .*task\.json"):
        verify_files(lock, out)
    assert {path: file[0] for path, file in fetched(project).items()} == {
        path: file[0] for path, file in before.items()
    }
