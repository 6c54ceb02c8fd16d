"""Try it, with the real pipeline and a model whose answers are known."""

import re

import pytest
from PIL import Image
from playwright.sync_api import expect
from sqlalchemy import select, update

from packhouse_shared.config import load_config
from packhouse_shared.records import tables
from tests.generation.models import greedy, save_causal
from tests.generation.speech import chirp, save_ctc
from tests.support.servers import wait_for
from tests.support.service import Service
from tests.web.seeding import sign_in, visitor

pytestmark = pytest.mark.slow

MODEL = """
import torch

class Strongest(torch.nn.Module):
    def forward(self, picture):
        return 4 * picture.mean((2, 3))

def build():
    return Strongest(), (torch.rand(1, 3, 8, 8),)
"""
CONFIG = """
name: colours
source: {python: "model.py:build"}
task: image-classification
inputs: {picture: {shape: [1, 3, 8, 8], image: {mean: [0, 0, 0], std: [1, 1, 1]}}}
labels: [red, green, <b>blue</b>]
samples: pictures
targets: [{format: coreml, precision: fp32}]
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    (folder / "model.py").write_text(MODEL)
    (folder / "model.yaml").write_text(CONFIG)
    (folder / "pictures").mkdir()
    for colour in ("red", "lime", "blue"):
        Image.new("RGB", (40, 30), colour).save(folder / f"pictures/{colour}.png")
    return folder


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with Service(tmp_path_factory.mktemp("service"), quick=False, allow_unsandboxed=True) as running:
        yield running


@pytest.fixture(scope="module")
def token(service):
    return service.token(project="owner")


@pytest.fixture(scope="module")
def address(service, token, folder):
    client = service.client(token)
    build = client.wait(client.submit_config(load_config(folder / "model.yaml")).id)
    assert build.status == "succeeded", build.error or build.manifest.failures
    return f"/builds/{build.id}"


def test_a_picture_gets_the_packages_answer_and_another_file_its_fault(
    tab, service, token, address, tmp_path
):
    # Larger than any other form may be.
    Image.new("RGB", (1200, 900), (0, 0, 255)).save(tmp_path / "sky.bmp")
    (tmp_path / "notes.png").write_text("no picture")
    sign_in(tab, service, token, address)
    expect(tab.locator(".answer img").first).to_have_js_property("complete", True)

    tab.get_by_label("A picture").set_input_files(tmp_path / "sky.bmp")
    tab.get_by_role("button", name="Run").click()
    # The softmax of 0, 0 and 4.
    expect(tab.locator("#trial pre")).to_contain_text(re.compile(r"^\s*96.5%\s+<b>blue</b>\s+1.8%"))
    expect(tab.locator("#trial img")).to_have_js_property("naturalWidth", 1200)

    tab.get_by_label("A picture").set_input_files(tmp_path / "notes.png")
    tab.get_by_role("button", name="Run").click()
    expect(tab.locator("#trial")).to_contain_text(re.compile(r"failed[\s\S]*the picture"))


def test_a_typed_text_gets_the_models_own_reply(tab, service, token, tmp_path):
    model, tokenizer = save_causal(tmp_path / "model", "llama")
    (tmp_path / "texts.txt").write_text("One line of text.\nAnd another one.\n")
    (tmp_path / "model.yaml").write_text(
        "{name: writer, source: {huggingface: model}, task: {name: text-generation, context: 64},"
        " samples: texts.txt, targets: executorch}"
    )
    client = service.client(token)
    build = client.wait(client.submit_config(load_config(tmp_path / "model.yaml")).id)
    assert build.status == "succeeded", build.error or build.manifest.failures
    sign_in(tab, service, token, f"/builds/{build.id}")
    tab.get_by_label("A text").fill(typed := "Café\n<b>?")
    tab.get_by_label("As a chat").check()
    tab.get_by_role("button", name="Run").click()
    expect(tab.locator("#trial .status")).to_have_text(re.compile("succeeded|failed"))
    reply = greedy(model, tokenizer, f"[user] {typed}<|end|>[assistant]", 8)
    assert reply and reply in tab.locator("#trial").inner_text()
    expect(tab.get_by_label("A text")).to_have_value(typed)


def test_a_recording_gets_the_models_own_transcript(tab, service, token, tmp_path):
    true = save_ctc(tmp_path / "model")(chirp(tmp_path / "said.wav", 1.3))
    (tmp_path / "model.yaml").write_text(
        "{name: ears, source: {huggingface: model}, task: automatic-speech-recognition, targets: executorch}"
    )
    client = service.client(token)
    build = client.wait(client.submit_config(load_config(tmp_path / "model.yaml")).id)
    sign_in(tab, service, token, f"/builds/{build.id}")
    tab.get_by_label("A WAV recording").set_input_files(tmp_path / "said.wav")
    tab.get_by_role("button", name="Run").click()
    expect(tab.locator("#trial pre")).to_have_text(true)


def test_a_try_needs_its_scope_and_project_and_ends_when_its_worker_is_lost(service, token, address, folder):
    red = (folder / "pictures/red.png").read_bytes()

    def post(http, content=red, target="coreml"):
        return http.post(f"{address}/trials", data={"target": target}, files={"input": ("a.png", content)})

    owner, stranger = visitor(service, token), visitor(service, service.token())
    reader = visitor(service, service.token("read", project="owner"))
    assert "Try it" not in reader.get(address).text
    assert [post(each).status_code for each in (reader, stranger, service.http())] == [403, 404, 403]
    assert [post(owner, b"").status_code, post(owner, target="lite").status_code] == [422, 422]
    assert post(owner, bytes(33 << 20)).status_code == 413

    page = post(owner).headers["location"]
    picture = f"{address}/trials/{re.search('trial=(.*)#', page)[1]}/input"
    assert (owner.get(picture).status_code, stranger.get(picture).status_code) == (200, 404)
    wait_for(
        lambda: "succeeded</span>" in owner.get(page).text.partition('id="trial"')[2][:200], "the answer"
    )
    with service.database.write() as connection:
        connection.execute(
            update(tables.trials).values(status="running", result=None, due_at=0, created_at=0)
        )
    assert "Its worker was lost" in owner.get(page).text
    service.run("gc")
    with service.database.read() as connection:
        assert connection.execute(select(tables.trials)).all() == []
