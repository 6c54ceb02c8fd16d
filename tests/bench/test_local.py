"""`packhouse bench` on this machine, with its real child process."""

import json
import signal
import statistics
import threading

import psutil
import pytest

from packhouse_shared.bench.cases import Case
from packhouse_shared.bench.schedule import Limits
from packhouse_workers.bench.procedure import time_case
from packhouse_workers.bench.session import Session, Setup
from tests.support.cli import packhouse
from tests.support.servers import wait_for

pytestmark = pytest.mark.slow

QUICK = Case("aten.relu.default", "((T([8], f32),), {})")
# It takes no memory, and hours.
ENDLESS = Case("aten.sum.default", "((T([10000000, 10000000], f32, stride=(0, 0)),), {})")
LOG = """\
Operator: aten.mm.default
cnt: 3, ((T([64, 32], f16), T([32, 16], f16)), {})
Operator: aten.relu_.default
cnt: 2, ((T([1000], f16),), {})
cnt: 1, ((T([1000000, 1000000], f16),), {})
"""


def bench(folder, *arguments, expect=0):
    env = {"PACKHOUSE_CACHE_DIR": str(folder / "cache")}
    return packhouse("bench", *arguments, cwd=folder, env=env, expect=expect)


def test_a_run_gives_its_figures_and_the_next_model_reuses_them(tmp_path):
    (tmp_path / "a.txt").write_text(LOG)
    (tmp_path / "b.txt").write_text(
        LOG.replace("f16", "f32") + "Operator: aten.nothing.default\ncnt: 1, ((), {})"
    )
    options = ("--dtype", "float32", "--threads", "1", "--precision", "0.5", "--json")
    run = json.loads(bench(tmp_path, "a.txt", *options).stdout)
    product, relu, huge = run["cases"]
    assert (product["args"], product["count"]) == ("((T([64, 32], f32), T([32, 16], f32)), {})", 3)
    assert product["median_us"] == pytest.approx(statistics.median(product["samples_us"]), abs=1e-3)
    assert product["gflop_per_s"] == pytest.approx(2 * 64 * 32 * 16 / product["median_us"] / 1e3)
    assert product["share_of_peak_flops"] == product["gflop_per_s"] / run["peak"]["gflop_per_s"]["float32"]
    assert relu["share_of_peak_bandwidth"] == pytest.approx(8 / relu["median_us"] / run["peak"]["gb_per_s"])
    assert (huge["status"], huge["median_us"]) == ("skipped", None) and "4,000.0 GB" in huge["reason"]
    total = pytest.approx(3 * product["median_us"] + 2 * relu["median_us"])
    assert run["totals"]["models"] == [{"name": "a", "total_us": total, "calls": 6, "timed_calls": 5}]

    *again, unknown = json.loads(bench(tmp_path, "b.txt", *options, expect=1).stdout)["cases"]
    assert (unknown["status"], unknown["reused"]) == ("failed", False)
    for first, second in zip((product, relu), again, strict=False):
        assert second["reused"] != first["noisy"]
        assert first["noisy"] or second["samples_us"] == first["samples_us"]


def test_check_calls_each_case_and_times_none(tmp_path):
    (tmp_path / "a.txt").write_text(LOG + "cnt: 1, ((T([2], f16), 1), {})")
    table = bench(tmp_path, "a.txt", "--check", "--device", "meta", expect=1).stdout
    assert "3 ok, 1 failed" in table and "too many arguments" in table and "median" not in table


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["missing.txt"], "missing.txt: no such file"),
        (["a.txt", "--device", "gpu"], "unknown device 'gpu'"),
        (["a.txt", "--budget", "soon"], "--budget: 'soon' is not a length of time"),
        (["a.txt", "--dtype", "int8"], "--dtype"),
        (["a.txt", "--write-log", "a.txt"], "one of the files being read"),
    ],
)
def test_bad_input_exits_2(tmp_path, arguments, words):
    (tmp_path / "a.txt").write_text(LOG)
    assert words in bench(tmp_path, *arguments, expect=2).stderr
    assert (tmp_path / "a.txt").read_text() == LOG


def test_a_case_that_crashes_or_hangs_fails_alone():
    earlier = set(psutil.Process().children())
    with Session(Setup(threads=1)) as session:
        (child,) = set(psutil.Process().children()) - earlier

        def crash_once_busy(idle=child.cpu_times().user):  # noqa: B008
            wait_for(lambda: child.cpu_times().user > idle + 0.1, "the case to start")
            child.send_signal(signal.SIGSEGV)

        threading.Thread(target=crash_once_busy).start()
        crashed = session.run(ENDLESS)
        assert crashed.status == "failed" and "Segmentation fault" in crashed.reason
        assert session.run(QUICK).median_us
        slow = time_case(session, ENDLESS, Limits(skip_slower_than_seconds=0.2))
        assert (slow.status, slow.reason) == ("skipped", "left out: stopped at the limit of 0.2 s")
        hung = session.run(ENDLESS, timeout=0.2)
        assert (hung.status, hung.reason) == ("failed", "stopped after 0.2 s")
    assert set(psutil.Process().children()) <= earlier
