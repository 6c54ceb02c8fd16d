"""Images, sounds, texts and labels, from files to the inputs that a package is verified on."""

import json
import wave

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

from packhouse_shared.config import bundle, load_config, parse_submitted
from packhouse_shared.config.sample_files import MAX_SAMPLES, list_items
from packhouse_shared.errors import InputError
from packhouse_workers.ir.saved import SavedCapture
from tests.compression.harness import Captured

SMALL = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
ROWS = [("one, two", "good"), ('say "three"', "bad"), ("four", None)]


def real_samples(captured):
    return [
        each for each in SavedCapture(captured.folder).samples(captured.index.methods[0]) if each.info.real
    ]


def write_wave(path, values, rate=8000, channels=1):
    with wave.open(str(path), "wb") as file:
        file.setparams((channels, 2, rate, 0, "NONE", ""))
        file.writeframes((np.repeat(values, channels) * 32768).astype("<i2").tobytes())


def from_hub_folder(tmp_path, **keys):
    return Captured(tmp_path, {"huggingface": "model"}, tmp_path / "model", **keys)


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.csv", b'text,label\n"one, two",good\n"say ""three""",bad\nfour,\n'),
        (
            "a.CSV",
            '\ufeffMine\r\nId;Label;Text\r\n1;good;one, two\r\n;;\r\n2;bad;say "three"\r\n3;;four'.encode(),
        ),
        ("a.tsv", 'TEXT\tlabel\none, two\tgood\nsay "three"\tbad\nfour\n'.encode("utf-16")),
    ],
)
def test_tables_read_alike_however_they_were_saved(tmp_path, name, data):
    (tmp_path / name).write_bytes(data)
    assert [(item.content, item.label) for item in list_items(tmp_path / name)] == ROWS


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "review,stars\nfine,3", "no header with a column named `text`"),
        ("a.csv", "text,label\nfine,good\none, two,good", "a.csv:3: more cells than the header"),
        ("a.csv", 'text,label\n"open,good\n', "check the quotation marks"),
        ("a.csv", "text,label\n,good", "a.csv:2: the text is empty"),
        ("a.txt", "\n \n", "holds no text"),
        pytest.param("a.txt", "x\n" * (MAX_SAMPLES + 1), "the limit is 10,000", id="too many"),
    ],
)
def test_bad_texts_are_refused_when_the_config_loads(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    (tmp_path / "m.yaml").write_text(
        f"name: m\nsource: {{huggingface: a/b}}\ntargets: coreml\nsamples: {name}"
    )
    with pytest.raises(InputError, match=f"m.yaml:4.*{message}"):
        load_config(tmp_path / "m.yaml")


def test_a_folder_of_samples_travels_to_a_server(tmp_path):
    (tmp_path / "photos/cat").mkdir(parents=True)
    Image.new("RGB", (4, 4)).save(tmp_path / "photos/cat/1.png")
    (tmp_path / "m.yaml").write_text("name: m\nsource: {huggingface: a/b}\ntargets: coreml\nsamples: photos")
    sent = bundle(load_config(tmp_path / "m.yaml"))
    assert list(sent.files) == ["photos/cat/1.png"]
    assert parse_submitted(sent.config, sent.files).samples == "photos"


@pytest.mark.slow
def test_texts_go_through_the_tokenizer_and_keep_their_labels(tmp_path):
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "good", "bad", "film"]
    settings = transformers.BertConfig(
        vocab_size=len(words), id2label={0: "NEGATIVE", 1: "POSITIVE"}, **SMALL
    )
    transformers.BertForSequenceClassification(settings).save_pretrained(tmp_path / "model")
    (tmp_path / "model/vocab.txt").write_text("\n".join(words))
    (tmp_path / "t.csv").write_text(
        "text,label\nGood film,positive\nbad,0\nbad bad bad bad bad film,Negative\nodd,"
    )
    samples = real_samples(
        from_hub_folder(tmp_path, samples="t.csv", inputs={"input_ids": {"shape": [1, 6]}})
    )
    found = {tuple(each.inputs["input_ids"][0].tolist()): each for each in samples}
    assert {ids: each.info.labels["logits"] for ids, each in found.items()} == {
        (2, 5, 7, 3, 0, 0): [1],
        (2, 6, 3, 0, 0, 0): [0],
        (2, 6, 6, 6, 6, 3): [0],
        (2, 1, 3, 0, 0, 0): [-1],
    }
    assert found[2, 5, 7, 3, 0, 0].inputs["attention_mask"].tolist() == [[1, 1, 1, 1, 0, 0]]


@pytest.mark.slow
def test_images_go_through_the_image_processor_and_take_their_folders_labels(tmp_path):
    settings = transformers.ViTConfig(
        image_size=8, patch_size=4, id2label={0: "tabby, tabby cat", 1: "dog"}, **SMALL
    )
    transformers.ViTForImageClassification(settings).save_pretrained(tmp_path / "model")
    processor = {
        "image_processor_type": "ViTImageProcessor",
        "size": 8,
        "image_mean": [0.2] * 3,
        "image_std": [0.5] * 3,
    }
    (tmp_path / "model/preprocessor_config.json").write_text(json.dumps(processor))
    for name, image in {
        "Tabby_Cat/a.PNG": Image.new("RGBA", (20, 30), (255, 255, 255, 255)),
        "Tabby_Cat/b.png": Image.new("I;16", (9, 9), 65535),
        "dog/c.bmp": Image.new("L", (5, 5), 51),
        "dog/d.png": Image.new("I;16", (5, 5), 51 * 257),
    }.items():
        (tmp_path / "photos" / name).parent.mkdir(parents=True, exist_ok=True)
        image.save(tmp_path / "photos" / name)
    (tmp_path / "photos/dog/._c.png").write_text("left by macOS")
    samples = real_samples(from_hub_folder(tmp_path, samples="photos"))
    assert len(samples) == 4
    for sample in samples:
        expected = (1.6, 0)[sample.info.labels["logits"][0]]
        assert torch.allclose(
            sample.inputs["pixel_values"], torch.full((1, 3, 8, 8), float(expected)), atol=1e-5
        )


@pytest.mark.slow
def test_sounds_are_resampled_for_the_feature_extractor(tmp_path):
    convolutions = {
        "conv_dim": [8],
        "conv_kernel": [40],
        "conv_stride": [40],
        "num_conv_pos_embedding_groups": 2,
    }
    transformers.Wav2Vec2Model(transformers.Wav2Vec2Config(**convolutions, **SMALL)).save_pretrained(
        tmp_path / "model"
    )
    transformers.Wav2Vec2FeatureExtractor(sampling_rate=4000).save_pretrained(tmp_path / "model")
    (tmp_path / "clips").mkdir()
    for rate in (4000, 8000, 44100, 48000):
        write_wave(
            tmp_path / f"clips/{rate}.wav", np.sin(np.arange(2 * rate) / rate * 2 * np.pi * 300) / 4, rate, 2
        )
    samples = real_samples(from_hub_folder(tmp_path, samples="clips"))
    assert len(samples) == 4
    for sample in samples:
        (second,) = sample.inputs["input_values"]
        assert torch.fft.rfft(second).abs().argmax() == 300
        assert second.std() == pytest.approx(1, abs=0.01)


def test_an_image_input_gets_upright_pixels_in_its_colour_order(tmp_path):
    image, turned = Image.new("RGB", (4, 4), (10, 20, 30)), Image.Exif()
    image.putpixel((0, 0), (200, 0, 0))
    turned[0x0112] = 3  # upside down
    image.save(tmp_path / "one.png", exif=turned)
    captured = Captured(tmp_path, "plain", samples="one.png", inputs={"input": {"image": {"color": "bgr"}}})
    (pixels,) = real_samples(captured)[0].inputs["input"]
    assert (pixels[:, 0, 0].tolist(), pixels[:, 3, 3].tolist()) == ([30, 20, 10], [0, 0, 200])


def test_a_model_without_a_preprocessor_gets_the_waveform(tmp_path):
    write_wave(tmp_path / "one.wav", np.full(60, -0.5))
    (sample,) = real_samples(Captured(tmp_path, "listening", samples="one.wav"))
    assert sample.inputs["input"].tolist() == [[-0.5] * 60 + [0] * 40]


@pytest.mark.parametrize(
    ("model", "name", "data", "keys", "message"),
    [
        ("plain", "a.png", b"", {}, "no preprocessor for images; set `image`"),
        ("plain", "a.png", b"\x89PNG", {"inputs": {"input": {"image": {}}}}, "a.png is damaged"),
        ("listening", "a.wav", b"RIFF\0\0", {}, "a.wav is damaged"),
        (
            "reading",
            "a.csv",
            b"text,label\na,ays\nb,bees",
            {"labels": ["ays", "bes"]},
            "a.csv:3.*did you mean 'bes'",
        ),
    ],
)
def test_unusable_samples_are_named(tmp_path, model, name, data, keys, message):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(InputError, match=f"samples: .*{message}"):
        Captured(tmp_path, model, samples=name, **keys)


@pytest.mark.slow
def test_accuracy_is_measured_on_the_labels(tmp_path):
    (tmp_path / "t.tsv").write_text("text\tlabel\naab\tA\nabb\tB\nb\tB\nbba\tA\nabbb\t\n")
    captured = Captured(tmp_path, "reading", samples="t.tsv", labels=["A", "B"])
    built = captured.build("coreml", gates={"min_accuracy": "80%", "max_accuracy_drop": 0})
    first = built.verification.outputs[0]
    assert (first.labelled, first.accuracy, first.source_accuracy) == (4, 0.75, 0.75)
    assert [gate.name for gate in built.gates if not gate.passed] == ["min_accuracy"]


def test_arrays_label_any_output_and_calibration_draws_from_all_classes(tmp_path):
    classes = np.arange(80) // 40
    np.savez(
        tmp_path / "s.npz", counts=np.eye(2)[classes], labels=classes, **{"labels.output_1": 1 - classes}
    )
    samples = real_samples(Captured(tmp_path, "reading", samples="s.npz"))
    for sample in samples:
        own = int(sample.inputs["counts"].argmax())
        assert sample.info.labels == {"output_0": [own], "output_1": [1 - own]}
    assert {each.info.labels["output_0"][0] for each in samples if each.info.calibration} == {0, 1}


@pytest.mark.parametrize("header", ["text,labels,x", "Sentence,Class_Name,x", "text,label,labels"])
def test_the_label_column_is_found_under_its_usual_names(tmp_path, header):
    (tmp_path / "a.csv").write_text(f"{header}\nfine,good,3")
    assert [(item.content, item.label) for item in list_items(tmp_path / "a.csv")] == [("fine", "good")]


@pytest.mark.parametrize("name", ["a.txt", "a.csv", "a.tsv"])
def test_a_file_past_the_limit_is_refused_before_the_rest_is_parsed(tmp_path, name):
    (tmp_path / name).write_text("text\n" + "x\n" * (MAX_SAMPLES + 1) + 'a,\t"b\n')
    with pytest.raises(InputError, match="the limit is 10,000"):
        list_items(tmp_path / name)


@pytest.mark.slow
@pytest.mark.parametrize(
    "keys", [{"compression": "int8"}, {"compression": "auto"}, {"overrides": {"*": "palette4"}}]
)
def test_lossy_compression_stops_without_realistic_inputs(tmp_path, keys):
    captured = Captured(tmp_path, "uneven", samples=None)
    with pytest.raises(InputError, match=r"give `samples`.*`samples: generated`"):
        captured.build("coreml", **keys)
    assert not list(tmp_path.glob("out*/*"))


@pytest.mark.slow
def test_noise_is_accepted_knowingly_and_said_to_be(tmp_path):
    built = Captured(tmp_path, "uneven", samples="Generated").build("coreml", compression="int8")
    assert built.verification.inputs == "generated"
    assert "judged on generated inputs" in built.converted.warnings[0]


@pytest.mark.slow
def test_three_sounds_count_as_three_and_alone_judge_compression(tmp_path):
    (tmp_path / "clips").mkdir()
    for number in range(3):
        write_wave(tmp_path / f"clips/{number}.wav", np.sin(np.arange(100) * (number + 1)) / 2)
    captured = Captured(tmp_path, "listening", samples="clips")
    plain, small = (captured.build("coreml", compression=each).verification for each in ("none", "int8"))
    assert (plain.inputs, plain.samples, plain.other_samples) == ("real", 3, 4)
    assert (small.inputs, small.samples, small.other_samples) == ("real", 3, 0)
