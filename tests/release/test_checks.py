"""Each check, from a release file to its verdict, with no server."""

import re

import pytest

from packhouse.operators.check import AppBuild
from packhouse.release import reports
from packhouse.release.file import load_release
from packhouse.release.loading import first_usable
from packhouse.release.lockfile import read_lock
from packhouse_shared.errors import InputError
from packhouse_shared.operators.lists import OperatorList
from tests.release.stand_in import TENSOR, blockers

RELU, CUMSUM = "aten::relu.out", "aten::cumsum.out"
FUTURE = {"reason": "agreed with the app's owners", "expires": "2999-01-01"}


def carried(project):
    lock = read_lock(project.lock)[0]
    return {name: [package.target for _, package in lock.on(name)] for name in lock.platforms}


def test_what_a_build_leaves_out_is_unchecked_and_not_required(project):
    verdict = project.check(project.model(), shipped=[project.app_build("4.2", RELU)])
    assert verdict.passed
    (note,) = [finding.message for finding in verdict.findings if finding.outcome == "unchecked"]
    assert "runtime_version" in note and "XnnpackBackend" in note


@pytest.mark.parametrize("role", ["shipped", "candidate"])
@pytest.mark.parametrize(
    ("facts", "words"),
    [
        ({}, f"missing operator {CUMSUM}"),
        ({"backends": ["vulkan"]}, "missing backend XnnpackBackend"),
        ({"runtime_version": "1.3"}, "older than the exporter"),
        ({"format": "lite"}, "missing format executorch"),
    ],
)
def test_a_build_that_cannot_load_a_model_blocks(project, role, facts, words):
    build = project.app_build("4.2", RELU, *([CUMSUM] if facts else []), **facts)
    verdict = project.check(project.model(operators=[RELU, CUMSUM]), **{role: build})
    assert blockers(verdict) == [("failed", f"{role}: sentiment (executorch) on 4.2")]
    assert words in verdict.blockers[0].message
    assert not project.lock.exists()


@pytest.mark.parametrize("role", ["shipped", "candidate"])
def test_a_build_whose_operators_are_not_known_loads_nothing(project, role):
    build = {"build": "4.2", "format": "executorch", "runtime_version": "1.4", "backends": "xnnpack"}
    verdict = project.check(project.model(operators=[]), **{role: build})
    assert blockers(verdict) == [("unmeasured", f"{role}: sentiment (executorch) on 4.2")]
    assert project.check(project.model(operators=[CUMSUM]), **{role: build | {"operators": "all"}}).passed


def test_a_core_ml_build_is_known_by_its_system(project):
    model, build = project.model(targets=["coreml"]), {"build": "4.2", "format": "coreml"}
    assert blockers(project.check(model, shipped=build)) == [
        ("unmeasured", "shipped: sentiment (coreml) on 4.2")
    ]
    assert project.check(model, shipped=build | {"min_os": "ios17"}).passed
    assert project.check(model, candidate=build).passed


@pytest.mark.parametrize(
    ("platform", "low", "enough"), [("ios", "ios16", "17.0"), ("android", "android22", "API 23")]
)
def test_a_pte_needs_the_systems_that_its_runtime_does(project, platform, low, enough):
    model, blocked = project.model(), [("failed", f"min_os: sentiment (executorch) on {platform}")]
    assert blockers(project.check(model, platforms={platform: {"min_os": low}})) == blocked
    candidate = {"build": "4.3", "format": "executorch", "min_os": low, "from_release": True}
    assert blockers(project.check(model, candidate=candidate)) == blocked
    assert project.check(model, platforms={platform: {"min_os": enough}}).passed
    assert project.check(
        project.model(targets=["executorch", "lite"]), platforms={platform: {"min_os": low}}
    ).passed
    assert carried(project) == {platform: ["lite"]}


def test_the_reports_show_a_builds_warnings_and_compression_judged_on_noise(project):
    int8 = [{"format": "executorch", "compression": "int8"}]
    verdict = project.check(
        project.model(
            "noise", targets=int8, warnings=["a head was dropped"], package_warnings=["it is slow"]
        ),
        project.model("photos", targets=int8, verification={"inputs": "real"}),
        project.model("plain"),
    )
    assert [(each.compression, each.inputs) for each in verdict.packages] == [
        ("int8", "generated"),
        ("int8", "real"),
        ("none", "generated"),
    ]
    assert len(verdict.warnings) == 3
    for render in (reports.terminal, reports.markdown, reports.junit):
        for words in (
            "noise: a head was dropped",
            "it is slow",
            "noise (executorch): its int8 compression was judged on generated",
        ):
            assert words in render(verdict)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("targets: coreml\ngates:\n  min_psnr_db:", ":5: gates.min_psnr_db: this is empty"),
        ("targets: coreml\ngates: {outputs: {y: {max_error: }}}", "max_error: this is empty"),
        ("targets: [{format: coreml, Gates: {max_size: }}]", "targets[0].Gates.max_size: this is empty"),
        ("targets: coreml\ngates: {max_accuracy_drop: 1}", "write 1% for points"),
        ("targets: coreml\ngates: {max_accuracy_drop: 2.5}", "write 2.5% for points"),
    ],
)
def test_a_models_own_gate_is_neither_empty_nor_ambiguous(project, text, words):
    (project.folder / "m.yaml").write_text(f"name: m\nsource: {{huggingface: a/b}}\n{text}\n")
    with pytest.raises(InputError, match=re.escape(words)):
        load_release(project.release("m.yaml"))


def test_with_no_registry_a_candidate_does_not_excuse_a_shipped_build(project):
    shipped, candidate = project.app_build("4.2", RELU), project.app_build("4.3", RELU, CUMSUM)
    assert project.check(project.model(), shipped=shipped).passed
    pinned = project.lock.read_bytes()
    verdict = project.check(
        project.model(version=2, operators=[CUMSUM]), shipped=shipped, candidate=candidate
    )
    assert blockers(verdict) == [("failed", "shipped: sentiment (executorch) on 4.2")]
    assert project.lock.read_bytes() == pinned


def test_a_candidate_may_link_what_the_release_writes(project):
    candidate = {"build": "4.3", "format": "executorch", "runtime_version": "1.4", "from_release": True}
    verdict = project.check(project.model(operators=[CUMSUM]), candidate=candidate)
    assert {finding.outcome for finding in verdict.findings} == {"passed"}


def test_each_platform_carries_the_package_that_its_build_loads(project):
    apple = {"format": "executorch", "backend": "coreml", "name": "apple"}
    model = project.model(targets=[apple, {"format": "executorch", "name": "cpu"}, "coreml", "lite"])
    assert project.check(model).passed
    assert carried(project) == {"ios": ["coreml"], "android": ["cpu"]}
    builds = [
        {"build": "i", "format": "executorch", "platform": "ios", "backends": "coreml", "operators": "all"},
        {"build": "a", "format": "lite", "min_os": "android26", "operators": "all"},
    ]
    assert project.check(model, candidate=builds).passed
    assert carried(project) == {"ios": ["apple"], "android": ["lite"]}
    assert project.check(model, platforms={"android": {"format": "lite"}}).passed
    assert carried(project) == {"android": ["lite"]}


def test_platforms_and_their_lowest_system(project):
    model = project.model(targets=["coreml"])
    assert project.check(model, platforms={"ios": {"min_os": "17.2"}}).passed
    verdict = project.check(model, platforms={"ios": {"min_os": "iOS 16"}, "android": None})
    assert blockers(verdict) == [
        ("failed", "platform: sentiment on android"),
        ("failed", "min_os: sentiment (coreml) on ios"),
    ]


@pytest.mark.parametrize(
    ("verification", "checks", "expected"),
    [
        ({}, {"min_psnr_db": "50 dB", "max_size": "1 kB", "max_total_size": 1000}, []),
        ({}, {"min_psnr_db": 50.1}, [("failed", "accuracy")]),
        ({"psnr_db": None}, {"min_psnr_db": 1}, [("unmeasured", "accuracy")]),
        ({"psnr_db": None}, {}, []),
        ({}, {"min_top1_agreement": 0.9}, [("unmeasured", "accuracy")]),
        ({"top1_agreement": 0.8}, {"min_top1_agreement": 0.9}, [("failed", "accuracy")]),
        ({}, {"real_inputs": True}, [("failed", "accuracy")]),
        ({"calibration_samples": 4}, {}, [("failed", "calibration")]),
        ({"calibration_samples": 4, "inputs": "real"}, {"real_inputs": True}, []),
        ({}, {"max_size": 999}, [("failed", "size")]),
        ({}, {"max_total_size": 999}, [("failed", "total_size")]),
        ({}, {"max_growth": "5%"}, [("unmeasured", "growth")]),
        ({}, {"on_device": True}, [("unmeasured", "device")]),
        ({}, {"runners": {"name": "mac", "max_latency": "1s"}}, [("unmeasured", "latency")]),
        (
            {},
            {"runners": {"name": "mac", "format": "lite", "max_memory": "1 GB"}},
            [("unmeasured", "memory")],
        ),
    ],
)
def test_limits(project, verification, checks, expected):
    verdict = project.check(project.model(verification=verification), platforms="android", checks=checks)
    assert [(finding.outcome, finding.check) for finding in verdict.blockers] == expected
    assert verdict.passed == (not expected)
    assert not verdict.passed or read_lock(project.lock)[0].models[0].label == "sentiment 1"


def test_a_models_own_limits_replace_the_releases(project):
    large = {"config": project.model("large", size=5000), "checks": {"max_size": "6 kB"}}
    verdict = project.check(
        large, project.model("small", size=3000), checks={"max_size": "2 kB", "min_psnr_db": 40}
    )
    assert blockers(verdict) == [("failed", "size: small (executorch)")]
    assert sum(finding.check == "accuracy" for finding in verdict.findings) == 2


def test_growth_over_the_last_release(project):
    project.check(project.model(), platforms="android")
    project.lock.rename(project.folder / "last.lock")

    def grown(checks, targets=("executorch",)):
        models = project.model(version=2, size=1100, targets=targets), project.model("new", size=500)
        verdict = project.check(*models, platforms="android", last_release="last.lock", checks=checks)
        return [(finding.check, finding.value) for finding in verdict.blockers]

    assert grown({"max_growth": "10%", "max_total_growth": "600 B"}) == []
    assert grown({"max_growth": "9.9 %", "max_total_growth": "59%"}) == [
        ("growth", 100),
        ("total_growth", 600),
    ]
    assert grown({"max_growth": "0%"}, [{"format": "executorch", "name": "renamed"}]) == [("growth", 100)]


@pytest.mark.parametrize(
    ("method", "words"),
    [
        ({"inputs": [TENSOR | {"shape": [{"min": 1, "max": 4}, [8, 16]]}]}, None),
        ({"inputs": [TENSOR | {"shape": [1, 16]}]}, "input x was float32[1, 8] and is now float32[1, 16]"),
        ({"inputs": [TENSOR | {"shape": [1, 8, 1]}]}, "is now float32[1, 8, 1]"),
        ({"outputs": [TENSOR | {"dtype": "float16"}]}, "output x was float32[1, 8] and is now float16[1, 8]"),
        ({"outputs": [TENSOR | {"name": "y"}]}, "outputs were (x) and are now (y)"),
        ({"inputs": [TENSOR, TENSOR | {"name": "mask"}]}, "inputs were (x) and are now (x, mask)"),
        ({"inputs": [TENSOR | {"feature": TENSOR}]}, "was unused in the package"),
        ({"name": "encode"}, "the method forward is gone"),
    ],
)
def test_a_changed_interface_blocks(project, method, words):
    project.check(project.model())
    verdict = project.check(project.model(version=2, method=method))
    assert [finding.check for finding in verdict.blockers] == (["interface"] if words else [])
    assert words is None or words in verdict.blockers[0].message
    assert read_lock(project.lock)[0].models[0].version == ("1" if words else "2")


def test_an_app_is_not_given_a_version_that_its_code_cannot_call(project):
    versions = []
    for version, method in ((3, {"name": "encode"}), (2, {}), (1, {})):
        project.check(project.model(version=version, method=method))
        versions += read_lock(project.lock)[0].models
        project.lock.unlink()
    build = AppBuild("4.2", "executorch", operators=OperatorList(include_all_operators=True))
    assert first_usable(versions, build, built_against=versions[-1])[0].version == "2"
    assert first_usable(versions, build, built_against=None)[0].version == "3"


def test_a_waiver_covers_only_what_it_names_and_only_until_it_expires(project):
    models, checks = (project.model("a"), project.model("b")), {"max_size": 10}
    for_a, expired = (
        {"check": "size", "model": "a"} | FUTURE,
        {"check": "size"} | FUTURE | {"expires": "2020-01-01"},
    )
    verdict = project.check(*models, checks=checks, waivers=[expired, for_a, {"check": "latency"} | FUTURE])
    assert blockers(verdict) == [("failed", "size: b (executorch)")]
    assert "expired on 2020-01-01" in verdict.blockers[0].message
    assert [warning.split()[1] for warning in verdict.warnings] == ["latency"]
    assert project.check(*models, checks=checks, waivers=[{"check": "size"} | FUTURE]).passed


def test_a_model_that_was_not_built_blocks_and_leaves_totals_unmeasured(project):
    models = project.model("a"), project.model("b", refusal="no such operator")
    verdict = project.check(*models, platforms="ios", checks={"max_total_size": "1 GB"})
    assert blockers(verdict) == [("failed", "build: b"), ("unmeasured", "total_size: on ios")]
    assert "no such operator" in verdict.blockers[0].message


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("shiped: []", ":4: shiped: unknown key; did you mean 'shipped'"),
        ("waivers: [{check: size, expires: 2999-01-01}]", "waivers[0].reason: this key is required"),
        ("waivers: [{check: size, reason: ' ', expires: 2999-01-01}]", "reason: this is empty"),
        ("waivers: [{check: size, reason: r}]", "waivers[0].expires: this key is required"),
        ("waivers: [{check: size, reason: r, expires: 01/02/2999}]", "year-month-day"),
        ("waivers: [{check: candidate, reason: r, expires: 2999-01-01}]", "unknown value 'candidate'"),
        (
            "waivers: [{check: size, model: sentimnt, reason: r, expires: 2999-01-01}]",
            "did you mean 'sentiment'",
        ),
        ("checks: {max_growth: 0.1}", "needs a unit"),
        ("checks: {max_growth: lots}", "not a size"),
        ("checks: {runners: {name: mac, max_latency: 20}}", "needs a unit"),
        ("checks: {runners: {name: mac}}", "at least one of"),
        ("checks:\n  max_total_size:", ":5: checks.max_total_size: this is empty"),
        ("checks: {max_size: ~}", "checks.max_size: this is empty"),
        ("checks: {Min PSNR dB: }", "this is empty"),
        ("checks: {runners: {name: mac, max_latency: 1s, max_memory: }}", "max_memory: this is empty"),
        ("  - {name: a, version: 1, checks: {real_inputs: }}", "real_inputs: this is empty"),
        ("waivers: [{check: size, model: , reason: r, expires: 2999-01-01}]", "model: this is empty"),
        ("platforms: {ios: {min_os: ''}}", "min_os: this is empty"),
        ("shipped: {build: 1, format: lite, operators: all, backends: }", "backends: this is empty"),
        ("shipped:", "shipped: this is empty"),
        ("channel:", "channel: this is empty"),
        ("last_release: ' '", "last_release: this is empty"),
        ("platforms: [web]", "expected one of: ios, android"),
        ("platforms: {ios: {min_os: android26}}", "not a release of ios"),
        ("shipped: {build: 1, format: lite, operators: gone.yaml}", ":4: shipped[0].operators:"),
        ("shipped: {build: 1, format: lite, from_release: true}", "made before this release"),
        ("  - m.yaml", ":4: models[1]: the model 'sentiment' is listed twice"),
        ("  - {name: a}", "one of `version` and `channel`"),
        ("  - {config: m.yaml, version: 2}", "models[1].version: applies only"),
        ("  - gone.yaml", "models[1].config:"),
    ],
)
def test_mistakes_are_named_with_their_place(project, text, words):
    (project.folder / project.model()).rename(project.folder / "m.yaml")
    file = project.folder / "release.yaml"
    file.write_text(f"app: notes\nmodels:\n  - m.yaml\n{text}\n")
    with pytest.raises(InputError) as caught:
        load_release(file)
    assert words in str(caught.value)


def test_a_file_as_windows_saves_it(project):
    text = f"App: notes\r\nModels: .\\{project.model()}\r\n"
    text += "Platforms: iOS, Android\r\nShipped: {build: 4.10, format: ExecuTorch}\r\n"
    (project.folder / "release.yaml").write_text(text, encoding="utf-16", newline="")
    release = load_release(project.folder / "release.yaml")
    assert (release.names, list(release.policy.platforms)) == (["sentiment"], ["ios", "android"])
    assert release.policy.shipped[0].build == "4.10"
