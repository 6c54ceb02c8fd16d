from tests.deploy.files import ROOT, images


def test_the_build_context_holds_just_what_is_copied():
    copied = {
        source for image in images().values() for text in image.all("COPY") for source in text.split()[:-1]
    }
    lines = (ROOT / ".dockerignore").read_text().splitlines()
    assert "*" in lines
    assert {line[1:] for line in lines if line.startswith("!")} == copied
    assert [source for source in copied if not (ROOT / source).exists()] == []


def test_each_image_with_torch_takes_it_from_the_index_given():
    for target in ("worker", "runner"):
        assert '--index-url "$TORCH_INDEX" torch' in " ".join(images()[target].all("RUN"))
    assert " g++ " in " ".join(images()["runner"].all("RUN"))
