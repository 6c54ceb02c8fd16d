"""Samples for a language model as JSON Lines: each line has `messages`, as chat APIs do, or a `text`."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packhouse_shared.config.sample_files import MAX_SAMPLES, Item
from packhouse_shared.errors import InputError
from packhouse_shared.text import read_text


@dataclass(frozen=True)
class Chat:
    # Each has a `role` and a `content`.
    messages: list[dict[str, str]]
    place: str

    @property
    def question(self) -> str:
        return next(each["content"] for each in self.messages if each["role"] == "user")


def is_chat_file(path: Path) -> bool:
    return path.suffix.lower() == ".jsonl"


def read_chats(path: Path) -> list[Chat | Item]:
    lines = [(f"{path.name}:{number}", line) for number, line in enumerate(read_text(path).split("\n"), 1)]
    lines = [(place, line) for place, line in lines if line.strip()]
    if not lines:
        raise InputError(f"{path.name} holds no text")
    if len(lines) > MAX_SAMPLES:
        raise InputError(f"{path.name} holds too many samples; the limit is {MAX_SAMPLES:,}")
    return [_sample(*each) for each in lines]


def _sample(place: str, line: str) -> Chat | Item:
    try:
        entry = json.loads(line)
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{place}: this line is not JSON: {getattr(error, 'msg', 'it is too deep')}"
        ) from None
    fields = _fields(entry) if isinstance(entry, dict) else {"messages": entry}
    if isinstance(fields.get("text"), str) and fields["text"].strip():
        return Item("text", fields["text"], place)
    messages = fields.get("messages")
    if not isinstance(messages, list):
        raise InputError(f"{place}: a line needs a list of `messages`, or a `text`")
    chat = Chat([_message(place, each) for each in messages], place)
    if not any(each["role"] == "user" for each in chat.messages):
        raise InputError(f"{place}: no message has the role `user`")
    return chat


def _message(place: str, entry: Any) -> dict[str, str]:
    fields = _fields(entry) if isinstance(entry, dict) else {}
    if not all(isinstance(fields.get(key), str) for key in ("role", "content")):
        raise InputError(f"{place}: each message needs a `role` and a `content`, as text")
    return {"role": fields["role"].strip().lower(), "content": fields["content"]}


def _fields(entry: dict[str, Any]) -> dict[str, Any]:
    return {key.strip().lower(): value for key, value in entry.items()}
