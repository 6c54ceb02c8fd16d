"""`task: text-generation`, against transformers' own text."""

import json

import pytest
import torch

from packhouse_shared.errors import InputError
from packhouse_shared.readers.mil import read_model
from packhouse_workers.bench.packages import time_package, work_for_file
from tests.generation.models import ask, greedy, save_causal, written_by_runner

pytestmark = pytest.mark.slow
# Longer than the 128 tokens that go in at once.
LONG_PROMPT = "The quick brown fox jumps over the lazy dog. " * 3


def config(context=160, **others):
    return {
        "source": {"huggingface": "model"},
        "task": {"name": "text-generation", "context": context},
    } | others


def test_both_runners_write_the_models_text_though_its_norms_would_overflow(build):
    model, tokenizer = save_causal(
        build.folder / "model", "gemma3_text", head_dim=16, sliding_window=24,
        layer_types=["sliding_attention", "full_attention"], table_gain=400,
    )  # fmt: skip
    built = build(**config()).passed()
    true = greedy(model, tokenizer, LONG_PROMPT, 12)
    assert written_by_runner(built.path("executorch"), LONG_PROMPT, 12) == true
    assert built.package("executorch").verification.task.figures["runner_agreement"] == 1
    repairs = [repair.name for repair in built.package("coreml").repairs]
    assert "steady-norms" in repairs and "keep-fp32" not in repairs

    # As swift-transformers drives it.
    function = read_model(built.path("coreml")).function(None)
    assert [each.name for each in function.inputs] == ["inputIds", "causalMask"]
    assert [each.name for each in function.states] == ["keyCache", "valueCache"]
    step, ids = built.session("coreml"), tokenizer(LONG_PROMPT, return_tensors="pt").input_ids
    rows = [
        step(input_ids=ids[:, start:end], causal_mask=torch.zeros(1, 1, 1, end + 1))["logits"]
        for start, end in ((0, 130), (130, 131), (131, 132))
    ]
    torch.testing.assert_close(torch.cat(rows, 1), model(ids[:, :132]).logits, atol=0.1, rtol=0)

    framed = "[user] Hello<|end|>[assistant]"
    for target in ("coreml", "executorch"):
        assert ask(built, target, "Hello", chat=True, max_tokens=6) == greedy(model, tokenizer, framed, 6)
    with pytest.raises(InputError, match="takes 135 of the context's 160 tokens, and 26 more are asked for"):
        ask(built, "executorch", LONG_PROMPT, max_tokens=26)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("qwen3", {"head_dim": 32}),
        ("phi3", {"sliding_window": 20}),
        ("gemma2", {"head_dim": 16, "sliding_window": 20, "attn_logit_softcapping": 2.0}),
        ("gpt2", {}),
    ],
)
def test_other_kinds_of_model_match_token_for_token(build, kind, settings):
    model, tokenizer = save_causal(build.folder / "model", kind, num_hidden_layers=1, **settings)
    built = build(**config(64, targets=["executorch"])).passed()
    prompt = LONG_PROMPT[:30]
    assert written_by_runner(built.path("executorch"), prompt, 24) == greedy(model, tokenizer, prompt, 24)
    if kind == "gpt2":
        path = built.path("executorch")
        (result,) = time_package(build.children, *work_for_file(path, []), path)
        assert result.tokens_per_second == pytest.approx(1e6 / result.median_us, rel=0.01)
        assert result.prompt_tokens_per_second > result.tokens_per_second


def test_calibrated_4_bits_beat_plain_rounding_and_a_tied_table_is_stored_once(build):
    save_causal(
        build.folder / "model", "llama", num_hidden_layers=1, tie_word_embeddings=True, initializer_range=0.1
    )
    chats = [
        {"messages": [{"role": "user", "content": f"Count to {n}."}, {"role": "assistant", "content": "No."}]}
        for n in range(4)
    ]
    (build.folder / "chats.jsonl").write_text("\n".join(map(json.dumps, chats)))
    targets = [{"format": "executorch", "compression": "int4", "skip_repairs": "widen-layers"}]
    figures = []
    for tokens in (0, 2048):
        given = config(96, targets=targets, samples="chats.jsonl")
        given["task"]["calibration_tokens"] = tokens
        built = build(**given, gates={"min_next_token_agreement": 0}).passed()
        figures.append(built.package("executorch").verification.task.figures["kl"])
    assert 0 < figures[1] < 0.7 * figures[0]

    from packhouse_shared.readers.pte import read_pte

    table = max(read_pte(built.path("executorch")).named_data.values(), key=lambda span: span.size)
    content = built.path("executorch").read_bytes()
    assert table.size == 288 * 64 and content.count(content[table.offset : table.offset + table.size]) == 1


def test_a_package_that_predicts_other_tokens_fails_and_auto_takes_a_wider_one(build):
    save_causal(build.folder / "model", "llama", num_hidden_layers=1, initializer_range=0.5)
    target = {"format": "coreml", "compression": "palette1", "skip_repairs": "keep-fp32"}
    auto = {"name": "auto", "format": "executorch", "compression": "auto"}
    given = config(32, targets=[target, auto])
    given["task"]["calibration_tokens"] = 0
    built = build(**given)
    assert built.package("auto").verification.passed
    assert built.package("auto").details["recipe"]["compression"] == "int8"
    assert "max_kl" in [gate.name for gate in built.package("coreml").gates if not gate.passed]
