"""A run of operator cases on this machine."""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from packhouse_shared.bench.cases import Case
from packhouse_shared.bench.history import History, open_history
from packhouse_shared.bench.results import Measurement, Peak, Run, compute_type
from packhouse_shared.bench.schedule import Limits, Plan, make_plan, out_of_time
from packhouse_workers.bench.exclusive import exclusive
from packhouse_workers.bench.procedure import confirm, measure_peak, retry_noisy, time_case, worth_confirming
from packhouse_workers.bench.session import Session, Setup

_PROGRESS_SECONDS = 5
# About what a second timing process needs to import torch.
_START_SECONDS = 5


@dataclass
class LocalRun:
    cases: Sequence[Case]
    setup: Setup
    limits: Limits
    cache_dir: Path
    say: Callable[[str], None]
    _said_at: float = 0.0

    def check(self) -> Run:
        """Builds and calls each case once."""
        results = {}
        with Session(self.setup) as session:
            for index, case in enumerate(self.cases):
                self._progress(index, len(self.cases))
                results[index] = session.run(case, timed=False, timeout=self.limits.timeout_seconds)
            return Run.of(self.cases, results, self.setup.method, session.device)

    def plan(self) -> Run:
        """What `time` would do."""
        with Session(self.setup) as session, self._history(session) as history:
            plan = self._plan(session, history)
        planned = {
            index: Measurement(status="planned", seconds=each) for index, each in plan.expected.items()
        }
        return Run.of(self.cases, plan.settled | planned, self.setup.method, session.device)

    def time(self) -> Run:
        with (
            exclusive(self.cache_dir, self.setup.device, self.say),
            Session(self.setup) as session,
            self._history(session) as history,
        ):
            plan = self._plan(session, history)
            results = plan.settled | self._time(session, history, plan)
            products = (self.cases[index] for index, result in results.items() if result.flops)
            timed = any(result.median_us for result in results.values())
            peak = measure_peak(session, map(compute_type, products)) if timed else Peak()
            return Run.of(self.cases, results, self.setup.method, session.device, peak)

    def _history(self, session: Session) -> AbstractContextManager[History]:
        return open_history(self.cache_dir, session.device.key_under(self.setup.method))

    def _plan(self, session: Session, history: History) -> Plan:
        return make_plan(self.cases, history.known(), session.device.kind, self.setup.method, self.limits)

    def _time(self, session: Session, history: History, plan: Plan) -> dict[int, Measurement]:
        self.say(f"timing {len(plan.expected):,} of {len(self.cases):,} cases on {session.device}")
        deadline = time.monotonic() + (self.limits.budget_seconds or math.inf)
        results: dict[int, Measurement] = {}
        for index, seconds in (plan.expected | plan.reserve).items():
            if time.monotonic() + seconds < deadline:
                self._progress(len(results), len(plan.expected))
                results[index] = time_case(session, self.cases[index], self.limits)
                history.keep(self.cases[index].key, results[index])
        timed = {index: self.cases[index] for index in results}
        retry_noisy(session, timed, results, deadline)
        if time.monotonic() + _START_SECONDS < deadline and any(
            worth_confirming(session, each) for each in results.values()
        ):
            with Session(self.setup) as other:
                confirm(other, timed, results, deadline)
        for index, case in timed.items():
            history.keep(case.key, session.review(results[index]))
        return {index: out_of_time() for index in plan.expected} | results

    def _progress(self, done: int, total: int) -> None:
        if time.monotonic() > self._said_at + _PROGRESS_SECONDS:
            self._said_at = time.monotonic()
            if done:
                self.say(f"{done:,} of {max(done, total):,} cases")
