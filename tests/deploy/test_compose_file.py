import json
import stat

import pytest

from tests.deploy.files import (
    ROOT,
    SETTINGS,
    compose,
    compose_services,
    images,
    make_secrets,
    parse_command,
    tool,
)

pytestmark = pytest.mark.slow


@pytest.fixture
def env_file(tmp_path):
    make_secrets(tmp_path / ".env")
    return tmp_path / ".env"


def test_no_secret_has_a_default(env_file):
    lines = env_file.read_text().splitlines()
    assert len(lines) == 5
    for line in lines:
        env_file.write_text("\n".join(other for other in lines if other != line))
        result = compose(env_file, "config", "-q", check=False)
        assert result.returncode != 0
        assert line.partition("=")[0] in result.stderr


def test_secrets_are_random_private_and_never_replaced(env_file, tmp_path):
    first, other = make_secrets(env_file), make_secrets(tmp_path / "other")
    assert make_secrets(env_file) == first
    assert len({*first.values(), *other.values()}) == 10
    assert stat.S_IMODE(env_file.stat().st_mode) == 0o600


@pytest.mark.parametrize(
    "typed",
    [
        "POSTGRES_PASSWORD=mine",
        "\ufeffPOSTGRES_PASSWORD=mine\r\nREDIS_PASSWORD=\r\n",
        "export POSTGRES_PASSWORD = 'mine'\n# REDIS_PASSWORD=old\n",
        'POSTGRES_PASSWORD="mine"\nREDIS_PASSWORD=""\n',
    ],
)
def test_a_typed_env_file_is_completed(env_file, typed):
    env_file.write_text(typed)
    tool("sh", ROOT / "deploy/make-secrets.sh", env_file)
    services = compose_services(env_file)
    assert services["postgres"]["environment"]["POSTGRES_PASSWORD"] == "mine"
    assert len(services["redis"]["environment"]["REDISCLI_AUTH"]) == 48


def test_our_services_name_real_images_commands_and_settings(env_file):
    ours = [service for service in compose_services(env_file).values() if "build" in service]
    assert len(ours) == 4
    for service in ours:
        assert (ROOT / service["build"]["dockerfile"]).is_file()
        assert service["build"]["context"] == str(env_file.parent)
        image = images()[service["build"]["target"]]
        parse_command(service["command"])
        assert {
            name for name in service["environment"] | image.environment if "PACKHOUSE" in name
        } <= SETTINGS
        assert service["read_only"]
        assert image.environment["HOME"] in [volume["target"] for volume in service["volumes"]]


def test_only_the_api_is_published_and_only_on_loopback(env_file):
    services = compose_services(env_file)
    assert [(name, port["host_ip"]) for name in services for port in services[name].get("ports", [])] == [
        ("api", "127.0.0.1")
    ]


def test_the_runner_is_optional_and_holds_no_secret_of_the_fleet(env_file):
    assert "runner" not in compose(env_file, "config", "--services").stdout.split()
    env_file.with_name("packhouse.env").write_text("HF_TOKEN=hunter2\n")
    services = compose_services(env_file)
    assert services["worker"]["environment"]["HF_TOKEN"] == "hunter2"
    assert services["runner"]["environment"] == {"PACKHOUSE_TOKEN": ""}
    assert "storage" not in services["runner"]["networks"]


@pytest.mark.parametrize("target", ["api", "worker", "runner"])
def test_an_image_is_not_root_and_starts_a_real_command(target):
    image = images()[target]
    assert int(image.all("USER")[-1].partition(":")[0]) > 0
    assert json.loads(image.all("ENTRYPOINT")[-1]) == ["packhouse"]
    parse_command(json.loads(image.all("CMD")[-1]))
