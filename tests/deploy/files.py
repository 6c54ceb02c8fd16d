"""The deployment's files, as their own tools read them."""

import json
import os
import re
import shlex
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

import typer.main
import yaml

from packhouse.cli import app
from packhouse.client.settings import ClientSettings
from packhouse_shared.settings.base import PREFIX
from packhouse_shared.settings.service import ServiceSettings
from packhouse_shared.settings.worker import WorkerSettings
from tests.support import servers

ROOT = Path(__file__).resolve().parents[2]
CHART = ROOT / "deploy/helm/packhouse"
SETTINGS = {
    PREFIX + name.upper()
    for group in (ClientSettings, ServiceSettings, WorkerSettings)
    for name in group.model_fields
}


def tool(name, *arguments, check=True):
    """Runs with none of the developer's variables, which compose would put in place of its own."""
    program = servers.find(name)
    assert program, f"{name} not found; run `python -m tests.support.servers install`"
    environment = {key: os.environ[key] for key in ("PATH", "HOME") if key in os.environ}
    result = subprocess.run([program, *map(str, arguments)], env=environment, capture_output=True, text=True)
    assert not (check and result.returncode), result.stdout + result.stderr
    return result


def make_secrets(path):
    tool("sh", ROOT / "deploy/make-secrets.sh", path)
    return dict(line.split("=", 1) for line in path.read_text().splitlines() if "=" in line)


def compose(env_file, *arguments, check=True):
    """Its project folder is the env file's, so that a developer's packhouse.env stays out."""
    options = [
        "-f",
        ROOT / "docker-compose.yml",
        "--env-file",
        env_file,
        "--project-directory",
        env_file.parent,
    ]
    return tool("docker-compose", *options, *arguments, check=check)


def compose_services(env_file):
    return json.loads(compose(env_file, "--profile", "gpu", "config", "--format", "json").stdout)["services"]


def rendered(*arguments, release="test"):
    return list(yaml.safe_load_all(tool("helm", "template", release, CHART, *arguments).stdout))


def parse_command(arguments):
    """Raises unless `packhouse` has this command with these options."""
    typer.main.get_command(app).commands[arguments[0]].make_context(arguments[0], list(arguments[1:]))


@dataclass
class Image:
    steps: list[tuple[str, str]] = field(default_factory=list)

    def all(self, instruction):
        return [text for name, text in self.steps if name == instruction]

    @property
    def environment(self):
        return dict(pair.split("=", 1) for text in self.all("ENV") for pair in shlex.split(text))

    @property
    def extras(self):
        return re.findall(r'\.whl\)\[(\w+)\]"', " ".join(self.all("RUN")))


def images():
    """Each stage of the Dockerfile, with the steps that it inherits."""
    stages = {}
    for line in (ROOT / "deploy/Dockerfile").read_text().replace("\\\n", " ").splitlines():
        instruction, _, text = line.partition(" ")
        if instruction == "FROM":
            base, _, name = text.split()
            stage = stages[name] = Image(list(stages.get(base, Image()).steps))
        elif instruction.isupper():
            stage.steps.append((instruction, text))
    return stages
