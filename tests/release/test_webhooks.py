"""Webhooks, from a running server to a receiver that each test starts on loopback."""

import json

import pytest
from sqlalchemy import update
from standardwebhooks import Webhook, WebhookVerificationError

from packhouse.client.benchmarks import RunnerClient
from packhouse_shared.bench.rest import Introduction, Outcome, Report
from packhouse_shared.records.tables import deliveries
from tests.support.servers import wait_for
from tests.support.service import Service

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def service(backend, tmp_path_factory):
    settings = {
        "senders": 4,
        "networks": "127.0.0.1/32",
        "timeout_seconds": 170,
        "retry_seconds": "0.01, 0.01",
    }
    options = {f"webhook_{name}": value for name, value in settings.items()}
    with Service(tmp_path_factory.mktemp("service"), backend, lease_seconds=1800, **options) as running:
        yield running


def add(team, url, **keys):
    return team.client.request("POST", "/v1/webhooks", json={"url": url} | keys).json()


def settled(team, webhook):
    """Its deliveries, oldest first, once none is pending."""

    def ended():
        items = team.client.request("GET", f"/v1/webhooks/{webhook['id']}/deliveries").json()["items"]
        return all(each["status"] != "pending" for each in items) and items[::-1]

    return wait_for(ended, "the deliveries to end")


def test_builds_benchmarks_and_verdicts_arrive_signed(team, service, inbox):
    webhook = add(team, f"{inbox.url}/hidden?key=1")
    assert "hidden" not in team.http.get("/v1/webhooks").text
    build_id, _ = team.build(), team.build(version=2, lite="miss")
    started = team.start(build_id, checks={"on_device": True})
    with RunnerClient(service.url, team.token) as runner:
        runner.attach(Introduction(name="pixel", devices=[], runtimes=["lite"]))
        lease = wait_for(runner.lease, "work for the runner")
        failure = Outcome(number=0, packages=[lease.packages[0].unmeasured("failed", "it crashed")])
        runner.report(Report(benchmark_id=lease.benchmark_id, outcomes=[failure]))
    team.client.wait_for_release(started)
    published = team.release(build_id, publish=True)

    messages = {}
    while len(messages) < 6:
        path, headers, body = inbox.take()
        message = Webhook(webhook["secret"]).verify(body, headers)
        messages[message["type"]] = message["data"]
        assert path == "/hidden?key=1"
    with pytest.raises(WebhookVerificationError):
        Webhook(webhook["secret"]).verify(body + b" ", headers)
    assert messages["build.succeeded"] == {"id": build_id, "name": "m", "version": "1"}
    assert (messages["build.failed"]["version"], messages["benchmark.failed"]["build_id"]) == ("2", build_id)
    assert "it crashed" in messages["release.blocked"]["blockers"][0]
    assert (messages["release.passed"]["id"], messages["model.promoted"]["channel"]) == (
        published.id,
        "production",
    )


def test_retries_the_log_and_redelivery(team, inbox):
    inbox.answers = [500, 302, 404, 204, 410]
    webhook = add(team, f"{inbox.url}/hook", events=["build.succeeded"])
    address = f"/v1/webhooks/{webhook['id']}"

    def history():
        return [
            (each["status"], [attempt["status"] for attempt in each["attempts"]])
            for each in settled(team, webhook)
        ]

    delivery = team.http.post(f"{address}/ping").json()["id"]
    assert history() == [("failed", [500, 302, 404])]
    team.http.post(f"{address}/deliveries/{delivery}/redeliver")
    assert history() == [("delivered", [500, 302, 404, 204])]
    assert {(path, headers["webhook-id"]) for path, headers, _ in (inbox.take() for _ in range(4))} == {
        ("/hook", delivery)
    }

    team.build()
    assert history()[1:] == [("failed", [410])]
    team.build(version=2)
    assert len(history()) == 2 and not team.http.get("/v1/webhooks").json()["items"][0]["enabled"]


def test_bodies_for_github_bitrise_and_slack(team, inbox):
    events = {"events": ["release.blocked"]}
    add(team, f"{inbox.url}/github", kind="github", token="gh", **events)
    add(team, f"{inbox.url}/bitrise", kind="bitrise", token="br", workflow="deploy", **events)
    add(team, f"{inbox.url}/slack", kind="slack", **events)
    assert team.http.post("/v1/webhooks", json={"url": inbox.url, "kind": "github"}).status_code == 422
    release = team.release(team.build(), checks={"max_size": 1})
    got = {}
    while len(got) < 3:
        path, headers, body = inbox.take()
        got[path] = headers.get("Authorization"), json.loads(body)

    token, github = got["/github"]
    assert (token, github["event_type"]) == ("Bearer gh", "packhouse.release.blocked")
    assert len(github["client_payload"]) <= 10 and github["client_payload"]["data"]["id"] == release.id
    token, bitrise = got["/bitrise"]
    assert (token, bitrise["hook_info"], bitrise["build_params"]["workflow_id"]) == (
        "br",
        {"type": "bitrise"},
        "deploy",
    )
    assert {"mapped_to": "PACKHOUSE_ID", "value": release.id, "is_expand": False} in bitrise["build_params"][
        "environments"
    ]
    assert got["/slack"][1]["text"].startswith("release.blocked: notes is blocked")


def test_killing_the_server_between_verdict_and_delivery_loses_none(team, service, inbox):
    """One verdict is on its way, unanswered, and the others are still in the outbox."""
    build_id, inbox.answers = team.build(), [None] * 10
    webhook = add(team, inbox.url, events=["release.passed"])
    owed = {team.release(build_id).id for _ in range(3)}
    inbox.take()
    service.api.kill()
    inbox.answers = []
    # As if an hour had passed, so that the lost sender's lease has run out.
    with service.database.write() as connection:
        connection.execute(update(deliveries).values(due_at=deliveries.c.due_at - 3600))
    service.api.start()
    log = settled(team, webhook)
    assert {(each["message"]["data"]["id"], each["status"]) for each in log} == {
        (each, "delivered") for each in owed
    }
    while owed:
        _, headers, body = inbox.take()
        owed.discard(Webhook(webhook["secret"]).verify(body, headers)["data"]["id"])


def test_the_commands(team, inbox):
    webhook_id, secret = team.run("webhooks", "add", inbox.url, "--event", "Build").stdout.split()
    team.build()
    _, headers, body = inbox.take()
    assert Webhook(secret).verify(body, headers)["type"] == "build.succeeded"
    settled(team, {"id": webhook_id})
    assert team.run("webhooks", "log", webhook_id).stdout.split()[-3:] == [
        "delivered",
        "build.succeeded",
        "200",
    ]
    assert "https://HOST/PATH" in team.run("webhooks", "add", "receiver.invalid", expect=2).stderr
