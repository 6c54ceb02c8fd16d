"""From a lock to a folder that an app can be built with."""

import re
import shutil
import subprocess

import pytest

from packhouse.release.fetch import fetch
from packhouse.release.layout import lay_out, swift
from packhouse.release.lockfile import read_lock
from packhouse.release.objects import Objects
from packhouse.release.verify import verify_files
from packhouse_shared.errors import InputError, MachineError, RefusedError
from packhouse_shared.hashing import hash_path
from tests.release.stand_in import blockers, snapshot
from tests.support.cli import packhouse

BOTH = ("coreml", "executorch")


def from_cache(file, partial):
    shutil.copyfile(Objects().path(file.sha256), partial)


def cached(path, file):
    return Objects().path(file.sha256).read_bytes()


def fetched(project, source=from_cache):
    fetch(read_lock(project.lock)[0], project.folder / "out", source)
    return snapshot(project.folder / "out")


def test_only_what_is_wrong_is_written(project):
    out, kept = project.folder / "out", project.model("kept", targets=BOTH)
    project.check(kept, project.model("dropped", targets=BOTH), project.model(targets=BOTH))
    first, lock = fetched(project), read_lock(project.lock)[0]
    package = out / "ios/Sources/NotesModels/Models/kept/Model.mlpackage"
    assert hash_path(package) == lock.model("kept").packages[0].sha256
    assert b"aten::relu.out" in first["android/operators/executorch/selected_operators.yaml"][0]
    assert fetched(project) == first

    (package / "stray.bin").write_text("x")
    (out / "android/build").mkdir()
    (out / "android/build/theirs.aar").write_text("x")
    (out / "ios/Package.swift").write_text("edited")
    with pytest.raises(RefusedError, match=r"changed: ios/Package.swift\nnot in the lock: .*stray.bin$"):
        verify_files(lock, out)

    project.check(kept, project.model(version=2, targets=BOTH))
    before = snapshot(out)
    with pytest.raises(InputError, match=r"stray\.bin is in the way"):
        fetched(project)
    assert snapshot(out) == before
    (package / "stray.bin").unlink()
    second = fetched(project)
    assert "android/build/theirs.aar" in second
    assert not [path for path in out.rglob("*") if "dropped" in path.name]
    untouched = {path for path in second if second[path] == first.get(path)}
    assert {path for path in second if "/kept/" in path or "selected_operators" in path} <= untouched
    assert not [path for path in untouched if "/sentiment/" in path]
    packhouse("release", "verify", project.lock, "--unsigned", "--out", out)


@pytest.mark.parametrize("fault", [RefusedError, MachineError])
def test_a_tampered_or_broken_download_leaves_the_earlier_files_whole(project, fault):
    project.check(project.model(targets=BOTH))
    before = fetched(project)
    project.check(project.model(version=2, targets=BOTH))
    asked = []

    def second_goes_wrong(file, partial):
        asked.append(partial.exists())
        from_cache(file, partial)
        if len(asked) == 2:
            partial.write_bytes(partial.read_bytes()[:-1] + b"!")
            if fault is MachineError:
                raise fault("cut off")

    with pytest.raises(fault):
        fetched(project, second_goes_wrong)
    assert snapshot(project.folder / "out") == before
    assert fetched(project, second_goes_wrong) != before
    assert asked[2], "what had arrived is still there"
    verify_files(read_lock(project.lock)[0], project.folder / "out")


@pytest.mark.parametrize("path", ["android/build.gradle.kts", "android/src/Main.kt"])
def test_an_apps_own_folder_is_never_taken_over(project, path):
    project.check(project.model(), platforms="ios")
    (project.folder / "out" / path).parent.mkdir(parents=True)
    (project.folder / "out" / path).write_text("the app's own")
    before = fetched(project)
    assert path in before and fetched(project) == before
    project.check(project.model())
    with pytest.raises(InputError, match="choose another --out"):
        fetched(project)
    assert snapshot(project.folder / "out") == before


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("coreml/Model.mlpackage/Data", "coreml/Model.mlpackage/../../..", "not a plain relative path"),
        ("weights.bin", "other.bin", "don't have the package's hash"),
        ('"name": "sentiment"', '"name": "\\"; System.exit(1); //"', "can't name a file"),
        ('"app"', '\n<<<<<<< HEAD\n"app"', "merge conflict"),
        ("{", "", "not a packhouse lock"),
    ],
)
def test_a_damaged_lock_is_refused(project, old, new, words):
    project.check(project.model(targets=["coreml"]))
    project.lock.write_text(project.lock.read_text().replace(old, new))
    with pytest.raises(InputError, match=words):
        read_lock(project.lock)


def test_a_second_app_takes_neither_the_lock_nor_the_folder_of_the_first(project):
    project.check(project.model())
    before, lock = fetched(project), project.lock.read_text()
    other = project.release(project.model("other"), app="camera")
    assert "another app, 'notes'" in packhouse("release", "check", other, expect=2).stderr
    with pytest.raises(InputError, match="another app, 'notes'"):
        project.check(project.model("other"), app="camera")
    assert project.lock.read_text() == lock
    project.lock = project.folder / "camera.lock"
    project.check(project.model("other"), app="camera")
    with pytest.raises(InputError, match="another app, 'notes'"):
        fetched(project)
    assert snapshot(project.folder / "out") == before

    (project.folder / "Podfile.lock").write_text("PODS:")
    refused = packhouse("release", "check", other, "--lock", project.folder / "Podfile.lock", expect=2)
    assert "not a packhouse lock" in refused.stderr


def constants(lock):
    tree = lay_out(lock, cached)
    swift = tree["ios/Sources/NotesModels/BundledModel.swift"]
    java = tree["android/src/main/java/packhouse/notes_models/BundledModel.java"]
    return set(
        re.findall(r'let (\w+) = BundledModel\(\s*name: (".*")', swift)
        + re.findall(r'(\w+)\(("[^"]*"), "', java)
    )


def test_a_generated_name_depends_on_its_model_alone(project):
    names = ["文字", "情感", "model", "文字 v2", "情感 v2", "v2", "all-MiniLM-L6-v2"]
    project.check(*map(project.model, names))
    lock = read_lock(project.lock)[0]
    alone = [constants(lock.model_copy(update={"models": [model]})) for model in lock.models]
    assert constants(lock) == set().union(*alone)
    assert len(dict(constants(lock))) == 2 * len(names)
    assert {"allMiniLmL6V2Model", "ALL_MINI_LM_L6_V2"} <= dict(constants(lock)).keys()


def test_models_that_would_share_a_name_block_and_get_none_of_it(project):
    verdict = project.check(project.model("a-b"), project.model("a.b"), platforms="ios")
    assert blockers(verdict) == [("failed", "name: a-b on ios")]
    project.check(project.model("a-b"), project.model("c"))
    lock = read_lock(project.lock)[0]
    lock.models[1].name = "a.b"
    assert len(dict(constants(lock)).keys() - {"aBModel", "A_B"}) == 4


@pytest.mark.parametrize(
    ("target", "ios", "macos", "android"),
    [("executorch", 17, 14, 23), ("lite", 15, 12, 21), ({"format": "coreml", "min_os": "ios26"}, 26, 26, 21)],
)
def test_the_generated_modules_declare_the_systems_that_their_models_need(
    project, target, ios, macos, android
):
    project.check(project.model(targets=[target, {"format": "lite", "name": "other"}]))
    tree = lay_out(read_lock(project.lock)[0], cached)
    assert f'[.iOS("{ios}.0"), .macOS("{macos}.0")]' in tree["ios/Package.swift"]
    assert f"minSdk = {android}\n" in tree["android/build.gradle.kts"]


NAMES = ["class", "all", "3d", "_x", "a-b", "c.d", "EF", "感情", "é+1 x"]
HOSTILE = '"); System.exit(1); \\(x) $y ${z} \\u0022 🙂.pte'


@pytest.fixture
def hostile(project):
    """Names hold no quotes, but a lock's file names can."""
    project.check(*(project.model(name) for name in NAMES), app="1 int.été")
    lock = read_lock(project.lock)[0]
    package = lock.models[0].packages[0]
    package.files = {f"executorch/{HOSTILE}": package.files[package.path]}
    (package.path,) = package.files
    return lock, lay_out(lock, cached)


def test_names_stay_text_in_swift_and_gradle(hostile):
    lock, tree = hostile
    source = tree["ios/Sources/App1IntEteModels/BundledModel.swift"]
    identifiers = re.findall(r"static let (\S+) = BundledModel\(", source)
    assert len(set(identifiers)) == len(NAMES) and all(
        re.fullmatch("[a-z][A-Za-z0-9]*", each) for each in identifiers
    )
    literals = re.findall(
        r'^ +(?:name|file): "((?:[\w .+-]|\\u\{[0-9a-f]+\})*)",?$', source, re.MULTILINE | re.ASCII
    )
    values = [re.sub(r"\\u\{(\w+)\}", lambda code: chr(int(code[1], 16)), each) for each in literals]
    assert values == [text for model in lock.models for text in (model.name, model.packages[0].file_name)]
    assert swift.literal('"\\(\n') == r'"\u{22}\u{5c}\u{28}\u{a}"'
    strings = re.findall('"(.*)"', tree["android/build.gradle.kts"])
    assert [each for each in strings if "ete" in each] == ["packhouse.app1intete_models"]


CONTEXT = """
package android.content;
import java.io.*;
public class Context {
    public File getNoBackupFilesDir() { return new File("device"); }
    public Context getAssets() { return this; }
    public InputStream open(String path) throws IOException {
        return new FileInputStream("android/src/main/assets/" + path);
    }
}
"""
MAIN = """
import packhouse.app1intete_models.BundledModel;
public class Main {
    public static void main(String[] arguments) throws Exception {
        for (BundledModel each : BundledModel.values()) {
            Object file = each.file(new android.content.Context());
            System.out.println(each.modelName + "\\t" + each.fileName + "\\t" + file);
        }
    }
}
"""


@pytest.mark.skipif(not shutil.which("javac"), reason="needs a JDK")
def test_the_android_source_compiles_and_hands_out_the_pinned_bytes(project, hostile, monkeypatch):
    (lock, _), out = hostile, project.folder
    fetch(lock, out, from_cache)
    (out / "Context.java").write_text(CONTEXT)
    (out / "Main.java").write_text(MAIN)
    monkeypatch.setenv("LC_ALL", "C.UTF-8")
    subprocess.run(
        ["javac", "-J-XX:TieredStopAtLevel=1", "-d", "classes", *out.rglob("*.java")], cwd=out, check=True
    )
    shown = subprocess.check_output(["java", "-cp", "classes", "Main"], cwd=out, encoding="utf-8")
    rows = [line.split("\t") for line in shown.splitlines()]
    packages = [(model.name, model.packages[0]) for model in lock.models]
    assert [(name, file, hash_path(out / path)) for name, file, path in rows] == [
        (name, package.file_name, package.sha256) for name, package in packages
    ]
