"""The tasks that take a text, against transformers' and sentence-transformers' own answers."""

import json

import pytest
import torch
import transformers
from tokenizers import Tokenizer

from packhouse_shared.errors import InputError, RefusedError
from packhouse_workers.formats import load_runtime
from packhouse_workers.sources.embedding import Embedding
from packhouse_workers.verify.runtime import call, find_method
from tests.tasks import checkpoints
from tests.tasks.running import asker, captured, missed

pytestmark = pytest.mark.slow
TEXT = "Zoë wrote to the bank in Oslo, twice."
TAGS = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]


@pytest.mark.parametrize(
    ("pooling", "dense", "prompt"),
    [
        ("cls", True, None),
        (("max", "mean_sqrt_len_tokens", "lasttoken"), False, None),
        (("mean", "weightedmean", "cls"), True, "find it: "),
    ],
)
def test_every_pooling_gives_the_librarys_embedding(tmp_path, pooling, dense, prompt):
    model = checkpoints.sentence_model(tmp_path / "model", pooling, dense, prompt)
    capture = captured(
        tmp_path / "model", task="sentence-similarity", inputs={"input_ids": {"shape": [1, 48]}}
    )
    (example, _) = json.loads((capture.folder.assets / "task.json").read_text())["examples"]
    assert example["answer"]["embedding"] == pytest.approx(model.encode(example["text"]), abs=1e-5)


def test_an_embedding_is_verified_from_the_text_and_the_wrong_pooling_fails(tmp_path):
    folder = tmp_path / "model"
    model = checkpoints.sentence_model(folder)
    capture = captured(folder, task="sentence-similarity")
    built = capture.build("coreml")
    found = built.verification
    assert built.passed and (found.inputs, found.task.reference) == ("stock", "sentence-transformers")
    assert built.gates[0].name == "min_cosine" and "min_psnr_db" not in [gate.name for gate in built.gates]
    assert [output.name for output in found.outputs] == ["embedding"]
    for text in (TEXT, TEXT * 20):
        assert asker(capture, built)(text)["embedding"] == pytest.approx(model.encode(text), abs=3e-3)

    wrong = captured(folder, task={"name": "sentence-similarity", "pooling": "cls"}).build("coreml")
    assert "min_cosine" in missed(wrong) and wrong.verification.psnr_db > 50
    unscaled = captured(folder, task={"name": "sentence-similarity", "normalize": False}).build("coreml")
    assert missed(unscaled) == ["max_length_error"]


def test_without_a_task_a_sentence_model_gives_its_embedding_and_a_tokenizer_that_fits(tmp_path):
    model = checkpoints.sentence_model(tmp_path / "model")
    capture = captured(tmp_path / "model", inputs={"input_ids": {"shape": [1, 24]}})
    built = capture.build("coreml", compression="int8")
    assert built.verification.inputs == "stock" and built.verification.task is None
    assert "executorch" not in capture.index.tokenizer.libraries

    tokenizer = Tokenizer.from_file(str(capture.folder.assets / "tokenizer.json"))
    tokens = tokenizer.encode("a dog")
    assert len(tokenizer.encode(TEXT * 9)) == len(tokens) == 24
    runtime = load_runtime(built.path, "coreml")
    inputs = {
        "input_ids": torch.tensor([tokens.ids]),
        "attention_mask": torch.tensor([tokens.attention_mask]),
    }
    outputs = call(runtime, find_method(runtime, None), inputs)
    assert list(outputs) == ["last_hidden_state", "embedding"]
    assert outputs["embedding"][0].tolist() == pytest.approx(model.encode("a dog"), abs=0.02)
    chosen = captured(tmp_path / "model", outputs=["embedding"]).index.methods[0].outputs
    assert [(port.name, port.shape) for port in chosen] == [("embedding", [1, 32])]


def test_a_step_from_another_library_is_never_imported(tmp_path):
    steps = [{"type": "sentence_transformers.models.Pooling"}, {"type": "elsewhere.Normalize"}]
    (tmp_path / "modules.json").write_text(json.dumps(steps))
    with pytest.raises(RefusedError, match=r"elsewhere\.Normalize"):
        Embedding.read(tmp_path)


def test_a_text_classifier_gives_the_pipelines_labels_and_may_rename_but_not_move_them(tmp_path):
    folder = checkpoints.bert(tmp_path / "model", "BertForSequenceClassification", ["no", "maybe", "yes"])
    (tmp_path / "texts.csv").write_text("text,label\n" + "".join(f"dog {n},ja\n" for n in range(8)))
    keys = {"labels": ["nein", "maybe", "ja"], "outputs": ["probabilities", "logits"]}
    capture = captured(folder, task="text-classification", samples=str(tmp_path / "texts.csv"), **keys)
    built = capture.build("coreml")
    assert built.passed and built.verification.inputs == "real"
    assert built.verification.outputs[0].labelled == 8
    assert "dog" not in (capture.folder.assets / "task.json").read_text()

    true = transformers.pipeline("text-classification", str(folder))(TEXT, top_k=None)
    names = {"no": "nein", "maybe": "maybe", "yes": "ja"}
    assert asker(capture, built)(TEXT)["labels"] == [
        {"label": names[each["label"]], "score": pytest.approx(each["score"], abs=0.01)} for each in true
    ]
    with pytest.raises(RefusedError, match="class 0 is 'no', and 'Yes' is class 2"):
        captured(folder, task="text-classification", labels=["Yes", "maybe", "No"])
    with pytest.raises(InputError, match="is judged on texts"):
        captured(folder, task="text-classification", samples=str(folder / "model.safetensors"))


def test_entities_with_shifted_labels_fail(tmp_path):
    folder = checkpoints.bert(tmp_path / "model", "BertForTokenClassification", TAGS)
    capture = captured(folder, task="token-classification")
    file = capture.folder.assets / "task.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"labels": [*TAGS[1:], TAGS[0]]}))
    assert "min_span_agreement" in missed(capture.build("coreml", precision="fp32"))


@pytest.mark.parametrize("aggregation", ["simple", "first"])
def test_entities_are_the_pipelines(tmp_path, aggregation):
    folder = checkpoints.bert(tmp_path / "model", "BertForTokenClassification", TAGS)
    capture = captured(folder, task={"name": "token-classification", "aggregation": aggregation})
    built = capture.build("coreml", precision="fp32")
    assert built.passed and built.verification.task.figures["span_agreement"] == 1
    true = transformers.pipeline("token-classification", str(folder), aggregation_strategy=aggregation)(TEXT)
    found = asker(capture, built)(TEXT)["entities"]
    assert len(found) > 2
    assert [(each["label"], each["start"], each["end"], each["score"]) for each in found] == [
        (each["entity_group"], each["start"], each["end"], pytest.approx(each["score"], abs=1e-4))
        for each in true
    ]


def test_another_models_tokenizer_fails_wherever_it_is_put(tmp_path):
    folder, other = checkpoints.bert(tmp_path / "model", "BertForSequenceClassification"), tmp_path / "other"
    words = checkpoints.vocabulary()
    checkpoints.save_tokenizer(other, words[:5] + words[:4:-1])
    foreign, named = (other / "tokenizer.json").read_bytes(), str(other / "tokenizer.json")
    with pytest.raises(RefusedError, match="not the source's"):
        captured(folder, task={"name": "text-classification", "tokenizer": named})

    capture = captured(folder, task="text-classification")
    built = capture.build("coreml")
    (capture.folder.assets / "tokenizer.json").write_bytes(foreign)
    with pytest.raises(InputError, match="not the tokenizer that the package was built with"):
        asker(capture, built)(TEXT)

    (folder / "tokenizer.json").write_bytes(foreign)
    with pytest.raises(RefusedError, match="number their tokens differently"):
        captured(folder, task="text-classification")
    checkpoints.save_tokenizer(folder, [*words, "one more"])
    with pytest.raises(RefusedError, match="another model's"):
        captured(folder, task="text-classification")
