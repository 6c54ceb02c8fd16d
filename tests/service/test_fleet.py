"""What only a fleet does: outlive its parts, drain, route by queue and hand out links."""

import signal

import httpx
import pytest

from tests.service.faults import Trial
from tests.support.quick_pipeline import weights
from tests.support.servers import wait_for
from tests.support.service import Service, quick_config

pytestmark = pytest.mark.slow


def started(worker):
    return [entry for entry in worker.entries() if entry["event"] == "job started"]


def test_nothing_is_lost_or_doubled_when_parts_die(servers, tmp_path):
    # On a crowded machine so short a lease can lapse by itself, and that must not use up the attempts.
    with Service(tmp_path, servers, workers=2, lease_seconds=4, attempts=20) as service:
        trial = Trial(service, servers, outage_seconds=1)
        with trial.under_load():
            for fault in Trial.FAULTS:
                trial.strike(fault)

            def tickets():
                return [
                    sum(entry["woken_by"] == "ticket" for entry in started(each)) for each in service.workers
                ]

            before = tickets()
            wait_for(lambda: all(map(int.__gt__, tickets(), before)), "both workers to be back on Celery")
        trial.check()


def test_sigterm_lets_a_job_finish_and_takes_no_more(servers, tmp_path, hold):
    with Service(tmp_path, servers, drain_seconds=600) as service:
        client, [worker] = service.client(service.token()), service.workers
        build = client.submit(quick_config(capture=hold.order))
        hold.wait()
        worker.send(signal.SIGTERM)
        wait_for(lambda: "draining" in worker.output(), "the drain")
        hold.release()
        assert worker.popen.wait(120) == 0
        assert [job.status for job in client.jobs(build.id)] == ["succeeded", "queued"]
        metrics = service.http().get("/metrics").text
        assert 'packhouse_queue_depth{queue="coreml"} 1.0' in metrics
        assert 'packhouse_queue_age_seconds{queue="coreml"} 0.0\n' not in metrics
        assert started(worker)[0]["build_id"] == build.id


def test_queues_hand_back_and_links(servers, tmp_path, hold):
    settings = {"drain_seconds": 0, "attempts": 1, "lease_seconds": 120, "s3_public_url": servers.s3.url}
    with Service(tmp_path, servers, workers=0, **settings) as service:
        general, apple = (
            service.add_worker("--queues", "capture,lite"),
            service.add_worker("--queues", "CoreML"),
        )
        client = service.client(service.token())
        build = client.submit(quick_config("routed", ["coreml", "lite"], coreml=hold.order))
        assert hold.wait()[0][2] == apple.popen.pid
        apple.send(signal.SIGTERM)
        assert apple.popen.wait(120) == 0
        hold.release()
        apple.start()
        assert client.wait(build.id).status == "succeeded"
        assert [entry["target"] for entry in started(general)] == [None, "lite"]

        link = client.artifacts(build.id)[0].url
        assert link.startswith(servers.s3.url)
        assert httpx.get(link, trust_env=False).content == weights("routed", "coreml")
        assert httpx.get(link.partition("?")[0], trust_env=False).status_code == 403


def test_a_fleet_refuses_to_start_before_migrate(servers, tmp_path):
    service = Service(tmp_path, servers)
    for command in (["serve", "--port", "0"], ["worker"]):
        assert "packhouse migrate" in service.run(*command, expect=3).stderr
