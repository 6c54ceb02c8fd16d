"""report.html of a real build, and the charts behind it."""

import itertools
import random

import pytest
import torch
from playwright.sync_api import expect

from packhouse.web.charts import Axis, Dot, Series, plot
from packhouse.web.report import write_report
from packhouse_shared.manifest import Manifest

MODEL = """
    def build():
        model = nn.Sequential(nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 32))
        model.load_state_dict(torch.load(__file__.replace("model.py", "weights.pt")))
        return model, (torch.randn(2, 64),)
"""


@pytest.mark.slow
def test_the_report_of_a_real_build_stands_alone(build, tab):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(64, 256), torch.nn.ReLU(), torch.nn.Linear(256, 32))
    torch.save(model.state_dict(), build.folder / "weights.pt")
    targets = [{"format": "coreml", "compression": "auto"}, {"format": "executorch", "compression": "int8"}]
    targets = [target | {"name": target["format"]} for target in targets]
    targets += [{"format": "coreml", "name": "half"}, {"format": "executorch", "name": "exact"}]
    made = build(MODEL, targets=targets, samples="generated", gates={"min_psnr_db": 30}).passed()

    weight = model[0].weight.detach()
    step = weight.abs().amax(1, keepdim=True) / 127
    error = ((weight / step).round() * step - weight).norm() / weight.norm()
    largest = made.package("executorch").details["weights"][0]
    assert largest["size_bytes"] == weight.numel() + 256 * 4
    assert largest["error"] == pytest.approx(float(error), rel=0.05)
    assert sum(made.package("coreml").details["error_shares"].values()) == pytest.approx(1, abs=0.01)
    assert made.package("coreml").contents.operators["linear"] == 2

    loaded = []
    tab.on("request", lambda request: loaded.append(request.url))
    tab.goto((made.out / "report.html").as_uri())
    assert loaded == [tab.url]
    expect(tab.locator("#verdict h2")).to_have_text("Passed")
    expect(tab.locator("#verdict")).to_have_css("border-radius", "10px")
    for number, package in enumerate(made.manifest.packages):
        expect(tab.locator("tbody tr").nth(number)).to_contain_text(f"{package.verification.psnr_db:.1f} dB")
        errors = {
            "half": ("Error by layer", "that fp16 adds in each layer"),
            "exact": ("Error by output", "the gate allows 3.16%", "there is no error by layer"),
        }.get(package.target, ("Error by layer",))
        for text in ("Where the bytes go", *errors, "import ", "[2, 64]"):
            expect(tab.locator(f"#package-{number + 1}")).to_contain_text(text)
    expect(tab.locator("circle")).to_have_count(len(made.package("coreml").details["candidates"]))


def test_a_report_follows_its_manifest_and_spares_a_file_of_the_users(tmp_path, capsys):
    def written(version):
        manifest = Manifest(name="m", version=version, passed=False, packages=[], failures=[])
        (tmp_path / "manifest.json").write_text(manifest.to_text())
        write_report(tmp_path, tmp_path)
        return (tmp_path / "report.html").read_text()

    assert "<title>m 1 " in written("1")
    whole = written("2")
    assert "<title>m 2 " in whole
    (tmp_path / "report.html").write_text(whole[:500])
    assert written("2") == whole
    (tmp_path / "report.html").write_text("mine")
    assert written("3") == "mine"
    assert "report.html was not written" in capsys.readouterr().err


def test_any_figures_land_inside_the_plot_and_in_order():
    generator = random.Random(0)
    odd = [0, -1, 5, 5 + 1e-12, 5e-324, 1e308, float("inf"), float("nan")]
    for logarithmic, _ in itertools.product((False, True), range(300)):
        values = [
            generator.choice([*odd, 10 ** generator.uniform(-9, 12)]) for _ in range(generator.randrange(5))
        ]
        axis = Axis("", logarithmic=logarithmic)
        dots = [Dot(each, each) for each in values]
        chart = plot(axis, axis, [Series("", dots)])
        kept = list(filter(axis.admits, values))
        assert bool(chart) == bool(kept)
        if chart:
            places = [
                dot.x for _, dot in sorted(zip(kept, chart.series[0].dots, strict=True), key=lambda p: p[0])
            ]
            assert places == sorted(places)
            assert all(0 <= each <= 100 for each in (*places, *(place for place, _ in chart.x.ticks())))
