"""`packhouse models`: the registry's versions and channels."""

from typing import TYPE_CHECKING, Annotated

import typer

from packhouse.cli import clients
from packhouse.cli.options import Id, Server
from packhouse.cli.output import print_row

if TYPE_CHECKING:
    from packhouse.release.rest import ModelSummary

group = typer.Typer(
    name="models", help="The registry: model versions, channels, and who moved them.", no_args_is_help=True
)

Channel = Annotated[str, typer.Option("--channel", "-c", help="Such as beta.")]
Note = Annotated[str, typer.Option(help="Why, for the log.")]


def _show(model: "ModelSummary") -> None:
    channels = (f"{channel}={stack[0]}" for channel, stack in model.channels.items())
    print_row(model.name, *channels)


@group.command("list")
def list_models(server: Server = None) -> None:
    """Each model, with the current version on each of its channels."""
    from packhouse.release.rest import ModelSummary
    from packhouse_shared.rest import Page

    with clients.releases(server) as client:
        for model in client.pages(Page[ModelSummary], "/v1/models"):
            _show(model)


@group.command()
def versions(name: str, server: Server = None) -> None:
    """Newest first, each with its build and the channels that hold it."""
    from packhouse.client import address
    from packhouse.release.rest import VersionSummary
    from packhouse_shared.rest import Page

    with clients.releases(server) as client:
        channels = client.model(name).channels
        for each in client.pages(Page[VersionSummary], address("models", name, "versions")):
            on = (
                channel if stack[0] == each.version else f"({channel})"
                for channel, stack in channels.items()
                if each.version in stack
            )
            print_row(each.version, each.build_id, each.created_at, *on)


@group.command("register")
def register_build(build_id: Id, server: Server = None) -> None:
    """Make a build that succeeded the version that its config names, for good."""
    with clients.releases(server) as client:
        print(client.register(build_id).model.label)


@group.command()
def promote(
    name: str, version: str, channel: Channel = "production", note: Note = "", server: Server = None
) -> None:
    """Make a version the current one on a channel."""
    with clients.releases(server) as client:
        _show(client.promote(name, version, channel, note))


@group.command()
def rollback(
    name: str,
    channel: Channel = "production",
    to: Annotated[str | None, typer.Option(help="By default the version before the current one.")] = None,
    note: Note = "",
    server: Server = None,
) -> None:
    """Go back to an earlier version. The later ones are no longer delivered."""
    with clients.releases(server) as client:
        _show(client.roll_back(name, channel, to, note))


@group.command()
def log(name: str, server: Server = None) -> None:
    """Who registered, promoted and rolled back what, newest first."""
    from packhouse.client import address
    from packhouse.release.rest import Move
    from packhouse_shared.rest import Page

    with clients.releases(server) as client:
        for move in client.pages(Page[Move], address("models", name, "log")):
            what = (
                f"{move.channel}: {move.previous or 'none'} -> {move.version}"
                if move.channel
                else move.version
            )
            print_row(move.at, f"{move.action:8}", what, f"by {move.by}", move.note)
