"""Stand-in models with tasks. Their examples are what `packhouse run` makes of odd inputs."""

import base64
import hashlib
import random

import numpy as np
import torch
from PIL import Image
from tokenizers import AddedToken, Tokenizer, models, normalizers, pre_tokenizers, processors, trainers

from packhouse_shared.config.sample_files import Item
from packhouse_shared.task_file import Example, Picture, TaskFile
from packhouse_workers.tasks import load_task
from packhouse_workers.tasks.parts.one_call import as_array

_WORDS = [
    *"the Maria Keller loved Lisbon unloved café CAFÉ isn't we'll 3.14 2026 Wi-Fi (again)! $5 a_b".split(),  # noqa: SIM905
    *(
        "東京",
        "한국어",
        "ΟΔΟΣ",
        "İstanbul",
        "e\u0301",
        "🙂",
        "👩\u200d🔬",
        "“so”",
        "x" * 120,
        "[SEP]",
        "<mask>",
        "Ж",
    ),
]
_GAPS = [" ", " ", " ", "", "  ", "\t", "\n\n", "\xa0", "\u3000", "\0", "\x85", "\u200b"]
_ENTITIES = ["O", "B-PER", "I-PER", 'I-"$x\\']


def texts(count):
    generator = random.Random(0)
    parts = (generator.choices(_WORDS, k=generator.randint(1, 8)) for _ in range(count))
    return ["", " ", *("".join(generator.choice(_GAPS) + word for word in words) for words in parts)]


def _trained(model, trainer, normalizer, splitter, closer, **options):
    tokenizer = Tokenizer(model)
    tokenizer.normalizer, tokenizer.pre_tokenizer, tokenizer.post_processor = normalizer, splitter, closer
    special = ["[PAD]", "[CLS]", "[SEP]", "[UNK]", AddedToken("<mask>", lstrip=True, special=True)]
    known = [" ".join(_WORDS[:-1]), *_WORDS[:12]]
    tokenizer.train_from_iterator(known, trainer(special_tokens=special, show_progress=False, **options))
    return tokenizer


def word_piece(lowercase):
    closer = processors.TemplateProcessing("[CLS] $A [SEP]", special_tokens=[("[CLS]", 1), ("[SEP]", 2)])
    steps = normalizers.BertNormalizer(lowercase=lowercase), pre_tokenizers.BertPreTokenizer(), closer
    return _trained(models.WordPiece(), trainers.WordPieceTrainer, *steps, vocab_size=150)


def byte_pairs(adds_space):
    closer = processors.RobertaProcessing(("[SEP]", 2), ("[CLS]", 1), add_prefix_space=adds_space)
    steps = None, pre_tokenizers.ByteLevel(add_prefix_space=adds_space), closer
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    return _trained(models.BPE(), trainers.BpeTrainer, *steps, vocab_size=340, initial_alphabet=alphabet)


def word_level():
    closer = processors.TemplateProcessing("$A [SEP]", special_tokens=[("[SEP]", 2)])
    return _trained(models.WordLevel(), trainers.WordLevelTrainer, None, pre_tokenizers.Whitespace(), closer)


def port(name, dtype, shape, carried_as=None):
    tensor = {"name": name, "dtype": dtype, "shape": shape}
    return tensor | {"feature": tensor | {"dtype": carried_as or dtype}}


def _outputs(task, inputs, labels):
    if task == "object-detection":
        corners, scores = torch.rand(1, 4, 2, 2).cumsum(2).flatten(2) / 2, torch.rand(1, 4)
        classes = torch.randint(labels, (1, 4), dtype=torch.int32)
        return {"boxes": corners, "scores": scores, "classes": classes, "count": torch.tensor([3]).int()}
    if task == "sentence-similarity":
        return {"embedding": torch.randn(1, 8)}
    rows = inputs["ids"].shape if task == "token-classification" else [1]
    return {"probabilities": torch.randn(*rows, labels).softmax(-1)}


def _model(project, name, file, assets, inputs, examples, targets):
    file.write(assets)
    task = load_task(assets)
    torch.manual_seed(0)
    for item, example in examples:
        tensors = task.encode(item)
        outputs = _outputs(file.task, tensors, len(file.labels))
        if example.picture:
            pixels = tensors["image"][0].permute(1, 2, 0).byte().numpy()
            example.pixels_sha256 = hashlib.sha256(pixels.tobytes()).hexdigest()
        else:
            example.inputs = {key: as_array(each) for key, each in tensors.items()}
        example.outputs = {key: as_array(each) for key, each in outputs.items()}
        example.answer = task.decode(outputs, item)
        file.examples.append(example)
    file.write(assets)
    given = [port(key, str(each.dtype)[6:], [None] * each.dim()) for key, each in outputs.items()]
    return project.model(
        name, targets=targets, assets=str(assets), method={"inputs": inputs, "outputs": given}
    )


def text_model(project, name, task, tokenizer, targets, aggregation=None, lengths=(8, 24, 48), **settings):
    (assets := project.folder / name).mkdir()
    tokenizer.save(str(assets / "tokenizer.json"))
    record = {"algorithm": type(tokenizer.model).__name__, "libraries": []}
    names = {"ids": "ids", "mask": "mask", "token_types": "types"}
    text = {"tokenizer": record, "max_length": 48, "lengths": lengths, **names, **settings}
    labels = [] if task == "sentence-similarity" else _ENTITIES
    file = TaskFile(task=task, text=text, labels=labels, aggregation=aggregation)
    shape = [1, list(lengths) or {"min": settings["min_length"], "max": 48}]
    inputs = [port(each, "int64", shape, "int32" if "coreml" in targets else None) for each in names.values()]
    chosen = ["the"] if record["algorithm"] == "WordLevel" else texts(100 if aggregation else 10)
    examples = ((Item("text", each, ""), Example(text=each, answer={})) for each in chosen)
    return _model(project, name, file, assets, inputs, examples, targets)


def picture_model(project, name, task, targets, **settings):
    (assets := project.folder / name).mkdir()
    file = TaskFile(
        task=task, image={"input": "image", "width": 12, "height": 10} | settings, labels=_ENTITIES
    )

    def examples():
        for width, height in ((1, 1), (7, 5), (12, 10), (13, 47), (30, 21), (36, 30), (101, 64)):
            pixels = np.random.default_rng(width).integers(256, size=(height, width, 3), dtype=np.uint8)
            Image.fromarray(pixels).save(project.folder / "picture.png")
            picture = Picture(width=width, height=height, rgb=base64.b64encode(pixels.tobytes()).decode())
            yield Item("image", project.folder / "picture.png", ""), Example(picture=picture, answer={})

    inputs = [port("image", "float32", [1, 1 if file.image.color == "grayscale" else 3, 10, 12])]
    return _model(project, name, file, assets, inputs, examples(), targets)


def writing_models(project, targets):
    """AppTest.kt plays their packages' part."""
    tokenizer, integer = byte_pairs(False), "int32" if "coreml" in targets else "int64"
    record = {"algorithm": "BPE", "libraries": []}
    generation = {"tokenizer": record, "context": 16, "stop_tokens": [2], "start_token": 1}
    sound = {"rate": 100, "min_samples": 10, "max_samples": 1000}
    ids, states = (
        port("input_ids", integer, [1, {"min": 1, "max": 16}]),
        port("encoder_output", "float32", [None]),
    )
    logits, features = port("logits", "float32", [1, None, None]), port("features", "float32", [None])
    audio = port("audio", "float32", [{"min": 10, "max": 1000}])

    def method(name, inputs, output):
        return {"name": name, "inputs": inputs, "outputs": [output]}

    decoder = method("text_decoder", [ids, states, port("cache_position", integer, [1])], logits)
    chat = {"text_prefix": "<s> ", "chat_prefix": '"$user"\n ', "chat_suffix": " reply"}
    speech, text = (
        "automatic-speech-recognition",
        {"tokenizer": record, "ids": "input_ids", "max_length": 16, "prefix": "x"},
    )
    models = {
        "chat": (
            TaskFile(task="text-generation", generation=generation | chat),
            [method("forward", [ids], logits)],
        ),
        "translator": (
            TaskFile(task="text2text-generation", generation=generation, text=text),
            [method("encoder", [ids], states), decoder],
        ),
        "whisper": (
            TaskFile(task=speech, generation=generation, sound=sound),
            [method("forward", [audio], features), method("encoder", [features], states), decoder],
        ),
        "frames": (
            TaskFile(task=speech, sound=sound | {"symbols": ["", " ", "a", "b"]}),
            [method("forward", [audio], logits)],
        ),
    }
    for name, (file, methods) in models.items():
        (assets := project.folder / name).mkdir()
        file.write(assets)
        tokenizer.save(str(assets / "tokenizer.json"))
        (assets / "spoken.txt").write_text(" ".join(map(str, tokenizer.encode(" café  🙂").ids)))
        yield project.model(name, targets=targets, assets=str(assets), methods=methods)


def every_task(project, targets):
    """And every filter, way to crop, colour, tokenizer and way to pad."""
    labelled, stretched = "image-classification", {"stretch_to": (12, 10)}
    pictures = {
        "bilinear": (labelled, {"shortest_side": 15}),
        "bicubic": (labelled, {"shortest_side": 13, "crop_rounding": "even", "color": "bgr"}),
        "lanczos": (labelled, {"shortest_side": 9, "color": "grayscale"}),
        "hamming": (labelled, {"stretch_to": (17, 13)}),
        "box": ("object-detection", stretched),
        "nearest": ("object-detection", stretched),
    }
    entities, similar = "token-classification", "sentence-similarity"
    return [
        *(
            picture_model(project, name, task, targets, resample=name, **keys)
            for name, (task, keys) in pictures.items()
        ),
        text_model(project, "uncased", entities, word_piece(True), targets, "simple"),
        text_model(project, "cased", entities, word_piece(False), targets, "first"),
        text_model(project, "spaced", entities, byte_pairs(True), targets, "first"),
        text_model(project, "pairs", entities, byte_pairs(False), targets, "simple"),
        text_model(
            project,
            "mood",
            "text-classification",
            byte_pairs(False),
            targets,
            lengths=[],
            min_length=5,
            pad_id=3,
        ),
        text_model(project, "bundled", similar, word_piece(True), targets, prefix='"$q\\(x)\f🙂: '),
        text_model(project, "own tokenizer", similar, word_level(), targets),
        *writing_models(project, targets),
    ]
