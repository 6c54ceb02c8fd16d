"""The wheel, installed outside the checkout. To save time, it borrows this environment's libraries."""

import json
import os
import shlex
import subprocess
import sys
import venv
import zipfile
from importlib.metadata import Distribution, distribution

import httpx
import pytest
import yaml
from jsonschema import Draft7Validator
from packaging.requirements import Requirement

from tests.manual.reading import ROOT
from tests.manual.shell import Shell
from tests.support.servers import free_port
from tests.tasks.checkpoints import bert
from tests.web.seeding import SECTIONS

pytestmark = pytest.mark.slow

README_MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


def pip(*arguments):
    command = [sys.executable, "-m", "pip", *map(str, arguments), "--quiet", "--no-deps"]
    subprocess.run(command, check=True, timeout=900, env=os.environ | {"PYTHONPATH": ""})


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    pip("wheel", ROOT, "--wheel-dir", folder)
    return next(folder.glob("*.whl"))


def lend(requirements, libraries, extras=("",)):
    """Links only what the requirements ask for, so that one which is not declared is missed."""
    for requirement in map(Requirement, requirements or ()):
        if not requirement.marker or any(requirement.marker.evaluate({"extra": each}) for each in extras):
            library = distribution(requirement.name)
            for top in {file.parts[0] for file in library.files} - {"..", "__pycache__"}:
                if not (libraries / top).exists():
                    (libraries / top).symlink_to(library.locate_file(top))
            lend(library.requires, libraries, ("", *requirement.extras))


def outside(folder, environment, python_path=""):
    folder.mkdir(exist_ok=True)
    shell = Shell(folder)
    shell.env |= {"PATH": f"{environment}/bin:{shell.env['PATH']}", "PYTHONPATH": python_path}
    return shell


@pytest.fixture(scope="module")
def plain(wheel, tmp_path_factory):
    folder = tmp_path_factory.mktemp("plain")
    venv.create(folder, symlinks=True)
    pip("--python", folder / "bin/python", "install", "--no-compile", wheel)
    libraries = next(folder.glob("lib/*/site-packages"))
    lend(Distribution.at(next(libraries.glob("packhouse-*.dist-info"))).requires, libraries)
    return folder


def test_the_wheel_holds_every_source_file(wheel):
    packages = [path.parent for path in ROOT.glob("*/packhouse*/__init__.py")]
    files = [(file, package) for package in packages for file in package.rglob("*") if file.is_file()]
    names = {
        str(file.relative_to(package.parent)) for file, package in files if "__pycache__" not in file.parts
    }
    assert len(packages) == 3 and names - set(zipfile.ZipFile(wheel).namelist()) == set()


def test_the_readme_works_from_the_wheel_and_the_plain_install_is_a_client(wheel, plain, tmp_path):
    libraries = tmp_path / "all"
    pip("install", "--target", libraries, wheel)
    port, work = free_port(), tmp_path / "work"
    url = f"http://127.0.0.1:{port}"
    with (
        outside(work, libraries, f"{libraries}") as shell,
        httpx.Client(base_url=url, timeout=120, trust_env=False) as http,
    ):
        assert shell.run("python -c 'import packhouse; print(packhouse.__file__)'").startswith(str(libraries))
        # A folder that has a hub model's name is taken in its place.
        bert(work / README_MODEL, "BertForSequenceClassification", labels=("NEGATIVE", "POSITIVE"))
        shell.stand_ins["8400"] = str(port)
        shell.follow("README.md")

        assert "NEGATIVE" in shell.output and "POSITIVE" in shell.output
        assert "Passed" in (work / "out/report.html").read_text()
        build = http.get("/v1/builds").json()["items"][0]
        for address in (*SECTIONS, f"/builds/{build['id']}", "/static/app.css", "/static/app.js"):
            assert http.get(address).status_code == 200, address

        config = (work / "packhouse.yaml").read_text()
        schema = json.loads((work / config.partition("\n")[0].partition("$schema=")[2]).read_text())
        assert schema == http.get("/schemas/config.json").json()
        Draft7Validator(schema).validate(yaml.safe_load(config))

        client = outside(work, plain)
        assert client.run("python -c 'import importlib.util as u; print(u.find_spec(\"torch\"))'") == "None\n"
        client.run(f"packhouse submit packhouse.yaml --server {url} --out light")
        assert (work / "light/manifest.json").read_text() == (work / "out/manifest.json").read_text()
        client.write("release.yaml", "app: photos\nmodels: [packhouse.yaml]\n")
        client.run(f"packhouse release check release.yaml --server {url} --junit report.xml --out bundled")
        assert list(work.glob("bundled/ios/**/*.mlpackage")) and list(work.glob("bundled/android/**/*.pte"))


def test_the_plain_install_says_how_to_get_an_extra(wheel, plain, tmp_path):
    said = outside(tmp_path, plain).run("packhouse serve 2>&1 || echo exit $?")
    assert said.endswith("exit 3\n")
    requirement = Requirement(shlex.split(said.partition("Run: ")[2])[2])
    assert (requirement.url, requirement.extras) == (wheel.as_uri(), {"worker"})
