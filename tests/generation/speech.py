"""A made-up recording, and a shrunk CTC model."""

import json

import numpy as np
import torch
from scipy.io import wavfile

RATE = 16_000


def chirp(path, seconds):
    time = np.arange(int(seconds * RATE)) / RATE
    wave = (0.3 * np.sin(2 * np.pi * (200 + 300 * seconds * time) * time)).astype(np.float32)
    wavfile.write(path, RATE, wave)
    return wave


def save_ctc(folder):
    """Gives transformers' own way from a wave to its text."""
    import transformers

    torch.manual_seed(0)
    symbols = ["<pad>", "<unk>", "<s>", "</s>", "|", *"ABCDEFG"]
    model = transformers.Wav2Vec2ForCTC(
        transformers.Wav2Vec2Config(
            vocab_size=len(symbols), hidden_size=16, num_hidden_layers=1, num_attention_heads=2,
            intermediate_size=32, conv_dim=(8, 8), conv_kernel=(40, 20), conv_stride=(40, 20),
            num_conv_pos_embeddings=4, num_conv_pos_embedding_groups=2, initializer_range=0.3,
        )
    ).eval()  # fmt: skip
    model.lm_head.bias.data[1:4] = -100
    model.save_pretrained(folder)
    (folder / "vocab.json").write_text(json.dumps({symbol: n for n, symbol in enumerate(symbols)}))
    tokenizer, extractor = (
        transformers.Wav2Vec2CTCTokenizer(folder / "vocab.json"),
        transformers.Wav2Vec2FeatureExtractor(),
    )
    tokenizer.save_pretrained(folder)
    extractor.save_pretrained(folder)

    def transcribe(wave):
        logits = model(**extractor(wave, sampling_rate=RATE, return_tensors="pt")).logits
        return " ".join(tokenizer.decode(logits[0].argmax(-1)).split())

    return transcribe
