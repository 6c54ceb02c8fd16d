"""The tokenizer that ships with a package: the source's own, in one file, cut to the package's length."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer, normalizers

from packhouse_shared.config.inputs import largest
from packhouse_shared.errors import Cause, InputError, RefusedError
from packhouse_shared.interface import Dimension
from packhouse_shared.task_file import TOKENIZER_FILE, TokenizerRecord
from packhouse_shared.text import read_text

_FILES = (TOKENIZER_FILE, "vocab.txt", "vocab.json", "*.model")
# ExecuTorch's own tokenizer loads neither WordPiece nor Unigram.
_LIBRARIES = {
    "tokenizers": ("BPE", "WordPiece", "Unigram", "WordLevel"),
    "swift-transformers": ("BPE", "WordPiece", "Unigram"),
    "executorch": ("BPE",),
}
_AWKWARD_TEXTS = ("Ünïcode, CAPITALS & digits: 3.14!", "  two  spaces\tand a tab ", "東京 🙂 don't")
# Tables are often padded to a round size.
_SPARE_ROWS, _SPARE_SHARE = 512, 0.03


def has_tokenizer(folder: Path) -> bool:
    return any(any(folder.glob(pattern)) for pattern in _FILES)


def load_tokenizer(folder: Path) -> Any:
    import transformers

    try:
        return transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    except Exception as error:  # The Rust library raises no narrower one.
        reason = str(error).strip().split("\n")[0].replace(str(folder), "the model")
        raise InputError(f"the model's tokenizer doesn't load: {reason}") from None


def read_tokenizer(path: Path) -> Any:
    text = read_text(path)
    try:
        return Tokenizer.from_str(text)
    except Exception as error:
        raise InputError(f"{path.name} is not a tokenizer.json: {error}") from None


def standalone(own: Any, lowercase: bool = False) -> Any:
    """A copy that needs neither transformers nor the model's other files."""
    if not hasattr(own, "backend_tokenizer"):
        raise RefusedError(f"{type(own).__name__} is Python code, which can't be saved as a tokenizer.json")
    tokenizer = Tokenizer.from_str(own.backend_tokenizer.to_str())
    if lowercase:
        steps = [normalizers.Lowercase(), *filter(None, [tokenizer.normalizer])]
        tokenizer.normalizer = normalizers.Sequence(steps)
    return tokenizer


def pad_id(tokenizer: Any, own: Any, otherwise: int) -> int:
    known = [own and own.pad_token_id, (tokenizer.padding or {}).get("pad_id")]
    known += map(tokenizer.token_to_id, ("[PAD]", "<pad>"))
    return next((each for each in known if each is not None), otherwise)


def ship(tokenizer: Any, length: Dimension, pad_id: int, assets: Path) -> TokenizerRecord:
    """It cuts at the largest `length`, and pads only where that is the one length. None does neither."""
    tokenizer.no_padding()
    tokenizer.no_truncation()
    if length:
        tokenizer.enable_truncation(largest(length))
    if isinstance(length, int):
        tokenizer.enable_padding(length=length, pad_id=pad_id, pad_token=tokenizer.id_to_token(pad_id) or "")
    tokenizer.save(str(assets / TOKENIZER_FILE), pretty=False)
    algorithm = type(tokenizer.model).__name__
    return TokenizerRecord(
        algorithm=algorithm, libraries=[name for name, loads in _LIBRARIES.items() if algorithm in loads]
    )


def check_same(tokenizer: Any, own: Any, texts: Sequence[str], lowercase: bool = False) -> None:
    shipped = Tokenizer.from_str(tokenizer.to_str())
    shipped.no_padding()
    shipped.no_truncation()
    for text in (*_AWKWARD_TEXTS, *texts):
        try:
            found = shipped.encode(text).ids
            true = own(text.lower() if lowercase else text, verbose=False)["input_ids"]
        except Exception as error:
            raise RefusedError(f"the tokenizer fails on {text[:60]!r}: {error}") from None
        if found != true:
            finding = f"for {text[:60]!r} it gives {found[:8]}…, and the source's {true[:8]}…"
            raise RefusedError("the tokenizer to ship is not the source's", [Cause(finding)])


def check_belongs(own: Any, folder: Path, rows: int) -> None:
    """`rows` is the size of the model's table of tokens."""
    listed = folder / "vocab.txt"
    words = (
        listed.read_bytes().decode(errors="replace").replace("\r", "").split("\n")[:-1]
        if listed.is_file()
        else []
    )
    if own.vocab_size > rows or len(own) < rows - max(_SPARE_ROWS, _SPARE_SHARE * rows):
        finding = f"it has {len(own):,} tokens, and the model {rows:,}"
    elif words and (folder / TOKENIZER_FILE).is_file() and not _agree(own, words):
        finding = f"vocab.txt and {TOKENIZER_FILE} number their tokens differently"
    else:
        return
    hint = "restore the model's own files or, if this is right, name its tokenizer.json in `task.tokenizer`"
    raise RefusedError("the tokenizer seems to be another model's", [Cause(finding, hint=hint)])


def _agree(own: Any, words: list[str]) -> bool:
    numbers = own.get_vocab()
    return sum(numbers.get(word) == index for index, word in enumerate(words)) > len(words) * 0.9
