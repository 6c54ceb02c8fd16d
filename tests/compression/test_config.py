import pytest

from packhouse_shared.config import BuildConfig, load_config
from packhouse_shared.errors import InputError
from packhouse_workers.compression.overrides import check_overrides, overridden


def load(tmp_path, target, source="huggingface: a/b"):
    (tmp_path / "m.yaml").write_text(f"name: m\nsource: {{{source}}}\ntargets:\n  - {{{target}}}\n")
    return load_config(tmp_path / "m.yaml").config


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("INT8", "int8"), ("int8-channel", "int8"), ("int4_block_32", "int4"),
        ("int4 channel", "int4-channel"),
        ("Palette 4 group 16", "palette4-group16"), ("prune50% + int8", "prune50-int8"),
        ("float16", "fp16"), ("off", "none"), ("Auto", "auto"), ("palette6-scaled", "palette6-scaled"),
    ],
)  # fmt: skip
def test_a_scheme_has_one_name(tmp_path, typed, meant):
    config = load(tmp_path, f"format: coreml, compression: {typed}")
    assert config.targets[0].compression == meant
    assert BuildConfig.model_validate(config.to_json()) == config


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("coreml, compression: pallete4", "did you mean 'palette4'"),
        ("coreml, compression: palette5", "1, 2, 3, 4, 6 or 8 bits"),
        ("coreml, compression: prune100", "1 to 99 percent"),
        ("coreml, compression: int4-static", "only int8 can be"),
        ("coreml, compression: prune50-fp16", "pruning goes with"),
        ("coreml, gates: {min_accuracy: 150%}", "from 0% to 100%"),
        ("coreml, compression: {scheme: int8}", "go in `overrides`"),
        ("coreml, min_os: ios17, compression: int4", "int4 needs ios18"),
        ("coreml, min_os: ios17, compression: palette3", "needs ios18"),
        ("coreml, min_os: ios17, compression: prune50-int8", "needs ios18"),
        ("coreml, min_os: ios16, compression: int8-static", "needs ios17"),
        ("coreml, min_os: ios15, compression: auto", "auto needs ios16"),
        ("coreml, min_os: ios17, overrides: {head: palette4-group8}", "overrides.head.*needs ios18"),
        ("coreml, overrides: {head: auto}", "for a whole target"),
        ("coreml, compression: int8-dynamic", "can't scale activations"),
        ("executorch, compression: palette4", "no kernels for palette4"),
        ("executorch, compression: int4-block16", "multiples of 32"),
        ("executorch, backend: portable, compression: int8-static", "needs `backend: xnnpack`"),
        ("executorch, backend: coreml, min_os: ios17, compression: int4", "needs ios18"),
        ("lite, compression: auto", "only to int8"),
        ("lite, overrides: {head: none}", "does not apply to lite targets"),
        ("coreml, gates: {top_k: 11}", "top_k"),
        ("coreml, gates: {outputs: {a: {max_size: 1}}}", "unknown key"),
    ],
)
def test_what_a_target_cannot_run_is_refused_at_its_line(tmp_path, target, message):
    with pytest.raises(InputError, match=f"m.yaml:4.*{message}"):
        load(tmp_path, f"format: {target}")


@pytest.mark.parametrize(
    "target", ["executorch", "coreml, compression: int8-static", "coreml, precision: fp32"]
)
def test_an_existing_package_can_only_be_compressed(tmp_path, target):
    (tmp_path / "M.mlpackage/Data/com.apple.CoreML").mkdir(parents=True)
    (tmp_path / "M.mlpackage/Data/com.apple.CoreML/model.mlmodel").touch()
    with pytest.raises(InputError, match=r"m.yaml:4.*can only have its weights compressed"):
        load(tmp_path, f"format: {target}", "file: M.mlpackage")


def test_the_most_exact_pattern_wins_in_any_order():
    names = ["encoder.1.query", "encoder.1.dense", "encoder.10.dense", "head", "header"]
    overrides = {"encoder": "int4", "encoder.1": "int8", "encoder.*.query.weight": "none", "head": "fp16"}
    expected = {
        "encoder.1.query": "none",
        "encoder.1.dense": "int8",
        "encoder.10.dense": "int4",
        "head": "fp16",
    }
    for given in (overrides, dict(reversed(overrides.items()))):
        assert {name: str(scheme) for name, scheme in overridden(given, names).items()} == expected
    with pytest.raises(InputError, match="matches 'haed'; did you mean 'head'"):
        check_overrides({"haed": "none"}, names)
