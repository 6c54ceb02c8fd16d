"""Whatever writes to a user's folder leaves it all old or all new, and leaves other files alone."""

import errno
import itertools
import os
import posix
import random
import resource
import shutil
import signal
import sys
import traceback

import pytest

from packhouse import local
from packhouse.release.fetch import fetch
from packhouse.release.lockfile import Outcome, provenance_path, read_lock
from packhouse.release.rest import Envelope
from packhouse.web.report import write_report
from packhouse_shared import outdir, publishing
from packhouse_shared.config import load_config
from packhouse_shared.errors import InputError, MachineError
from packhouse_workers.pipeline import Context
from tests.operators.helpers import described, ops, write
from tests.release import stand_in
from tests.release.test_fetch import BOTH, from_cache
from tests.support.cli import packhouse

_WRITES = {"os.rename", "os.link", "os.symlink", "os.remove", "os.mkdir", "os.rmdir"}


def contents(folder):
    """What a reader finds."""
    files = {file.relative_to(folder).as_posix(): file for file in folder.rglob("*") if file.is_file()}
    return {name: file.read_bytes() for name, file in files.items() if not name.startswith(".packhouse")}


def in_child(work):
    """Its exit code."""
    if pid := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    try:
        work()
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def die_at(step, folder):
    """Just before this many changes to the folder."""
    steps = itertools.count()

    def watch(event, arguments):
        if event in _WRITES and str(folder) in str(arguments) and next(steps) == step:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(watch)


def build_into(project, out, config):
    """Converts once, so that a later call does nothing but publish."""
    loaded, made, staged = (
        load_config(project.folder / config),
        project.folder / f"{config}.out",
        project.folder / "staged",
    )
    if not made.exists():
        (made / "manifest.json").write_text(stand_in.build(loaded, made).to_text())
    shutil.rmtree(staged, ignore_errors=True)
    shutil.copytree(made, staged, copy_function=posix.link)
    with outdir.claim(out, loaded.config) as output:
        output.publish(staged, write_report)


def building(project, out):
    first = project.model(targets=["coreml", "lite"])
    second = project.model(version=2, targets=BOTH)
    return [lambda each=each: build_into(project, out, each) for each in (first, second)]


def fetching(project, out):
    locks = []
    for models in (["kept", "dropped"], ["kept", "added"]):
        project.check(*(project.model(name, size=5000, targets=BOTH) for name in models))
        locks.append(read_lock(project.lock)[0])
    return [lambda each=each: fetch(each, out, from_cache) for each in locks]


def merging(project, out):
    many = [f"aten::op{number}.out" for number in range(100)]
    files = [described(project.folder / f"{len(each)}.json", "executorch", each) for each in (many[:1], many)]
    return [lambda each=each: ops("merge", each, "--out", out) for each in files]


def locking(project, out):
    outcomes = []
    for version in (1, 2):
        verdict = project.check(project.model(version=version))
        signed = Envelope(payloadType="t", payload=str(version) * 5000, signatures=[])
        outcomes.append(Outcome(verdict, project.lock.read_text(), signed))
    return [lambda each=each: each.save(out / "packhouse.lock") for each in outcomes]


@pytest.fixture(params=[building, fetching, merging, locking])
def update(request, project):
    """A folder with an earlier result and a user's file, what replaces that, and what it then holds."""
    out, earlier = project.folder / "out", project.folder / "earlier"
    first, second = request.param(project, out)
    write(out / "coreml/notes.txt", "mine")
    first()
    shutil.copytree(out, earlier)
    second()
    new = contents(out)
    assert new["coreml/notes.txt"] == b"mine" and new != contents(earlier)

    def reset():
        shutil.rmtree(out)
        shutil.copytree(earlier, out)

    reset()
    return out, reset, second, new


@pytest.mark.slow
def test_a_kill_at_any_step_leaves_all_the_old_files_or_all_the_new(update):
    out, reset, replace, new = update
    old, seen = contents(out), []
    generator = random.Random(0)
    for step in itertools.accumulate(generator.randint(1, 7) for _ in itertools.count()):
        code = in_child(lambda step=step: (die_at(step, out), replace()))
        if code == 0:
            break
        assert code == -signal.SIGKILL
        found = contents(out)
        assert found in (old, new), step
        seen.append(found == new)
        with publishing.claim(out):
            assert contents(out) == found
        assert not [path for path in out.rglob("*") if path.is_symlink()]
        replace()
        assert contents(out) == new
        reset()
    assert seen == sorted(seen) and set(seen) == {False, True}


def test_a_full_disk_leaves_the_earlier_result_and_names_the_folder(update):
    out, _, replace, new = update
    old = contents(out)

    def with_no_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4000, 4000))
        with pytest.raises((MachineError, AssertionError), match=f"{out}: file too large"):
            replace()

    assert in_child(with_no_room) == 0
    assert contents(out) == old and not (out / ".packhouse-writing").exists()
    replace()
    assert contents(out) == new


def test_a_file_system_with_no_links_is_written_all_the_same(update, monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.EPERM, "Operation not permitted")

    out, _, replace, new = update
    monkeypatch.setattr(os, "link", refuse)
    replace()
    assert contents(out) == new


@pytest.mark.parametrize(
    ("theirs", "words"),
    [
        ("executorch/Sentiment.pte", "is in the way"),
        ("rejected/coreml/Sentiment.mlpackage/Manifest.json", "is in the way"),
        ("executorch/selected_operators.yaml", "is in the way"),
        ("coreml", "is in the way"),
        ("manifest.json", "not a packhouse manifest"),
    ],
)
def test_a_build_is_refused_before_any_work_where_it_would_overwrite_a_file(project, theirs, words):
    out, loaded = project.folder / "out", load_config(project.folder / project.model(targets=BOTH))
    write(out / theirs, "mine")
    with pytest.raises(InputError, match=words), outdir.claim(out, loaded.config):
        pytest.fail("the work began")
    assert contents(out) == {theirs: b"mine"}


def test_a_build_spares_another_models_packages_and_a_build_in_progress(project):
    out, other = project.folder / "out", project.folder / project.model("other")
    build_into(project, out, project.model())
    before = contents(out)
    assert "another model, 'sentiment'" in packhouse("build", other, "--out", out, expect=2).stderr
    with outdir.claim(out), pytest.raises(InputError, match="another packhouse command is writing"):
        build_into(project, out, project.model(version=2))
    write(out / "lite/Model.ptl", "mine")
    with pytest.raises(InputError, match=r"Model\.ptl is in the way"):
        build_into(project, out, project.model(targets=["lite"]))
    assert contents(out) == before | {"lite/Model.ptl": b"mine"}


@pytest.mark.parametrize("merged_before", [False, True])
def test_a_merge_spares_a_build_file_that_someone_wrote(tmp_path, merged_before):
    out = tmp_path / "out"
    if merged_before:
        ops("merge", described(tmp_path / "a.json", "executorch", ["aten::add.out"]), "--out", out)
    write(out / "executorch/BUCK", "cxx_library(name = 'mine')")
    before = contents(out)
    model = described(tmp_path / "b.json", "executorch", ["aten::mm.out"])
    assert "BUCK is in the way" in ops("merge", model, "--out", out, expect=2).text
    assert contents(out) == before


def test_a_library_replaces_only_a_list_that_it_wrote(tmp_path):
    for operator in ("aten::add.Tensor", "aten::relu"):
        ops("library", write(tmp_path / "rules.yaml", [{"name": "a", "ops": [operator]}]), "--out", tmp_path)
    write(tmp_path / "model_operators.yaml", "operators: {}  # mine")
    assert "in the way" in ops("library", tmp_path / "rules.yaml", "--out", tmp_path, expect=2).text


def test_a_signature_stays_only_with_the_lock_that_it_signs(project):
    signed = provenance_path(project.lock)
    model = project.model()
    project.check(model)
    signed.write_text("{}")
    project.check(model)
    assert signed.exists()
    project.check(project.model(version=2))
    assert not signed.exists()


@pytest.mark.slow
def test_a_disk_that_fills_under_the_model_is_no_verdict_on_it(tmp_path, warm_children):
    write(tmp_path / "m.py", "import torch\ndef build(): torch.save(torch.ones(9999), '/dev/full')")
    config = write(tmp_path / "m.yaml", {"name": "m", "source": {"python": "m.py:build"}, "targets": "lite"})
    with pytest.raises(MachineError, match="no room to write in"):
        local.build(config, tmp_path / "out", Context(warm_children))
    assert contents(tmp_path / "out") == {}
