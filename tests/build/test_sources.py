"""Each kind of source, with its inputs inferred or given."""

import numpy as np
import pytest
import torch
from torch import nn

from packhouse_shared.errors import InputError
from tests.compression.harness import Captured

pytestmark = pytest.mark.slow


class Scorer(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 3)

    def forward(self, features):
        return self.layer(features).relu()


class Branching(Scorer):
    def forward(self, features):
        if features.sum() > 0:
            return self.layer(features)
        return self.layer(features) * -3


def assert_same(built, model, target, x):
    torch.testing.assert_close(
        next(iter(built.run(target, features=x).values())), model(x), atol=1e-2, rtol=0
    )


def test_an_export_archive_and_a_trace_bring_their_own_inputs(build):
    model, x = Scorer().eval(), torch.randn(2, 4)
    torch.export.save(torch.export.export(model, (x,)), build.folder / "model.pt2")
    torch.jit.trace(model, x).save(build.folder / "model.pt")
    for file, kind in (("model.pt2", "export"), ("model.pt", "torchscript")):
        built = build(source={"file": file}).passed()
        assert built.manifest.source.kind == kind
        assert_same(built, model, "coreml", x * 2)
        assert_same(built, model, "executorch", x * 2)
    calls = {each.operator: each for each in built.manifest.methods[0].operators}
    assert (calls["aten.relu.default"].args, calls["aten.relu.default"].count) == (
        "((T([2, 3], f32),), {})",
        1,
    )


def test_torchscript_that_branches_keeps_both_branches_or_is_refused(build):
    model = Branching().eval()
    torch.jit.script(model).save(build.folder / "model.pt")
    built = build(source={"file": "model.pt"}, inputs={"features": {"shape": [2, 4]}})
    assert [failure.target for failure in built.manifest.failures] == ["executorch"]
    assert "test_sources.py" in built.manifest.failures[0].causes[0].source
    for x in (torch.ones(2, 4), -torch.ones(2, 4)):
        assert_same(built, model, "coreml", x)


def test_a_text_classifier_keeps_its_names_and_is_checked_on_real_samples(build):
    import transformers

    settings = transformers.BertConfig(
        vocab_size=99, hidden_size=32, num_hidden_layers=1, num_attention_heads=2, intermediate_size=64,
        initializer_range=0.2, id2label={0: "no", 1: "yes"},
    )  # fmt: skip
    torch.manual_seed(0)
    transformers.BertForSequenceClassification(settings).save_pretrained(build.folder / "bert")
    (build.folder / "bert/vocab.txt").write_text("[PAD]\n")
    ids = np.random.default_rng(0).integers(99, size=(12, 10))
    np.savez(build.folder / "samples.npz", input_ids=ids, attention_mask=np.tri(12, 10, 3, dtype=np.int64))
    targets = [
        {"format": each, "compression": scheme}
        for each in ("coreml", "executorch")
        for scheme in ("none", "int8")
    ]
    built = build(source={"huggingface": "bert"}, samples="samples.npz", targets=targets).passed()
    for package in built.manifest.packages:
        method = package.methods[0]
        assert [port.feature.name for port in method.inputs + method.outputs] == [
            "input_ids",
            "attention_mask",
            "logits",
        ]
        assert (package.verification.inputs, package.verification.top1_agreement) == ("real", 1)
        assert f"{package.target}/assets/vocab.txt" in package.files
    for each in ("coreml", "executorch"):
        assert built.package(f"{each}-int8").size_bytes < 0.8 * built.package(each).size_bytes


@pytest.mark.parametrize("has_head", [True, False])
def test_a_head_without_weights_is_left_out_and_a_head_for_pairs_asks_for_token_types(tmp_path, has_head):
    import transformers

    settings = transformers.BertConfig(
        vocab_size=99, hidden_size=8, num_hidden_layers=1, num_attention_heads=2, intermediate_size=8
    )
    model = transformers.BertForSequenceClassification(settings)
    kept = {name: each for name, each in model.state_dict().items() if has_head or "classifier" not in name}
    model.save_pretrained(tmp_path / "bert", state_dict=kept)
    index = Captured(tmp_path, {"huggingface": "bert"}, tmp_path / "bert").index
    assert index.methods[0].outputs[0].name == ("logits" if has_head else "last_hidden_state")
    (warning,) = index.warnings
    assert ("token_type_ids" if has_head else "no weights for the head") in warning


@pytest.mark.parametrize("head", ["BertForSequenceClassification", "BertForQuestionAnswering"])
def test_a_model_that_judges_pairs_is_told_which_text_is_which(tmp_path, head):
    import transformers

    settings = transformers.BertConfig(
        vocab_size=99, hidden_size=8, num_hidden_layers=1, num_attention_heads=2, intermediate_size=8,
        num_labels=2 if "Question" in head else 1,
    )  # fmt: skip
    getattr(transformers, head)(settings).save_pretrained(tmp_path / "bert")
    index = Captured(tmp_path, {"huggingface": "bert"}, tmp_path / "bert").index
    assert [port.name for port in index.methods[0].inputs] == [
        "input_ids",
        "attention_mask",
        "token_type_ids",
    ]
    assert index.warnings == []


def test_a_language_model_decodes_with_its_cache_as_it_does_without(build):
    import transformers

    torch.manual_seed(0)
    settings = transformers.GPT2Config(
        vocab_size=61, n_embd=16, n_layer=2, n_head=2, n_positions=32, initializer_range=0.3
    )
    model = transformers.GPT2LMHeadModel(settings).eval()
    model.save_pretrained(build.folder / "gpt")
    built = build(
        source={"huggingface": "gpt", "kv_cache": 24}, inputs={"input_ids": {"shape": [1, "1..8"]}}
    ).passed()
    text = torch.tensor([[5, 9, 2, 44, 17, 3, 30]])
    expected = model(text).logits
    for target in ("coreml", "executorch"):
        step = built.session(target)
        spans = [(0, 4), (4, 5), (5, 6), (6, 7)]
        logits = [step(input_ids=text[:, a:b], cache_position=torch.arange(a, b))["logits"] for a, b in spans]
        torch.testing.assert_close(torch.cat(logits, 1), expected, atol=0.05, rtol=0)


def test_an_encoder_decoder_gives_two_methods(build):
    import transformers

    settings = transformers.T5Config(
        vocab_size=61, d_model=16, d_kv=8, d_ff=32, num_layers=1, num_heads=2, decoder_start_token_id=0
    )
    transformers.T5ForConditionalGeneration(settings).save_pretrained(build.folder / "t5")
    built = build(source={"huggingface": "t5"}).passed()
    assert [method.name for method in built.package("coreml").methods] == ["encoder", "decoder"]


@pytest.mark.parametrize(
    ("code", "config", "message"),
    [
        ("def build():\n    return 3", {}, "returned int"),
        ("def build():\n    return 1 / 0", {}, r"model\.py:5: ZeroDivisionError"),
        ("def build():\n    return nn.Linear(4, 2)", {}, "give its shape and dtype"),
        (
            "def build():\n    return nn.Linear(4, 2)",
            {"inputs": {"x": {"shape": [1, 5]}}},
            "the model itself fails",
        ),
    ],
)
def test_a_source_that_is_wrong_says_how(build, code, config, message):
    with pytest.raises(InputError, match=message):
        build(code, **config)


KNOBS = """
    class Model(nn.Module):
        def forward(self, x, mask=None, temperature=1.0, offset=0, k=1, gain=1.0, mode="", spare=0):
            scores = (x + offset) / temperature
            return (scores * gain if gain > 1 else scores).topk(k).values
    def build():
        numbers = {"temperature": 0.7, "offset": 3, "k": 2, "gain": 1.5, "mode": "fast", "spare": 1}
        return Model(), {"x": torch.randn(2, 6), "mask": None, **numbers}
"""


def test_numbers_among_the_examples_become_inputs_or_are_listed(build):
    built, x = build(KNOBS).passed(), torch.randn(2, 6)
    for target in ("coreml", "executorch"):
        assert [port.name for port in built.package(target).methods[0].inputs] == [
            "x",
            "temperature",
            "offset",
        ]
        (found,) = built.run(target, x=x, temperature=torch.tensor(2.5), offset=torch.tensor(-4)).values()
        torch.testing.assert_close(found, ((x - 4) / 2.5 * 1.5).topk(2).values, atol=0.02, rtol=0)
    assert [each.partition(":")[0] for each in built.manifest.warnings] == [
        f"the argument {name!r} of forward is fixed at {value}"
        for name, value in {"mode": "fast", "k": 2, "gain": 1.5, "spare": 1}.items()
    ]
    with pytest.raises(InputError, match="it can't be an input: the model needs it as a Python number"):
        build(KNOBS, inputs={"k": {"range": [1, 3]}})


def test_a_picture_beside_a_text_gets_its_placeholders(tmp_path):
    import transformers

    small = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    settings = transformers.LlavaConfig(
        vision_config=transformers.CLIPVisionConfig(image_size=8, patch_size=4, **small),
        text_config=transformers.LlamaConfig(vocab_size=40, **small),
        image_token_index=7,
        vision_feature_layer=-1,
    )
    transformers.LlavaForConditionalGeneration(settings).save_pretrained(tmp_path / "model")
    captured = Captured(tmp_path, {"huggingface": "model"}, tmp_path / "model")
    inputs = {port.name: port.shape for port in captured.index.methods[0].inputs}
    assert inputs == {"input_ids": [1, 132], "attention_mask": [1, 132], "pixel_values": [1, 3, 8, 8]}
    assert captured.index.warnings == []
    assert captured.build("coreml").passed


def test_a_model_takes_what_its_forward_does_whatever_its_class_declares(tmp_path):
    import transformers

    settings = transformers.MoonshineConfig(
        vocab_size=40, hidden_size=16, intermediate_size=16, encoder_num_hidden_layers=1,
        decoder_num_hidden_layers=1, encoder_num_attention_heads=2, decoder_num_attention_heads=2,
    )  # fmt: skip
    transformers.MoonshineForConditionalGeneration(settings).save_pretrained(tmp_path / "model")
    methods = Captured(tmp_path, {"huggingface": "model"}, tmp_path / "model").index.methods
    assert [[port.name for port in method.inputs] for method in methods] == [
        ["input_values"],
        ["decoder_input_ids", "encoder_hidden_states"],
    ]
