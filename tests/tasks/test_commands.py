"""From `init` to an answer, as a user types it."""

import json
import shutil

import pytest
import yaml

from tests.support.cli import packhouse
from tests.tasks.running import photograph


@pytest.mark.slow
def test_a_timm_model_from_the_hub_knows_a_coffee_from_its_package_alone(tmp_path):
    packhouse("init", "timm/resnet18.a1_in1k", cwd=tmp_path)
    config = yaml.safe_load((tmp_path / "packhouse.yaml").read_text())
    assert config["task"] == "image-classification"
    assert config["inputs"]["pixel_values"]["image"]["mean"] == [0.485, 0.456, 0.406]
    (tmp_path / "packhouse.yaml").write_text(yaml.safe_dump(config | {"targets": ["coreml"]}))
    assert "same label 100.0%" in packhouse("build", cwd=tmp_path).stdout

    shutil.move(tmp_path / "dist/coreml", tmp_path / "app")
    (package,) = tmp_path.glob("app/*.mlpackage")
    labels = json.loads(packhouse("run", package, "--image", photograph(tmp_path), "--json").stdout)["labels"]
    assert labels[0]["label"] == "espresso"
    assert sum(each["score"] for each in labels) == pytest.approx(1, abs=0.01)
    assert "which takes --image" in packhouse("run", package, "--text", "coffee", expect=2).stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "give one of"),
        (["--text", "a", "--image", "b"], "give one of"),
        (["--text", "a", "--steps"], "go with --inputs"),
        (["--text", "a"], "there is no assets/task.json"),
    ],
)
def test_run_says_what_it_needs(tmp_path, options, message):
    (tmp_path / "m.pte").touch()
    assert message in packhouse("run", tmp_path / "m.pte", *options, expect=2).stderr
