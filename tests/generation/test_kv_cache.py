"""`source.kv_cache`, whose packages take every position and give every row."""

import pytest
import torch

from packhouse_shared.errors import PackhouseError
from tests.generation.models import greedy, save_causal, written_by_runner

pytestmark = pytest.mark.slow
PROMPT = "A prompt of more than eight tokens"


def test_the_runner_writes_the_models_text_and_no_format_runs_past_the_cache(build):
    model, tokenizer = save_causal(build.folder / "model", "mistral", sliding_window=12)
    built = build(
        source={"huggingface": "model", "kv_cache": 64},
        inputs={"input_ids": {"shape": [1, "1..8"]}},
        targets=["coreml", "executorch", "lite"],
    ).passed()
    assert written_by_runner(built.path("executorch"), PROMPT, 20) == greedy(model, tokenizer, PROMPT, 20)
    assert "llama::custom_sdpa.out" in built.package("executorch").operators
    for target in ("coreml", "executorch", "lite"):
        step, tokens = built.session(target), torch.tensor([[5, 9]])
        assert step(input_ids=tokens, cache_position=torch.tensor([62, 63]))["logits"].shape == (1, 2, 288)
        with pytest.raises(PackhouseError):
            step(input_ids=tokens, cache_position=torch.tensor([63, 64]))


@pytest.mark.parametrize(("kind", "settings"), [("llama", {}), ("gptj", {"rotary_dim": 8})])
def test_one_token_at_a_time_with_shared_attention_or_a_models_own(build, kind, settings):
    model, tokenizer = save_causal(build.folder / "model", kind, num_hidden_layers=1, **settings)
    built = build(source={"huggingface": "model", "kv_cache": 64}, targets=["executorch"]).passed()
    assert "keep-portable" not in [repair.name for repair in built.package("executorch").repairs]
    assert written_by_runner(built.path("executorch"), PROMPT, 20) == greedy(model, tokenizer, PROMPT, 20)
