"""Ways to break a fleet while builds run, for the fault test and the benchmark that times recovery."""

import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from tests.service.holds import Hold
from tests.support.quick_pipeline import weights
from tests.support.servers import wait_for
from tests.support.service import quick_config

TARGETS = ("coreml", "executorch")


@contextmanager
def _down(part):
    part.kill()
    try:
        yield
    finally:
        part.start()


class Trial:
    """Each fault strikes while one build is in mid-job and others keep coming."""

    FAULTS = ("kill_worker", "kill_api", "restart_redis", "restart_postgres", "stop_s3", "freeze_worker")

    def __init__(self, service, servers, outage_seconds):
        self._service, self._servers, self._outage_seconds = service, servers, outage_seconds
        self._token = service.token()
        self.client = service.client(self._token)
        self.accepted = []

    def _submit(self, client, **orders):
        self.accepted.append(build_id := client.submit(quick_config(targets=TARGETS, **orders)).id)
        return build_id

    @contextmanager
    def under_load(self):
        stop, client = threading.Event(), self._service.client(self._token)
        self._submit(client)

        def keep_submitting():
            while not stop.wait(0.5):
                self._submit(client, coreml="sleep 0.05")

        with ThreadPoolExecutor(1) as pool:
            submitting = pool.submit(keep_submitting)
            try:
                yield
            finally:
                stop.set()
            submitting.result()

    def strike(self, fault):
        """Gives the seconds from the part's return until the struck build and a new one have both ended."""
        hold = Hold(self._service.folder / f"{fault}-{len(self.accepted)}")
        struck = self._submit(self.client, coreml=hold.order)
        pid = hold.wait()[0][2]
        getattr(self, fault)(hold, next(each for each in self._service.workers if each.popen.pid == pid))
        returned = time.monotonic()
        hold.release()
        for build_id in (self._submit(self.client), struck):
            self.client.wait(build_id)
        return time.monotonic() - returned

    def _outage(self, server, name, hold):
        with _down(server):
            hold.release()
            http = self._service.http()
            wait_for(lambda: name in http.get("/readyz").text, f"/readyz to name the {name}")
            assert http.get("/healthz").status_code == 200
            time.sleep(self._outage_seconds)

    def kill_worker(self, hold, worker):
        worker.kill()
        worker.launch()

    def kill_api(self, hold, worker):
        with _down(self._service.api):
            hold.release()

    def restart_redis(self, hold, worker):
        self._outage(self._servers.redis, "queue", hold)

    def restart_postgres(self, hold, worker):
        self._outage(self._servers.postgres, "database", hold)

    def stop_s3(self, hold, worker):
        self._outage(self._servers.s3, "store", hold)

    def freeze_worker(self, hold, worker):
        """Thaws it just as both it and its successor can finish the same job."""
        worker.send(signal.SIGSTOP)
        try:
            hold.wait(2)
            hold.release()
        finally:
            worker.send(signal.SIGCONT)

    def check(self):
        """Every accepted build ended once, with whole artifacts, and there are no others."""
        for build_id in self.accepted:
            build = self.client.wait(build_id)
            assert build.status == "succeeded", build
            out = self._service.folder / "out" / build_id
            self.client.download(build_id, out)
            for target in TARGETS:
                assert (out / target / "Model.mlpackage/Data/weights #1.bin").read_bytes() == weights(
                    build.name, target
                )
        assert sorted(build.id for build in self.client.builds()) == sorted(self.accepted)
        ended = f'packhouse_builds_total{{status="succeeded"}} {len(self.accepted)}.0'
        assert ended in self._service.http().get("/metrics").text
