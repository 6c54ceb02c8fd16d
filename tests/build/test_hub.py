"""The hub's own client, against a small hub on this machine."""

import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from huggingface_hub import constants, get_session

from packhouse_shared.errors import InputError, MachineError
from packhouse_workers.sources import hub

COMMIT = "ab" * 20
SHARDS = [f"model.safetensors-0000{number}-of-00002.safetensors" for number in (1, 2)]
WANTED = [
    *SHARDS, "config.json", "source.spm", "bpe.codes", "1_Pooling/config.json", "2_Dense/model.safetensors",
]  # fmt: skip
UNWANTED = ["consolidated.safetensors", "pytorch_model.bin", "modeling.py", "2_Dense/pytorch_model.bin"]
FILES = {name: name.encode() for name in WANTED + UNWANTED}
INDEX = "model.safetensors.index.json"
FILES[INDEX] = json.dumps({"weight_map": dict(zip("ab", SHARDS, strict=True))}).encode()


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        path = unquote(urlsplit(self.path).path)
        model = re.search(r"/org/(\w+)", path)[1]
        is_allowed = self.headers.get("Authorization") == "Bearer hf_secret"
        if model == "missing" or (model == "private" and not is_allowed):
            self.answer(401, {"X-Error-Code": "RepoNotFound"})
        elif model == "garbled":
            self.answer(200, {"Content-Encoding": "gzip"}, b"not gzip")
        elif model == "portal":
            self.answer(200, {}, b"<html>Sign in</html>")
        elif path.endswith("/revision/nowhere"):
            self.answer(404, {"X-Error-Code": "RevisionNotFound"})
        elif "/tree/" in path:
            tree = [
                {"type": "file", "path": name, "size": len(data), "oid": hashlib.sha1(data).hexdigest()}
                for name, data in FILES.items()
            ]
            self.answer(200, {}, json.dumps(tree).encode())
        elif "/resolve/" not in path:
            self.answer(200, {}, json.dumps({"id": f"org/{model}", "sha": COMMIT}).encode())
        elif model == "gated":
            self.answer(403, {"X-Error-Code": "GatedRepo"})
        else:
            data = FILES[path.partition(f"/{COMMIT}/")[2]]
            self.answer(200, {"X-Repo-Commit": COMMIT, "ETag": hashlib.sha1(data).hexdigest()}, data)

    def do_HEAD(self):
        self.do_GET()

    def answer(self, status, headers, body=b""):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def small_hub(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        url = f"http://127.0.0.1:{server.server_port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", url)

        def stays_here(request):
            if not str(request.url).startswith(f"{url}/"):
                pytest.fail(f"{request.url} is not the small hub")

        hooks = get_session().event_hooks
        monkeypatch.setitem(hooks, "request", [stays_here, *hooks["request"]])
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setenv("HF_TOKEN", "hf_other")
        yield
        server.shutdown()


def test_a_model_gets_the_shards_of_its_index_and_its_tokenizer_but_no_code_or_pickle(tmp_path):
    assert hub.fetch("org/open", None, tmp_path / "model") == COMMIT
    found = {str(file.relative_to(tmp_path / "model")): file for file in tmp_path.glob("model/**/*.*")}
    assert {name: file.read_bytes() for name, file in found.items()} == {
        name: FILES[name] for name in (*WANTED, INDEX)
    }


def test_every_file_that_a_tokenizer_of_transformers_names_is_fetched():
    models = Path(find_spec("transformers").origin).parent / "models"
    tables = (
        table
        for file in models.glob("*/tokenization_*.py")
        for table in re.findall(r"^VOCAB_FILES_NAMES = \{(.*?)\}", file.read_text(), re.M | re.S)
    )
    names = {name for table in tables for name in re.findall(r': "([^"]+)"', table)}
    assert {"target.spm", "prophetnet.tokenizer"} <= names
    assert [name for name in names if not name.endswith(hub.SETTINGS_SUFFIXES)] == []


def test_a_private_models_commit_is_asked_for_with_the_token(monkeypatch):
    assert hub.current_commit("org/private", None) is None
    monkeypatch.setenv("HF_TOKEN", "hf_secret")
    assert hub.current_commit("org/private", None) == COMMIT
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert hub.current_commit("org/private", None) is None


@pytest.mark.parametrize(
    ("model", "revision", "kind", "message"),
    [
        ("gated", None, InputError, "org/gated is gated; accept its terms"),
        ("missing", None, InputError, "check the spelling"),
        ("open", "nowhere", InputError, "has no revision 'nowhere'"),
        ("garbled", None, MachineError, "can't fetch org/garbled from the hub"),
        ("portal", None, MachineError, "can't fetch org/portal from the hub"),
    ],
)
def test_a_failure_says_what_to_do(tmp_path, model, revision, kind, message):
    assert hub.current_commit(f"org/{model}", revision) == (COMMIT if model == "gated" else None)
    with pytest.raises(kind, match=message):
        hub.fetch(f"org/{model}", revision, tmp_path / "model")
