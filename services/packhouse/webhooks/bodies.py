"""A message as each kind of receiver wants it."""

import json
from typing import Any

from packhouse_shared.webhooks import Message, NewWebhook

_SLACK_TEXT_LIMIT = 3000


def render(webhook: NewWebhook, message: Message) -> tuple[bytes, dict[str, str]]:
    """The body, and the headers that only this kind needs."""
    standard = message.model_dump(mode="json")
    headers = {"Authorization": f"Bearer {webhook.token}"} if webhook.token else {}
    body: dict[str, Any]
    if webhook.kind == "github":
        headers["Accept"] = "application/vnd.github+json"
        # `client_payload` may have only ten keys of its own, so the data stays one level down.
        body = {"event_type": f"packhouse.{message.type}", "client_payload": standard}
    elif webhook.kind == "bitrise":
        headers = {"Authorization": webhook.token or ""}
        body = _bitrise(webhook, message)
    elif webhook.kind == "slack":
        body = _slack(message)
    else:
        body = standard
    return json.dumps(body, separators=(",", ":")).encode(), headers


def _bitrise(webhook: NewWebhook, message: Message) -> dict[str, Any]:
    variables = {"EVENT": message.type, "ID": message.data.get("id", ""), "DATA": json.dumps(message.data)}
    # Without `is_expand: false`, Bitrise would replace a $NAME in a user's text with one of its secrets.
    environments = [
        {"mapped_to": f"PACKHOUSE_{name}", "value": value, "is_expand": False}
        for name, value in variables.items()
    ]
    what = {
        key: value for key, value in (("workflow_id", webhook.workflow), ("branch", webhook.branch)) if value
    }
    return {"hook_info": {"type": "bitrise"}, "build_params": what | {"environments": environments}}


def _slack(message: Message) -> dict[str, Any]:
    data = message.data
    subject = data.get("summary") or " ".join(
        str(data[key]) for key in ("name", "version", "channel") if data.get(key)
    )
    text = "\n".join([f"{message.type}: {subject or data.get('id')}", *data.get("blockers", ())])
    # These three are all that Slack needs escaped, and without them no text can mention a channel.
    for mark, entity in (("&", "&amp;"), ("<", "&lt;"), (">", "&gt;")):
        text = text.replace(mark, entity)
    return {"text": text[:_SLACK_TEXT_LIMIT], "mrkdwn": False, "unfurl_links": False}
