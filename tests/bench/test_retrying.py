"""Noisy cases are timed again once the core is quiet."""

import os
import sys
from dataclasses import replace

import pytest

from packhouse_shared.bench.cases import Case
from packhouse_shared.bench.results import Device, Measurement
from packhouse_workers.bench.probe import Probe
from packhouse_workers.bench.procedure import confirm, retry_noisy
from packhouse_workers.bench.session import Session

CASES = {0: Case("aten.relu.default", "((T([4], f32),), {})")}


def result(median_us, probe_us, noisy=False):
    return Measurement(status="ok", median_us=median_us, probe_us=probe_us, noisy=noisy, seconds=0.01)


class Replayed(Session):
    """Gives the results in turn, on a core whose quiet probe takes 5 us."""

    device = Device("cpu", "any", "any", 1, {})

    def __init__(self, *results):
        self.left, self._best_probe_us = list(results), 5

    def run(self, case, **_):
        return self.review(self.left.pop(0))


def test_a_spell_of_noise_is_outlasted():
    session, results = (
        Replayed(*[result(17, 9) for _ in range(4)], result(10, 5), result(9, 5)),
        {0: result(16, 9)},
    )
    retry_noisy(session, CASES, results, least_patience=600)
    assert (results[0].median_us, results[0].noisy, len(session.left)) == (10, False, 1)


@pytest.mark.parametrize(("probe_us", "patience"), [(5, 600), (9, 0)])
def test_two_more_tries_are_all_on_a_quiet_core_or_without_patience(probe_us, patience):
    session = Replayed(*(result(median, probe_us, noisy=True) for median in (12, 14, 1)))
    results = {0: Measurement(status="ok", median_us=13, probe_us=probe_us, noisy=True)}
    retry_noisy(session, CASES, results, least_patience=patience)
    assert (results[0].median_us, results[0].noisy) == (12, True)


@pytest.mark.parametrize(("seconds", "kept"), [(2, 10), (60, 16)])
def test_a_slow_case_is_tried_again_but_not_the_slowest(seconds, kept):
    results = {0: replace(result(16, 9), seconds=seconds)}
    retry_noisy(Replayed(result(10, 5)), CASES, results, least_patience=600)
    assert results[0].median_us == kept


@pytest.mark.parametrize(("second", "kept"), [(result(10, 5), 10), (result(13, 5), 12), (result(10, 9), 12)])
def test_the_faster_of_two_processes_stands_unless_it_was_noisy(second, kept):
    results = {0: result(12, 5)}
    confirm(Replayed(second), CASES, results)
    assert results[0].median_us == kept


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux lets a thread choose its core")
def test_looking_for_a_core_gives_up_and_leaves_the_thread_free():
    allowed, probe = os.sched_getaffinity(0), Probe(may_move=True)
    probe.find_quiet()
    assert os.sched_getaffinity(0) == allowed
    probe.best_us = 1e-6
    probe.find_quiet(0.05)
    assert os.sched_getaffinity(0) == allowed
