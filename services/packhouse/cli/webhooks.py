"""`packhouse webhooks` and `packhouse triggers`: hooks out of a server, and into it."""

from itertools import islice
from pathlib import Path
from typing import Annotated

import typer

from packhouse.cli import clients
from packhouse.cli.options import Id, Limit, Publish, ReleasePath, Server, split
from packhouse.cli.output import print_row, say
from packhouse_shared.errors import InputError

webhooks = typer.Typer(
    name="webhooks", help="Tell other systems about builds, benchmarks and verdicts.", no_args_is_help=True
)
triggers = typer.Typer(name="triggers", help="Let a signed call start a release check.", no_args_is_help=True)


@webhooks.command("add")
def add_webhook(
    url: str,
    kind: Annotated[str, typer.Option(help="standard, github, bitrise or slack.")] = "standard",
    event: Annotated[
        list[str] | None,
        typer.Option(help="Such as release.blocked, or build for all of those. By default all."),
    ] = None,
    token_file: Annotated[Path | None, typer.Option(help="A file with the receiver's own token.")] = None,
    workflow: Annotated[str | None, typer.Option(help="Bitrise: the workflow to start.")] = None,
    branch: Annotated[str | None, typer.Option(help="Bitrise: the branch to build.")] = None,
    server: Server = None,
) -> None:
    """Print the new webhook's id, and the secret that its deliveries are signed with."""
    from packhouse_shared.config.schema import validate
    from packhouse_shared.documents import Document, suggestion
    from packhouse_shared.text import read_text
    from packhouse_shared.webhooks import EVENT_TYPES, CreatedWebhook, NewWebhook

    events: list[str] = []
    for word in split(",".join(event or ()).lower()):
        if not (matching := [each for each in EVENT_TYPES if word in (each, each.partition(".")[0])]):
            raise InputError(f"--event: unknown event {word!r}; {suggestion(word, EVENT_TYPES)}")
        events += matching
    given = {
        "url": url.strip(),
        "kind": kind.lower(),
        "events": list(dict.fromkeys(events or EVENT_TYPES)),
        "token": token_file and read_text(token_file, 10_000).strip(),
        "workflow": workflow,
        "branch": branch,
    }
    new = validate(Document("webhook", given), NewWebhook)
    with clients.builds(server) as client:
        created = client.create(CreatedWebhook, "/v1/webhooks", new)
    print(f"{created.id}  {created.secret}")
    say("The secret is shown only now.")


@webhooks.command("list")
def list_webhooks(server: Server = None) -> None:
    """An address is shown without its path, which may be a secret."""
    from packhouse_shared.rest import Page
    from packhouse_shared.webhooks import Webhook

    with clients.builds(server) as client:
        for each in client.pages(Page[Webhook], "/v1/webhooks"):
            state = "on" if each.enabled else "off"
            print_row(each.id, f"{state:3}", f"{each.kind:8}", each.origin, ",".join(each.events))


def _send(server: str | None, method: str, *path: str) -> None:
    from packhouse.client import address

    with clients.builds(server) as client:
        client.request(method, address(*path))


@webhooks.command("remove")
def remove_webhook(webhook_id: Id, server: Server = None) -> None:
    """Remove a webhook, with its log and whatever it is still owed."""
    _send(server, "DELETE", "webhooks", webhook_id)


@webhooks.command()
def ping(webhook_id: Id, server: Server = None) -> None:
    """Queue a test message. `webhooks log` shows how it went."""
    _send(server, "POST", "webhooks", webhook_id, "ping")


@webhooks.command()
def redeliver(webhook_id: Id, delivery: str, server: Server = None) -> None:
    """Send a delivery again."""
    _send(server, "POST", "webhooks", webhook_id, "deliveries", delivery, "redeliver")


@webhooks.command()
def log(webhook_id: Id, limit: Limit = 20, server: Server = None) -> None:
    """Its deliveries, newest first, each with what every attempt met."""
    from packhouse.client import address
    from packhouse_shared.rest import Page
    from packhouse_shared.webhooks import Delivery

    with clients.builds(server) as client:
        for each in islice(
            client.pages(Page[Delivery], address("webhooks", webhook_id, "deliveries")), limit
        ):
            attempts = "; ".join(str(attempt.status or attempt.error) for attempt in each.attempts)
            again = ("next try", each.due_at) if each.failures and each.due_at else ()
            print_row(
                each.id, each.message.timestamp, f"{each.status:9}", each.message.type, attempts, *again
            )


@triggers.command("add")
def add_trigger(file: ReleasePath, publish: Publish = False, server: Server = None) -> None:
    """Store a release file. Print the address that checks it, and the secret to sign calls with."""
    from packhouse.release.file import load_release
    from packhouse.release.remote import request_for
    from packhouse_shared.webhooks import CreatedTrigger

    release = load_release(file)
    for index, (_, loaded) in enumerate(release.models):
        if loaded:
            message = "a trigger has no files to build from; give `name`, with a `version` or a `channel`"
            raise release.document.error(("models", index, "config"), message)
    with clients.builds(server) as client:
        created = client.create(CreatedTrigger, "/v1/triggers", request_for(release, {}, publish))
        print(f"{client.url}{created.path}  {created.secret}")
    say("The secret is shown only now.")


@triggers.command("list")
def list_triggers(server: Server = None) -> None:
    """Oldest first."""
    from packhouse_shared.rest import Page
    from packhouse_shared.webhooks import Trigger

    with clients.builds(server) as client:
        for each in client.pages(Page[Trigger], "/v1/triggers"):
            print_row(each.id, each.created_at, each.app)


@triggers.command("remove")
def remove_trigger(trigger_id: Id, server: Server = None) -> None:
    """Calls to it are refused from now on."""
    _send(server, "DELETE", "triggers", trigger_id)
