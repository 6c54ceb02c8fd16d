"""Translation and speech, against transformers' own text."""

import pytest
import torch

from packhouse_shared.errors import InputError
from tests.generation.models import END, ask, save_tokenizer
from tests.generation.speech import RATE, chirp, save_ctc

pytestmark = pytest.mark.slow


def test_t5_writes_the_models_text_from_a_cache(build):
    import transformers

    torch.manual_seed(0)
    sizes = {
        "d_model": 32,
        "d_kv": 16,
        "d_ff": 64,
        "num_layers": 1,
        "num_heads": 2,
        "initializer_factor": 1.5,
    }
    tokens = {"vocab_size": 288, "decoder_start_token_id": 257, "eos_token_id": END, "pad_token_id": 257}
    model = transformers.T5ForConditionalGeneration(transformers.T5Config(**sizes, **tokens)).eval()
    model.generation_config.suppress_tokens = list(range(94, 288))
    model.shared.weight.data *= 0.1  # Or each token would predict itself.
    model.save_pretrained(build.folder / "model")
    tokenizer = save_tokenizer(build.folder / "model")
    (build.folder / "texts.txt").write_text("One line\nAnd another\nA third\n")
    task = {"name": "text2text-generation", "context": 24, "prompt": "say: "}
    built = build(source={"huggingface": "model"}, task=task, samples="texts.txt").passed()

    assert "keep-portable" not in [repair.name for repair in built.package("executorch").repairs]
    written = model.generate(**tokenizer("say: good day", return_tensors="pt"), max_new_tokens=23)[0]
    true = tokenizer.decode(written, skip_special_tokens=True)
    assert len(set(true)) > 1
    assert ask(built, "executorch", "good day") == true
    assert ask(built, "coreml", "good day", max_tokens=4) == true[:4]
    with pytest.raises(InputError, match="has 25 tokens, and the package takes 1 to 24"):
        ask(built, "executorch", "x" * 20)


def test_whisper_transcribes_with_its_own_front_end_and_names_the_language_itself(build):
    import transformers

    torch.manual_seed(0)
    layers = {
        f"{part}_{key}": size
        for part in ("encoder", "decoder")
        for key, size in (("layers", 1), ("attention_heads", 2), ("ffn_dim", 64))
    }
    tokens = {"decoder_start_token_id": 257, "bos_token_id": END, "eos_token_id": END, "pad_token_id": END}
    model = transformers.WhisperForConditionalGeneration(
        transformers.WhisperConfig(
            vocab_size=288, d_model=32, max_source_positions=100, max_target_positions=16, init_std=0.3,
            begin_suppress_tokens=None, **layers, **tokens,
        )
    ).eval()  # fmt: skip
    model.generation_config = transformers.GenerationConfig(
        **tokens, max_length=16, is_multilingual=True, lang_to_id={"<|en|>": 258, "<|de|>": 259},
        task_to_id={"transcribe": 260, "translate": 261}, no_timestamps_token_id=287,
        suppress_tokens=[*range(94, END), *range(257, 288)], begin_suppress_tokens=[END],
    )  # fmt: skip
    folder, extractor = build.folder / "model", transformers.WhisperFeatureExtractor(chunk_length=2)
    model.save_pretrained(folder)
    extractor.save_pretrained(folder)
    tokenizer = save_tokenizer(folder)
    (build.folder / "sounds").mkdir()
    chirp(build.folder / "sounds/1.wav", 1.5)
    built = build(
        source={"huggingface": "model"}, task="automatic-speech-recognition", samples="sounds"
    ).passed()

    assert "steady-norms" in [repair.name for repair in built.package("coreml").repairs]
    wave = chirp(build.folder / "other.wav", 0.7)
    features = extractor(wave, sampling_rate=RATE, return_tensors="pt").input_features
    true = tokenizer.decode(model.generate(features, task="transcribe")[0], skip_special_tokens=True)
    assert len(true) > 3
    for target in ("coreml", "executorch"):
        found = built.run(target, "forward", audio=torch.from_numpy(wave))["features"]
        torch.testing.assert_close(found, features, atol=0.02, rtol=0)
    assert ask(built, "executorch", build.folder / "other.wav", "sound") == true

    # As ExecuTorch's speech runner calls it: from one token, with nothing forced.
    encoded = built.run("executorch", "encoder", features=features)
    step, written = built.session("executorch", "text_decoder"), [257]
    for position in torch.arange(3).split(1):
        logits = step(input_ids=torch.tensor([written[-1:]]), cache_position=position, **encoded)["logits"]
        written.append(int(logits.argmax()))
    assert written[1:] == [int(model.detect_language(features)), 260, 287]


def test_a_ctc_model_transcribes(build):
    transcribe = save_ctc(build.folder / "model")
    built = build(
        source={"huggingface": "model"}, task="automatic-speech-recognition", targets=["executorch"]
    ).passed()

    true = transcribe(chirp(build.folder / "other.wav", 1.3))
    assert len(true) > 3 and ask(built, "executorch", build.folder / "other.wav", "sound") == true
