"""Shrunk models with random weights, saved as a Hugging Face folder, and transformers' own answers."""

import torch

END = 256
_SIZES = {
    "vocab_size": 288,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
    "initializer_range": 0.2,
    "bos_token_id": END,
    "eos_token_id": END,
    "pad_token_id": END,
}
_CHAT = (
    "{% for each in messages %}[{{ each.role }}] {{ each.content }}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}[assistant]{% endif %}"
)


def save_tokenizer(folder):
    """One token for each byte, and 32 special ones."""
    import tokenizers
    import transformers

    level = tokenizers.pre_tokenizers.ByteLevel
    bytewise = tokenizers.Tokenizer(
        tokenizers.models.BPE({byte: number for number, byte in enumerate(sorted(level.alphabet()))}, [])
    )
    bytewise.pre_tokenizer, bytewise.decoder = level(add_prefix_space=False), tokenizers.decoders.ByteLevel()
    bytewise.add_special_tokens(["<|end|>", *(f"<|{number}|>" for number in range(31))])
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=bytewise, bos_token="<|end|>", eos_token="<|end|>", chat_template=_CHAT
    )
    tokenizer.save_pretrained(folder)
    return tokenizer


def save_causal(folder, kind, table_gain=1, **settings):
    """It writes only ASCII letters, so that each token is a text of its own."""
    import transformers

    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **_SIZES | {"tie_word_embeddings": False} | settings)
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()
    tokenizer = save_tokenizer(folder)
    others = [n for n in range(288) if not (tokenizer.decode(n).isascii() and tokenizer.decode(n).isalpha())]
    if not config.tie_word_embeddings:
        model.get_output_embeddings().weight.data[others] *= 0.1
    model.get_input_embeddings().weight.data *= table_gain
    model.save_pretrained(folder)
    return model, tokenizer


def greedy(model, tokenizer, prompt, count):
    ids = tokenizer(prompt, return_tensors="pt").input_ids
    written = model.generate(ids, do_sample=False, max_new_tokens=count)[0, ids.shape[1] :]
    return tokenizer.decode(written, skip_special_tokens=True)


def written_by_runner(package, prompt, count):
    import executorch.extension.llm.custom_ops.custom_ops  # noqa: F401
    from executorch.extension.llm.runner import GenerationConfig, TextLLMRunner

    pieces = []
    runner = TextLLMRunner(str(package), str(package.parent / "assets/tokenizer.json"))
    runner.generate(prompt, GenerationConfig(echo=False, max_new_tokens=count, temperature=0), pieces.append)
    return "".join(pieces)


def ask(built, target, content, kind="text", chat=False, max_tokens=None):
    """What `packhouse run` answers."""
    from packhouse_workers.stages.run import answer

    package = built.path(target)
    return answer(str(package), str(package.parent / "assets"), kind, str(content), chat, max_tokens)[
        "answer"
    ]["text"]
