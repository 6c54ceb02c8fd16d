"""Tiny checkpoints with random weights, saved as the hub has them."""

import json
import re
import string

import torch
import transformers

from packhouse_workers.sources.samples.stock import stock_items

LAYERS = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
NORMALIZATION = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
ANIMALS = ["cat", "dog", "crane", "owl", "crane"]


def vocabulary():
    words = {word for item in stock_items("text", None) for word in re.findall("[a-z]{2,6}", item.content)}
    letters = [*string.ascii_lowercase, *string.digits]
    pieces = [*letters, *(f"##{each}" for each in letters), *string.punctuation, *sorted(words)]
    return ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *pieces]


def save_tokenizer(folder, words):
    tokenizer = transformers.BertTokenizer(vocab={word: number for number, word in enumerate(words)})
    tokenizer.save_pretrained(folder)
    (folder / "vocab.txt").write_text("\n".join(words) + "\n")


def bert(folder, kind="BertModel", labels=("a", "b")):
    torch.manual_seed(0)
    words = vocabulary()
    settings = transformers.BertConfig(
        vocab_size=len(words), max_position_embeddings=64, initializer_range=0.3,
        id2label=dict(enumerate(labels)), **LAYERS,
    )  # fmt: skip
    getattr(transformers, kind)(settings).save_pretrained(folder)
    save_tokenizer(folder, words)
    return folder


def sentence_model(folder, pooling="mean", dense=False, prompt=None):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.base.modules import Dense, Normalize, Transformer
    from sentence_transformers.sentence_transformer.modules import Pooling

    body = Transformer(str(bert(folder.with_name("body"))), max_seq_length=48)
    pooled = Pooling(32, pooling, include_prompt=not prompt)
    steps = [body, pooled, *[Dense(pooled.pooling_output_dimension, 8)] * dense, Normalize()]
    prompts = {"prompts": {"query": prompt}, "default_prompt_name": "query"} if prompt else {}
    model = SentenceTransformer(modules=steps, device="cpu", **prompts).eval()
    model.save(str(folder), create_model_card=False)
    return model


def _save_vision(folder, model, processor):
    model.save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text(json.dumps(processor | NORMALIZATION))
    return folder


def picture_classifier(folder, **processor):
    torch.manual_seed(0)
    settings = transformers.ViTConfig(
        image_size=32, patch_size=8, initializer_range=0.3, id2label=dict(enumerate(ANIMALS)), **LAYERS
    )
    processor = processor or {"image_processor_type": "ConvNextImageProcessor", "size": 32, "crop_pct": 0.8}
    return _save_vision(folder, transformers.ViTForImageClassification(settings), processor)


def detector(folder):
    torch.manual_seed(1)
    settings = transformers.YolosConfig(
        image_size=[32, 32], patch_size=8, num_detection_tokens=6, initializer_range=0.3,
        id2label=dict(enumerate(["cat", "dog"])), **LAYERS,
    )  # fmt: skip
    model = transformers.YolosForObjectDetection(settings)
    with torch.no_grad():
        model.vit.embeddings.detection_tokens.normal_()
        model.class_labels_classifier.layers[-1].bias[-1] = -3
        model.bbox_predictor.layers[-1].weight *= 0.1
    size = {"shortest_edge": 32, "longest_edge": 64}
    return _save_vision(folder, model, {"image_processor_type": "YolosImageProcessor", "size": size})
