"""schemathesis tries every route of the OpenAPI description on a running service."""

import json
import subprocess
import sys

import pytest

from tests.service.seeds import seed

pytestmark = pytest.mark.slow

CHECKS = (
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_headers_conformance",
    "response_schema_conformance",
    "unsupported_method",
    "ignored_auth",
)


def test_no_request_breaks_the_server_or_its_description(service, token, client, tmp_path):
    # Most requests name real things, so that they get past the 404s.
    lines = []
    for name, value in seed(client).items():
        lines += [f"[dictionaries.{name}]", f"values = [{json.dumps(value)}]"]
        lines += [f'[parameters."path.{name}"]', f'dictionary = "{name}"', "probability = 0.7"]
    (tmp_path / "schemathesis.toml").write_text("\n".join(lines))
    # The long walk over boundary values runs on Postgres, which refuses more of them than SQLite does.
    phases = "examples,coverage,fuzzing" if service.fleet else "examples,fuzzing"
    command = [
        *(sys.executable, "-m", "schemathesis.cli", "run", f"{service.url}/openapi.json"),
        *("--header", f"Authorization: Bearer {token}", "--checks", ",".join(CHECKS)),
        *("--phases", phases, "--max-examples", "5", "--generation-deterministic"),
        *("--suppress-health-check", "all", "--request-timeout", "120", "--no-color", "--no-shrink"),
    ]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=1800)
    assert result.returncode == 0, result.stdout[-8000:] + result.stderr[-2000:]
    assert not [entry for entry in service.api.entries() if "exception" in entry]
