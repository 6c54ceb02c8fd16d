import itertools
import json
import random
import shutil

import pytest

from packhouse_shared.config.schemes import Scheme
from packhouse_workers.compression.auto.frontier import Frontier, Option
from tests.compression.harness import MODELS
from tests.support.cli import packhouse

slow = pytest.mark.slow


@pytest.mark.parametrize("seed", range(10))
def test_the_frontier_is_what_trying_everything_finds(seed):
    chance = random.Random(seed)
    options = {
        name: [Option(Scheme(bits=bits), chance.randint(1, 50), chance.random()) for bits in range(3)]
        for name in "abcd"
    }
    everything = sorted(
        (
            sum(each.size_bytes for each in picks),
            sum(each.error for each in picks),
            [each.scheme for each in picks],
        )
        for picks in itertools.product(*options.values())
    )
    best = [
        each
        for place, each in enumerate(everything)
        if all(each[1] < other[1] for other in everything[:place])
    ]
    assert [(point.size_bytes, list(point.recipe.values())) for point in Frontier(options)] == [
        (size, schemes) for size, _, schemes in best
    ]


@slow
@pytest.mark.parametrize(
    ("format", "single", "share"), [("coreml", "palette6", 0.5), ("executorch", "int8", 0.65)]
)
def test_spends_bits_where_they_matter_and_can_be_pinned(captured, format, single, share):
    model, gates = captured("uneven"), {"min_psnr_db": 36}
    built = model.build(format, compression="auto", gates=gates)
    assert built.passed
    assert (built.verification.samples, built.verification.calibration_samples) == (4, 4)
    assert not model.build(format, compression="int4", gates=gates).passed
    assert built.size < share * model.build(format, compression=single).size

    details = built.converted.details
    (chosen,) = (each for each in details["candidates"] if each["chosen"])
    assert chosen["size_bytes"] == built.size
    assert chosen["psnr_db"] == pytest.approx(built.verification.psnr_db, abs=1.5)
    assert model.build(format, **details["recipe"]).sha256 == built.sha256
    assert model.build(format, compression="auto", gates=gates).sha256 == built.sha256


@slow
def test_fills_max_size_when_that_is_the_only_gate(captured):
    small, large = (
        captured("layers").build("coreml", compression="auto", gates={"max_size": n})
        for n in (90_000, 140_000)
    )
    assert 85_000 < small.size <= 90_000
    assert 133_000 < large.size <= 140_000
    assert large.verification.psnr_db > small.verification.psnr_db + 10


@slow
@pytest.mark.parametrize(
    ("gates", "message"),
    [
        ({"max_size": 1000}, "no recipe fits in 1,000 bytes: the smallest has"),
        ({"min_psnr_db": 120}, "the most accurate has"),
        ({"min_psnr_db": 55, "max_size": 50_000}, "no recipe within max_size meets"),
    ],
)
def test_says_how_near_it_came(captured, gates, message):
    built = captured("uneven").build("coreml", compression="auto", gates=gates)
    assert not built.passed
    assert any(
        message in each and f"{built.size:,} bytes and reached" in each for each in built.converted.warnings
    )


@slow
def test_keeps_to_min_os_and_overrides(captured):
    built = captured("uneven").build(
        "coreml", compression="auto", min_os="ios16", overrides={"robust.0": "prune50"}
    )
    assert built.converted.details["min_os"] == "ios16"
    assert built.converted.details["layers"]["prune50"] == 1


@slow
def test_meets_other_gates_and_goes_further_on_a_second_attempt(captured):
    first, second = (
        captured("uneven").build("coreml", diagnose, compression="auto", gates={"max_error": 0.02})
        for diagnose in (0, 1)
    )
    assert first.passed
    assert second.verification.psnr_db > first.verification.psnr_db + 2


@slow
@pytest.mark.parametrize(
    ("model", "gates"), [("deciding", {"min_integer_agreement": 0.9}), ("remembering", {})]
)
def test_models_without_gradients_or_with_state(captured, model, gates):
    built = captured(model).build("coreml", compression="auto", gates=gates)
    assert built.passed
    assert built.size < 0.7 * captured(model).build("coreml").size


@slow
def test_from_the_command_line_and_again_from_the_package(tmp_path):
    shutil.copy(MODELS, tmp_path)
    config = {
        "name": "m",
        "source": {"python": "models.py:uneven"},
        "samples": "generated",
        "targets": [{"format": "coreml", "name": "plain"}],
    }
    config["targets"].append({"format": "coreml", "compression": "auto"})
    (tmp_path / "m.json").write_text(json.dumps(config))
    environment = {"PACKHOUSE_CACHE_DIR": str(tmp_path / "cache")}
    packhouse("build", tmp_path / "m.json", "--out", tmp_path / "out", env=environment)
    plain, auto = json.loads((tmp_path / "out/manifest.json").read_text())["packages"]
    assert auto["size_bytes"] < plain["size_bytes"] / 4
    assert auto["details"]["recipe"]["overrides"]

    config |= {
        "source": {"file": f"out/{plain['path']}"},
        "targets": [{"format": "coreml", "compression": "int8"}],
    }
    (tmp_path / "m.json").write_text(json.dumps(config))
    packhouse("build", tmp_path / "m.json", "--out", tmp_path / "again", env=environment)
    manifest = json.loads((tmp_path / "again/manifest.json").read_text())
    assert manifest["source"]["sha256"] == plain["sha256"]
    assert manifest["packages"][0]["size_bytes"] < plain["size_bytes"] * 0.55
