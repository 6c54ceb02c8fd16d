"""What a config for a task that writes text is refused for, before any model loads."""

import json

import pytest
import yaml

from packhouse_shared.config import load_config
from packhouse_shared.config.chat_files import Chat, read_chats
from packhouse_shared.errors import InputError

QUESTION = {"role": "user", "content": "Why?"}


def load(folder, **keys):
    usual = {
        "name": "m",
        "source": {"huggingface": "a/b"},
        "task": "text-generation",
        "targets": ["executorch"],
    }
    (folder / "m.yaml").write_text(yaml.safe_dump(usual | keys))
    return load_config(folder / "m.yaml").config


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"source": {"huggingface": "a/b", "kv_cache": 64}}, "set `task.context` instead"),
        (
            {"inputs": {"input_ids": {"shape": [1, 4]}}},
            "inputs: text-generation sets the package's interface",
        ),
        ({"targets": [{"format": "coreml", "compression": "int8-static"}]}, "use int8 or int4"),
        ({"targets": ["lite"]}, "is for coreml, and executorch on the CPU"),
        ({"task": {"name": "text-generation", "language": "en"}}, "only to automatic-speech-recognition"),
    ],
)
def test_what_cant_be_built_is_refused(tmp_path, keys, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, **keys)


def test_only_a_compressed_target_is_calibrated_and_given_the_looser_limit(tmp_path):
    assert load(tmp_path).task.calibration_tokens == 0
    config = load(tmp_path, targets=["coreml", {"format": "executorch", "compression": "int4"}])
    assert config.task.calibration_tokens > 0
    assert [config.gates_for(target).max_kl for target in config.targets] == [0.01, None]


def test_chats_are_read_as_people_save_them(tmp_path):
    lines = [{"Messages": [{"Role": "User", "Content": "Why?"}]}, [QUESTION], {"text": "Plain."}]
    (tmp_path / "c.jsonl").write_text("\ufeff" + "\r\n\r\n".join(map(json.dumps, lines)), encoding="utf-8")
    first, second, third = read_chats(tmp_path / "c.jsonl")
    assert (first, second) == (Chat([QUESTION], "c.jsonl:1"), Chat([QUESTION], "c.jsonl:3"))
    assert third.content == "Plain."


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("{messages: []}", "is not JSON"),
        ('{"prompt": "Why?"}', "needs a list of `messages`"),
        ('{"messages": [{"role": "user"}]}', "needs a `role` and a `content`"),
        ('{"messages": []}', "no message has the role `user`"),
    ],
)
def test_a_wrong_chat_is_named_by_its_line(tmp_path, line, message):
    (tmp_path / "c.jsonl").write_text(f"{json.dumps([QUESTION])}\n{line}\n")
    with pytest.raises(InputError, match=f"c.jsonl:2: .*{message}"):
        load(tmp_path, samples="c.jsonl")


@pytest.mark.parametrize(
    ("true", "found", "rate"),
    [
        ("It's late, Ann.", "its late ann", 0),
        ("one two three four", "one three for five", 0.75),
        ("你好世界", "你好视界", 0.25),
        ("", "noise", None),
    ],
)
def test_word_error_rate(true, found, rate):
    from packhouse_workers.tasks.parts.words import word_error_rate
    from packhouse_workers.tasks.protocol import Case

    assert word_error_rate([(Case(None, {"text": true}), {"text": found})]) == rate
