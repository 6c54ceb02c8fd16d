"""A model that can't fit is refused before it is loaded."""

import json
import struct


def test_a_checkpoint_that_cannot_fit_is_refused_from_its_header(build, monkeypatch):
    monkeypatch.setenv("PACKHOUSE_JOB_MEMORY", "4 GB")
    (folder := build.folder / "large").mkdir()
    (folder / "config.json").write_text('{"model_type": "llama"}')
    header = json.dumps(
        {"w": {"dtype": "BF16", "shape": [10**5, 10**4], "data_offsets": [0, 2 * 10**9]}}
    ).encode()
    with (folder / "model.safetensors").open("wb") as file:
        file.write(struct.pack("<Q", len(header)) + header)
        file.truncate(file.tell() + 2 * 10**9)  # Sparse, so it takes no room.
    built = build(source={"huggingface": "./large"})
    assert "needs about 5.5 GB of memory, and the limit is 4" in built.manifest.failures[0].message
    assert not [event for event in built.events if event.message == "loading the model"]
