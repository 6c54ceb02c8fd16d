"""Starts the compose file's services as processes on loopback, in place of a Docker engine.

Commands, variables, health checks and their order are the file's own. Only addresses and paths are moved.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
import tomllib
from graphlib import TopologicalSorter
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.deploy.files import ROOT, compose_services, images, make_secrets
from tests.support import servers

_PORTS = ("8400", "5432", "6379", "8333")
_HIDE_MODULES = "import sys\nsys.modules.update(dict.fromkeys({!r}))\n"


def modules_outside(extra):
    """What is installed here, but wouldn't be in an image with only this extra."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    pending = [
        Requirement(text) for text in project["dependencies"] + project["optional-dependencies"][extra]
    ]
    seen = set()
    while pending:
        requirement = pending.pop()
        for feature in ("", *requirement.extras):
            if (key := (canonicalize_name(requirement.name), feature)) not in seen:
                seen.add(key)
                needs = map(Requirement, metadata.requires(requirement.name) or ())
                pending += (
                    need for need in needs if not need.marker or need.marker.evaluate({"extra": feature})
                )
    present = {name for name, _ in seen} | {"packhouse"}
    modules = metadata.packages_distributions().items()
    return sorted(
        module
        for module, owners in modules
        if present.isdisjoint(map(canonicalize_name, owners)) and module not in sys.stdlib_module_names
    )


class Container(servers.Process):
    check = None

    def answers(self):
        time.sleep(0.2)  # each try starts a program
        return subprocess.run(self.check, env=os.environ | self.env, capture_output=True).returncode == 0


class LocalCompose:
    def __enter__(self):
        # Not pytest's folder, which Postgres's user can't enter.
        self.folder = Path(tempfile.mkdtemp(prefix="packhouse-compose-"))
        self.folder.chmod(0o755)
        self.secrets = make_secrets(self.folder / ".env")
        self.services = compose_services(self.folder / ".env")
        self.ports = {port: servers.free_port() for port in _PORTS}
        self.containers = {}
        return self

    def __exit__(self, *_):
        for container in reversed(self.containers.values()):
            container.stop()
        shutil.rmtree(self.folder, ignore_errors=True)

    def set(self, name, value):
        """Adds a line to .env, for the services that start later."""
        with (self.folder / ".env").open("a") as file:
            print(f"{name}={value}", file=file)
        self.services = compose_services(self.folder / ".env")

    def up(self):
        needs = {
            name: service.get("depends_on", {})
            for name, service in self.services.items()
            if not service.get("profiles")
        }
        for name in TopologicalSorter(needs).static_order():
            self.start(name)
        for name in needs:
            if "healthcheck" in self.services[name]:
                self.containers[name].wait_until_ready()

    def start(self, name):
        for other, need in self.services[name].get("depends_on", {}).items():
            container = self.containers[other]
            if need["condition"] == "service_completed_successfully":
                assert container.popen.wait(180) == 0, container.output()
            else:
                container.wait_until_ready()
        started = self.containers[name] = self.container(name).launch()
        if name == "seaweedfs":
            started.restart_while_spinning(started.answers)
        return started

    def container(self, name):
        service, root = self.services[name], self.folder / name
        for volume in service.get("volumes", []):
            (root / volume["target"][1:]).mkdir(parents=True, exist_ok=True)
        root.mkdir(exist_ok=True)
        image = images()[service["build"]["target"]] if "build" in service else None
        variables = (image.environment if image else {}) | service["environment"]
        variables = {key: self.moved(name, value) for key, value in variables.items()}
        variables |= {"NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1", "AWS_EC2_METADATA_DISABLED": "true"}
        command, options = [self.moved(name, word) for word in service["command"]], {"cwd": root}
        if image:
            command = [*json.loads(image.all("ENTRYPOINT")[-1]), *command]
            variables["TMPDIR"] = str(root / "tmp")
            if image.extras == ["server"]:
                (root / "sitecustomize.py").write_text(_HIDE_MODULES.format(modules_outside("server")))
                variables["PYTHONPATH"] = str(root)
        elif name == "postgres":
            command, options = _postgres_entry_point(command, variables, root)
        elif name == "seaweedfs":  # a container has its inner ports to itself
            inner = (f"-{part}.port={servers.free_port()}" for part in ("master", "volume", "filer"))
            command = ["weed", *command, *inner]
        container = Container(_located(command), root / "log", variables, **options)
        if "healthcheck" in service:
            kind, *check = (self.moved(name, word) for word in service["healthcheck"]["test"])
            container.check = _located(check if kind == "CMD" else ["sh", "-c", *check])
        return container

    def moved(self, name, text):
        service = self.services[name]
        for host in re.findall(r"[@/]([a-z]+):\d+(?:/|$)", text):
            assert service["networks"].keys() & self.services[host]["networks"], f"{name} can't reach {host}"
            text = re.sub(rf"(?<=[@/]){host}(?=:\d)", "127.0.0.1", text)
        text = re.sub(rf"\b({'|'.join(_PORTS)})\b", lambda port: str(self.ports[port[0]]), text)
        text = re.sub(r"(?<![\w/:])/(var|data)\b", lambda path: f"{self.folder / name}{path[0]}", text)
        return text.replace("0.0.0.0", "127.0.0.1")


def _located(command):
    beside = [Path(sys.executable).parent, Path(servers.find("initdb")).resolve().parent]
    program = shutil.which(command[0], path=os.pathsep.join(map(str, beside))) or servers.find(command[0])
    assert program, f"{command[0]} not found"
    return [program, *command[1:]]


def _postgres_entry_point(command, variables, root):
    """Does what the image does with its three variables."""
    data, password = root / "var/lib/postgresql/data", root / "password"
    password.write_text(variables["POSTGRES_PASSWORD"])
    options = {"cwd": root} | ({"user": "nobody", "extra_groups": []} if servers.IS_ROOT else {})
    if servers.IS_ROOT:
        shutil.chown(data, "nobody")
    login = ["-U", variables["POSTGRES_USER"], "-A", "scram-sha-256", "--pwfile", password]
    for step, text in (
        (["initdb", "-D", data, *login, "-E", "UTF8", "--no-locale", "--no-sync"], ""),
        (["postgres", "--single", "-D", data, "postgres"], f"CREATE DATABASE {variables['POSTGRES_DB']}"),
    ):
        subprocess.run(_located(step), input=text.encode(), check=True, stdout=subprocess.DEVNULL, **options)
    return [*command, "-D", data, "-k", ""], options
