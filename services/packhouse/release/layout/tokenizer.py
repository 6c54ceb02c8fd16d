"""Reads from a `tokenizer.json` how generated code must set up its tokenizer."""

import json
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True)
class TokenizerSetup:
    # The special tokens around a text's own.
    before: list[int]
    after: list[int]
    # The generated class that gives the same tokens as the file. With none, the app brings a tokenizer.
    kind: Literal["WordPiece", "BytePairs"] | None = None
    options: dict[str, bool | int | str] = field(default_factory=dict)


def read_setup(content: bytes) -> TokenizerSetup:
    file = json.loads(content)
    normalizers, splitters = _steps(file, "normalizer"), _steps(file, "pre_tokenizer")
    model, closers = file["model"], _steps(file, "post_processor")
    before, after = _special_tokens(closers)
    shape = [model["type"], *(each["type"] for each in (*normalizers, *splitters))]
    if any(
        each["single_word"] or each["rstrip"] or (each["normalized"] and normalizers)
        for each in file["added_tokens"]
    ):
        return TokenizerSetup(before, after)
    if [name for name in shape if name != "Lowercase"] == ["WordPiece", "BertNormalizer", "BertPreTokenizer"]:
        bert = next(each for each in normalizers if each["type"] == "BertNormalizer")
        options = {
            "cleans": bert["clean_text"],
            "splitsChinese": bert["handle_chinese_chars"],
            "stripsAccents": bert["lowercase"] if bert["strip_accents"] is None else bert["strip_accents"],
            "lowercases": bert["lowercase"] or "Lowercase" in shape,
            "unknown": model["unk_token"],
            "continuation": model["continuing_subword_prefix"],
            "longestWord": model["max_input_chars_per_word"],
        }
        return TokenizerSetup(before, after, "WordPiece", options)
    unusual = ("dropout", "continuing_subword_prefix", "end_of_word_suffix", "ignore_merges")
    if shape == ["BPE", "ByteLevel"] and splitters[0]["use_regex"] and not any(map(model.get, unusual)):
        options = {
            "addsSpace": splitters[0]["add_prefix_space"],
            "trimsSpans": any(each.get("trim_offsets") for each in closers),
            "keepsFirstSpace": any(each.get("add_prefix_space") for each in closers),
        }
        return TokenizerSetup(before, after, "BytePairs", options)
    return TokenizerSetup(before, after)


def token_texts(content: bytes, tokens: Collection[int]) -> list[str]:
    """Of those that are special tokens."""
    return [each["content"] for each in json.loads(content)["added_tokens"] if each["id"] in tokens]


def _steps(file: dict[str, Any], key: str) -> list[dict[str, Any]]:
    def flat(step: dict[str, Any]) -> list[dict[str, Any]]:
        if step["type"] != "Sequence":
            return [step]
        inner = next(value for value in step.values() if isinstance(value, list))
        return [each for part in inner for each in flat(part)]

    return flat(file[key]) if file[key] else []


def _special_tokens(closers: list[dict[str, Any]]) -> tuple[list[int], list[int]]:
    for step in closers:
        if "cls" in step:
            return [int(step["cls"][1])], [int(step["sep"][1])]
        if step["type"] == "TemplateProcessing":
            sides: list[list[int]] = [[]]
            for part in step["single"]:
                if "Sequence" in part:
                    sides.append([])
                else:
                    sides[-1] += map(int, step["special_tokens"][part["SpecialToken"]["id"]]["ids"])
            return sides[0], sides[-1]
    return [], []
