"""Fills a project through the REST API, so that every page has something to show."""

from datetime import UTC, datetime

from playwright.sync_api import expect

from packhouse.client.benchmarks import RunnerClient
from packhouse_shared.bench.rest import Introduction, Offer, Outcome, Report
from packhouse_shared.bench.results import Device, Measurement, OperatorTime, PackageResult, Peak
from packhouse_shared.records import outbox
from packhouse_shared.webhooks import Attempt
from tests.bench.runners import log_of
from tests.support.service import Service, quick_config
from tests.web.stand_in import HOSTILE

NAME = "né 1+1"
SECTIONS = ("/builds", "/models", "/apps", "/releases", "/benchmarks", "/runners", "/webhooks")


def web_service(folder, servers=None, **settings):
    return Service(folder, servers, pipeline="tests.web.stand_in", requests_per_second=100_000, **settings)


def visitor(service, token):
    http = service.http()
    http.headers["Origin"] = service.url
    assert http.post("/sign-in", data={"token": f" {token}\n"}).status_code == 303
    return http


def sign_in(tab, service, token, address):
    """By keyboard alone, and it ends where the visitor wanted to go."""
    tab.goto(service.url + address)
    expect(tab.get_by_label("token")).to_be_focused()
    tab.keyboard.insert_text(token)
    tab.keyboard.press("Enter")
    expect(tab.get_by_role("button", name="Sign out")).to_be_visible()
    tab.wait_for_load_state()


def built(client, name, version="1", targets=("coreml", "lite"), **orders):
    return client.wait(client.submit(quick_config(name, targets, **orders) | {"version": version}).id)


def attempt_delivery(service, webhook_id, status, retry_in=None):
    """Stands in for the sender, and says whether anything was due."""
    with service.database.write() as connection:
        if claimed := outbox.claim(connection, webhook_id, 60):
            tried = Attempt(at=datetime.now(UTC), status=status, seconds=0.1)
            outbox.settle(connection, claimed[0], tried, retry_in)
    return bool(claimed)


def _answer(runner, median_us):
    figures = {"status": "ok", "median_us": median_us, "bytes": 8000, "flops": 1000, "seconds": 0.01}
    while lease := runner.lease():
        outcomes = [Outcome(number=number, measurement=Measurement(**figures)) for number in lease.cases]
        for number, work in lease.packages.items():
            timed = PackageResult(
                **figures,
                package=work.path,
                format=work.format,
                sha256=work.sha256,
                target=work.target,
                method=HOSTILE,
                operators=[OperatorTime(HOSTILE, total_us=median_us)],
            )
            outcomes.append(Outcome(number=number, packages=[timed]))
        runner.report(Report(benchmark_id=lease.benchmark_id, outcomes=outcomes))


def seed(service, token, cases=3):
    """Version 2 of the model needs an operator that the app's build 4.1 lacks, and is slower."""
    client = service.client(token)

    def post(path, **body):
        return client.request("POST", f"/v1{path}", json=body).json()

    first = built(client, NAME, "1", note=HOSTILE)
    second = built(client, NAME, "2", operators="aten::relu aten::erf", psnr="47.5")
    ids = {"first": first.id, "second": second.id}
    ids["refused"] = built(client, "refused", capture="refuse").id
    ids["missed"] = built(client, "missed", lite="miss").id

    post("/releases", app="notes", models=[{"build_id": first.id}], publish=True)
    post("/apps", name="notes")
    for build, app_build in ((first, "4.1"), (second, "4.2")):
        post("/models", build_id=build.id)
        client.request("PUT", f"/v1/apps/notes/models/{NAME}", json={"build_id": build.id})
        client.request("PUT", f"/v1/apps/notes/builds/{app_build}", json={"format": "lite", "from_app": True})
    client.request("PUT", f"/v1/models/{NAME}/channels/beta", json={"version": "2", "note": HOSTILE})
    ids["webhook"] = post("/webhooks", url="https://receiver.invalid/")["id"]
    ids["blocked"] = post("/releases", app="notes", models=[{"build_id": ids["refused"]}])["id"]

    offer = Offer(device=Device("cpu", HOSTILE, "Linux", 1, {"torch": "2"}), peak=Peak(10, {"float32": 50}))
    with RunnerClient(service.url, token) as runner:
        runner.attach(Introduction(name="mac-1", devices=[offer], runtimes=["lite", HOSTILE]))
        logs = {"model.txt": log_of(range(1, cases + 1))}
        for key, median_us in (("quick", 10), ("slow", 20)):
            ids[key] = post("/benchmarks", logs=logs, options={"name": "nightly", "fresh": True})["id"]
            _answer(runner, median_us)
        other = built(client, "other")
        for build, median_us in ((first, 1000), (other, 9000), (second, 1500)):
            ids["packages"] = post("/benchmarks", build_id=build.id, options={"targets": ["lite"]})["id"]
            _answer(runner, median_us)
    ids["waiting"] = post("/benchmarks", logs=logs, options={"device": "cuda"})["id"]
    return ids


def addresses(ids):
    """One of each kind of page that shows a thing of the project's."""
    return [
        *(f"/builds/{ids[key]}" for key in ("first", "refused", "missed")),
        f"/builds/new?like={ids['first']}",
        f"/models/{NAME}",
        f"/models/{NAME}/compare?before={ids['first']}&after={ids['second']}",
        "/apps/notes",
        f"/releases/{ids['blocked']}",
        *(f"/benchmarks/{ids[key]}" for key in ("slow", "packages", "waiting")),
        f"/webhooks/{ids['webhook']}",
    ]
